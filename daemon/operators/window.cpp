// Means, extremes, sums and variances over windows of step numbers, element by element.
//
// Every member keeps the same tally of the open window, and the sums of its own elements. Whether
// a step counts is decided from the exchange, so it counts on all members or on none.
//
// A step is added into a second set of sums, and the two then change places. So a worker that dies
// halfway leaves the last step's as they were.
#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <cstring>

#include "daemon/config/operator_settings.hpp"
#include "daemon/core/archive.hpp"
#include "daemon/operators/accumulators.hpp"
#include "daemon/operators/task.hpp"

namespace offramp::operators {
namespace {

using config::AnalysisKind;

// count: of the steps so far, with this one. A NaN stays, as in NumPy.
void accumulate(AnalysisKind kind, double count, const double* values, std::size_t n, double* to,
                double* squares) {
  if (count == 1 && kind != AnalysisKind::time_variance) {
    std::copy_n(values, n, to);
  } else if (kind == AnalysisKind::time_min) {
    for (std::size_t i = 0; i < n; ++i)
      to[i] = to[i] < values[i] || std::isnan(to[i]) ? to[i] : values[i];
  } else if (kind == AnalysisKind::time_max) {
    for (std::size_t i = 0; i < n; ++i)
      to[i] = to[i] > values[i] || std::isnan(to[i]) ? to[i] : values[i];
  } else if (kind == AnalysisKind::time_variance) {
    // Welford's update.
    for (std::size_t i = 0; i < n; ++i) {
      const double gap = values[i] - to[i];
      to[i] += gap / count;
      squares[i] += gap * (values[i] - to[i]);
    }
  } else {
    for (std::size_t i = 0; i < n; ++i) to[i] += values[i];
  }
}

// Of the open window.
struct Ledger {
  std::int64_t count = 0;  // of its steps; 0: none is open
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  std::int64_t volume = 0;  // of all members' blocks
};

struct Remembered {
  Ledger ledger;
  core::Notes notes;
  std::optional<std::uint32_t> stored_in;  // the output of the checkpoint
  std::optional<Accumulators::Layout> layout;
  core::SegmentId segment = core::no_segment;
};

class WindowTask : public Task {
 public:
  explicit WindowTask(const config::Analysis& analysis)
      : analysis_(analysis),
        plane_count_(analysis.kind == AnalysisKind::time_variance ? 2 : 1),
        folder_(fmt::format("_offramp/windows/{}/", analysis.name)),
        plane_names_{folder_ + "values", folder_ + "squares"} {}

  void begin(Sitting& sitting) override {
    if (sitting.occasion.resumed) resume(sitting, *sitting.occasion.resumed);
  }

  void survey(Sitting& sitting, Sections sections) override {
    field_.emplace(sitting.bench, expressions_of(analysis_));
    if (!field_->absent().empty()) field_.reset();
    double volume = 0;
    for (const core::Block& block : field_ ? field_->blocks() : Blocks()) {
      if (block.size_bytes > 0) volume += static_cast<double>(core::volume(block.box.count));
    }
    const bool is_needed = ledger_.count > 0 && (stored_ || sitting.step() <= last_number());
    const bool is_lost = is_needed && !carry_over(sitting);
    const auto count = static_cast<double>(ledger_.count);
    sections.put("sums", Sections::Merge::sum, {volume, field_ ? 1.0 : 0.0, is_lost ? 1.0 : 0.0});
    sections.put("counts", Sections::Merge::max, {count, -count});
  }

  bool conclude(Sitting& sitting, Sections sections, bool /*draws*/) override {
    const std::vector<double>& sums = sections.values("sums");
    const std::vector<double>& counts = sections.values("counts");
    const auto volume = static_cast<std::int64_t>(sums.at(0));
    if (sums.at(1) == 0)
      sitting.warn(analysis_, fmt::format("in some step, {}", nothing_written(analysis_).what()));
    if (sums.at(2) > 0 || counts.at(0) != -counts.at(1)) {
      sitting.warn(analysis_,
                   stored_ || ledger_.count == 0
                       ? "the stored window does not fit this run's blocks, so it starts anew"
                       : "its elements moved between nodes or changed in number, so the "
                         "window starts anew; offramp_count says how many steps it has");
      close();
    }
    const bool is_lacking = ledger_.count > 0 && volume < ledger_.volume;
    if (stored_ && !is_lacking) {
      sums_ = carried_;
      stored_.reset();
      if (field_) notes_ = notes_for(sitting.bench);
    }
    const bool was_over = ledger_.count > 0 && sitting.step() > last_number();
    if (stored_ && was_over && volume > 0) {
      sitting.warn(analysis_,
                   "the stored window does not fit this run's blocks, so it is left out");
      close();
    } else if (!stored_ && was_over) {
      // This step may be the last of the next window.
      const bool is_second =
          volume > 0 && sitting.step() % analysis_.window == analysis_.window - 1;
      emit(sitting, analysis_.name + (is_second ? "_earlier" : ""));
    }
    if (ledger_.count > 0 && is_lacking && volume > 0) {
      sitting.warn(analysis_,
                   "some ranks did not write its variables in some step, which is not counted");
    } else if (volume > 0 && (ledger_.count == 0 || sitting.step() > ledger_.last_step)) {
      add_step(sitting, volume);
    }
    if (!stored_ && ledger_.count > 0 && sitting.step() == last_number())
      emit(sitting, analysis_.name);
    return false;
  }

  void end(Sitting& sitting) override {
    field_.reset();
    carried_ = nullptr;
    const OutputSet outputs =
        analysis_.checkpoints & sitting.occasion.due & ~sitting.findings.untriggered;
    if (outputs == 0 || stored_) return;
    for (std::size_t p = 0; p < plane_count_ && sums_ != nullptr; ++p) {
      add_jobs(sitting, plane_names_[p], outputs, p, 1);
    }
    const config::Analysis own{
        .kind = analysis_.kind, .output_names = std::vector<std::string>(), .outputs = outputs};
    std::vector<double> state;
    for (const std::int64_t number :
         {static_cast<std::int64_t>(analysis_.kind), analysis_.window, ledger_.count,
          ledger_.first_step, ledger_.last_step, ledger_.volume}) {
      state.push_back(static_cast<double>(number));
    }
    sitting.publish(own, folder_ + "state", Type::float64, {state_size}, std::move(state));
  }

  void remember(core::Memo& memo) const override {
    Remembered own{ledger_, notes_};
    if (stored_) own.stored_in = stored_->output;
    if (sums_ != nullptr) {
      own.layout = sums_->layout();
      own.segment = memo.segments.emplace_back(sums_->room().segment);
    }
    core::Saver{memo.bytes}(own);
  }

  void recall(Sitting& sitting, std::string_view& bytes) override {
    const Occasion& occasion = sitting.occasion;
    Remembered own;
    core::Loader{bytes}(own);
    if (own.layout) {
      sums_ = std::make_shared<Accumulators>(sitting.bench.memory(), *own.layout, plane_count_,
                                             own.layout->empty()
                                                 ? std::span<const std::byte>()
                                                 : occasion.memos_segments.at(own.segment));
    }
    if (own.stored_in) stored_ = {occasion.resumed.value(), *own.stored_in};
    ledger_ = own.ledger;
    notes_ = own.notes;
  }

 private:
  static constexpr std::int64_t state_size = 6;

  struct Stored {
    Checkpoint checkpoint;
    std::uint32_t output = 0;
  };

  std::int64_t first_number() const {
    return ledger_.first_step / analysis_.window * analysis_.window;
  }
  std::int64_t last_number() const {
    return first_number() + std::min(analysis_.window - 1, INT64_MAX - first_number());
  }

  void close() {
    ledger_ = {};
    sums_ = spare_ = carried_ = nullptr;
    stored_.reset();
  }

  // The sums are read only once it is known which elements this member has.
  void resume(Sitting& sitting, const Checkpoint& checkpoint) {
    close();
    std::string reason = "no output that keeps it has that step";
    for (OutputSet rest = analysis_.checkpoints; rest != 0; rest &= rest - 1) {
      const auto output = static_cast<std::uint32_t>(std::countr_zero(rest));
      std::array<double, state_size> state{};
      try {
        checkpoint.read(output, folder_ + "state", core::whole({state_size}),
                        std::as_writable_bytes(std::span(state)));
      } catch (const Error& error) {
        if (error.status() != Status::not_found) reason = error.what();
        continue;
      }
      const auto number = [&](std::size_t i) {
        return state[i] >= 0 && state[i] < 0x1p63 ? static_cast<std::int64_t>(state[i]) : 0;
      };
      if (number(0) != static_cast<int>(analysis_.kind) || number(1) != analysis_.window) {
        reason = "it was of another kind or length";
        continue;
      }
      ledger_ = {number(2), number(3), number(4), number(5)};
      if (ledger_.count > 0) stored_ = {checkpoint, output};
      return;
    }
    sitting.warn(analysis_, fmt::format("the window that was open at step {} starts anew: {}",
                                        checkpoint.step, reason));
  }

  // Which of a Damaris program's domains the blocks are is all that layout_of keeps of attributes.
  bool has_same_domains(const Workbench& bench) const {
    core::Attributes earlier = notes_.attributes;
    earlier.erase("units");
    return layout_of(*field_, bench).attributes == earlier;
  }

  // Lays the sums out for this step's blocks. False if some element's are not on this member.
  bool carry_over(Sitting& sitting) {
    if (!field_) return true;
    if (sums_ != nullptr && !has_same_domains(sitting.bench)) return false;
    if (sums_ != nullptr && sums_->fits(sitting.bench, *field_)) {
      carried_ = sums_;
      return true;
    }
    spare_ = nullptr;
    carried_ = std::make_shared<Accumulators>(sitting.bench, *field_, plane_count_);
    if (!stored_) return sums_ != nullptr ? carried_->copy_from(*sums_) : carried_->slots().empty();
    try {
      return carried_->read_from(stored_->checkpoint, stored_->output, plane_names_);
    } catch (const Error& error) {
      sitting.warn(analysis_, error.what());
      return false;
    }
  }

  core::Notes notes_for(const Workbench& bench) const {
    core::Notes notes = layout_of(*field_, bench);
    const std::string units = units_of(analysis_, bench);
    if (!units.empty()) {
      notes.attributes["units"] = text_of(plane_count_ == 2 ? fmt::format("({})^2", units) : units);
    }
    return notes;
  }

  void add_step(Sitting& sitting, std::int64_t volume) {
    if (ledger_.count == 0) {
      carried_ =
          field_ ? std::make_shared<Accumulators>(sitting.bench, *field_, plane_count_) : nullptr;
      ledger_.first_step = sitting.step();
    }
    const std::shared_ptr<const Accumulators> before = carried_;
    if (carried_ != nullptr && carried_ == sums_) {
      if (spare_ == nullptr || !spare_->fits(sitting.bench, *field_))
        spare_ = std::make_shared<Accumulators>(sitting.bench, *field_, plane_count_);
      carried_ = std::exchange(spare_, sums_);
    }
    sums_ = carried_;
    ledger_ = {ledger_.count + 1, ledger_.first_step, sitting.step(), volume};
    if (sums_ == nullptr) return;
    notes_ = notes_for(sitting.bench);
    for (std::size_t b = 0; b < sums_->slots().size(); ++b) {
      const auto& planes = sums_->slots()[b].planes;
      field_->scan(b, [&](std::int64_t first, std::size_t n) {
        for (std::size_t p = 0; p < plane_count_ && before != sums_; ++p)
          std::copy_n(&before->slots()[b].planes[p][first], n, &planes[p][first]);
        accumulate(analysis_.kind, static_cast<double>(ledger_.count), field_->program().reals(), n,
                   &planes[0][first], plane_count_ == 2 ? &planes[1][first] : nullptr);
      });
    }
  }

  // The jobs keep the sums, which nothing changes before they have run.
  void add_jobs(Sitting& sitting, const std::string& name, OutputSet sinks, std::size_t plane,
                double divisor) const {
    std::shared_ptr<const core::Variable> variable;
    for (const Accumulators::Slot& slot : sums_->slots()) {
      const core::Block& block = slot.block;
      if (variable == nullptr) {
        variable = std::make_shared<const core::Variable>(
            core::Variable{name, Type::float64, static_cast<int>(block.box.count.size()),
                           block.variable->flags & flag_per_rank, sinks | analysis_bit});
      }
      const auto fill = [sums = sums_, values = slot.planes[plane], divisor](std::byte* to) {
        auto* results = reinterpret_cast<double*>(to);
        for (std::size_t i = 0; i < values.size(); ++i) results[i] = values[i] / divisor;
      };
      sitting.jobs[name].push_back({reshaped(block, variable, block.shape, block.box),
                                    fill,
                                    {slot.index.begin(), slot.index.end()}});
    }
  }

  void emit(Sitting& sitting, const std::string& name) {
    sitting.findings.forced |= analysis_.outputs;
    if (sums_ != nullptr && !sums_->slots().empty()) {
      const bool is_divided = analysis_.kind == AnalysisKind::time_mean || plane_count_ == 2;
      add_jobs(sitting, name, analysis_.outputs | stream_bit, plane_count_ - 1,
               is_divided ? static_cast<double>(ledger_.count) : 1);
      core::Notes notes = notes_;
      notes.attributes.insert(
          {{"offramp_analysis", text_of(std::string(config::name_of(analysis_.kind)))},
           {"offramp_window", integers_of({first_number(), last_number()})},
           {"offramp_steps", integers_of({ledger_.first_step, ledger_.last_step})},
           {"offramp_count", integers_of({ledger_.count})}});
      sitting.results.describe(name, std::move(notes));
    }
    close();
  }

  const config::Analysis& analysis_;
  const std::size_t plane_count_;
  const std::string folder_;
  const std::array<std::string, 2> plane_names_;
  Ledger ledger_;
  std::shared_ptr<Accumulators> sums_;
  std::shared_ptr<Accumulators> spare_;  // those of the step before
  core::Notes notes_;
  std::optional<Stored> stored_;  // has the open window's sums, which are not yet read
  // Of the step in hand.
  std::optional<Field> field_;
  std::shared_ptr<Accumulators> carried_;
};

}  // namespace

std::unique_ptr<Task> make_window(const config::Analysis& analysis) {
  return std::make_unique<WindowTask>(analysis);
}

}  // namespace offramp::operators
