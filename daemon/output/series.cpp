#include "daemon/output/series.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "daemon/os/error.hpp"
#include "daemon/output/parts.hpp"
#include "daemon/output/seats.hpp"

namespace offramp::output {
namespace {

constexpr std::string_view temporary_suffix = ".tmp";
constexpr std::size_t max_unrecorded_bytes = std::size_t{16} << 20;

bool left_a_file(const core::Outcome& outcome) {
  return outcome.state == StepState::durable || outcome.state == StepState::partial;
}

void fail(core::Outcome& outcome, std::string reason) {
  outcome.state = StepState::failed;
  outcome.reason = std::move(reason);
}

std::set<std::string> names_in(FileSystem& files, const Path& directory) {
  const std::vector<std::string> names = files.list(directory);
  return {names.begin(), names.end()};
}

// The first and the last durable step; the wrong way round if there is none.
std::pair<std::int64_t, std::int64_t> durable_range(const Manifest& manifest) {
  std::pair<std::int64_t, std::int64_t> range{INT64_MAX, -1};
  for (const auto& [step, entry] : manifest.entries) {
    if (entry.outcome.state == StepState::durable) range = {std::min(range.first, step), step};
  }
  return range;
}

}  // namespace

std::string temporary_name(const std::string& output, std::int64_t step, const std::string& run,
                           std::uint32_t epoch) {
  return fmt::format(".{}.{}-{}{}", step_file_name(output, step, StepState::durable), run, epoch,
                     temporary_suffix);
}

Series::Series(FileSystem& files, const config::Output& output, std::string run)
    : files_(files), output_(output), run_(std::move(run)) {
  Manifest manifest = read_manifest(files_, output_.directory, output_.name);
  if (!manifest.damaged_lines.empty()) {
    warnings_.push_back(fmt::format("line {} of {} is damaged, and is passed over",
                                    manifest.damaged_lines.front(),
                                    manifest_path(output_.directory, output_.name).string()));
  }
  may_be_torn_ = manifest.is_cut_short;
  append("");
  if (!manifest.exists) files_.sync_directory(output_.directory);
  // A record that lacked only its newline counts from now on.
  if (manifest.is_cut_short) manifest = read_manifest(files_, output_.directory, output_.name);
  const auto [first, last] = durable_range(manifest);
  xdmf_.keep_only(first, last);
  if (manifest.unfinished) carry_out(*manifest.unfinished);

  for (const auto& [step, entry] : manifest.entries) {
    if (entry.run == run_) inherited_[step] = entry.outcome;
  }
  remove_temporaries(run_);
}

void Series::remove_temporaries(const std::string& spared) {
  const std::set<std::string> names = names_in(files_, output_.directory);
  // Backwards, an index goes before its parts, so a leader that wakes cannot publish it alone.
  for (auto it = names.rbegin(); it != names.rend(); ++it) {
    const std::string& name = *it;
    const Path path = output_.directory / name;
    if (!name.starts_with('.') || !name.ends_with(temporary_suffix) || stranded_.contains(path) ||
        name.find('.' + spared + '-') != std::string::npos) {
      continue;
    }
    if (step_of_parts(output_.name, path.stem().string().substr(1))) {
      remove_parts(files_, path);
    } else if (step_of_file(output_.name, path.stem().stem().string().substr(1))) {
      // Parts get their name before their index does. This run's index may yet get its own.
      if (const std::string folder = parts_name(path); names.contains(folder)) {
        if (name.find('.' + run_ + '-') != std::string::npos) continue;
        remove_parts(files_, output_.directory / folder);
      }
      files_.remove(path);
    }
  }
}

void Series::take_over(std::string writer) {
  writer_ = std::move(writer);
  remove_temporaries(writer_);
}

Path Series::temporary_path(std::int64_t step, std::uint32_t epoch) const {
  return output_.directory / temporary_name(output_.name, step, writer_, epoch);
}

void Series::publish(std::vector<core::Outcome>& outcomes,
                     std::optional<std::int64_t> resumed_from) {
  if (inherited_.empty()) return publish_new(outcomes, resumed_from);
  for (core::Outcome& outcome : outcomes) {
    std::vector one{outcome};
    const auto known = inherited_.find(outcome.step);
    if (known == inherited_.end()) publish_new(one, resumed_from);
    outcome = known == inherited_.end() ? one[0] : known->second;
  }
}

void Series::publish_new(std::vector<core::Outcome>& outcomes,
                         std::optional<std::int64_t> resumed_from) {
  for (core::Outcome& outcome : outcomes) {
    if (!first_step_) first_step_ = outcome.step;
    if (!left_a_file(outcome)) continue;
    try {
      give_name(outcome, resumed_from);
    } catch (const std::exception& error) {
      try {
        check_seat_();
      } catch (const Deposed&) {
        // Only the files that have their names are this daemon's to speak of.
        std::vector named(outcomes.data(), &outcome);
        std::erase_if(named, std::not_fn(left_a_file));
        if (!named.empty()) record(named);
        throw;
      }
      const Path& path = *stranded_.insert(temporary_path(outcome.step, outcome.epoch)).first;
      stranded_.insert(temporary_parts(path));
      fail(outcome, fmt::format("{}. Its data is in {} until the next run starts", error.what(),
                                path.string()));
    }
  }
  xdmf_.add(outcomes);  // first, so that no crash leaves a durable step unlisted
  record(outcomes);
  try {
    for (const core::Outcome& outcome : outcomes) {
      if (outcome.state == StepState::durable && output_.keep_last > 0)
        kept_.push_back({outcome.step, outcome.parts.folder});
    }
    remove_oldest();
  } catch (const std::exception& error) {
    warnings_.push_back(fmt::format("old steps are kept for now: {}", error.what()));
  }
}

// Only a whole step displaces an earlier run's. A restart that dies in its first step must leave
// the checkpoint that it came from where it is.
void Series::give_name(const core::Outcome& outcome, std::optional<std::int64_t> resumed_from) {
  const std::string name = step_file_name(output_.name, outcome.step, outcome.state);
  if (!has_superseded_ && outcome.state == StepState::durable) {
    supersede(resumed_from ? std::min(*resumed_from + 1, *first_step_) : *first_step_);
  } else if (!has_superseded_) {
    make_way_for(name);
    early_files_.insert({name, outcome.parts.folder});
  }
  const Path temporary = temporary_path(outcome.step, outcome.epoch);
  if (!outcome.parts.folder.empty()) {
    // Synced first, so that no crash leaves an index under its name without its parts.
    files_.rename(temporary_parts(temporary), output_.directory / outcome.parts.folder);
    files_.sync_directory(output_.directory);
  }
  files_.rename(temporary, output_.directory / name);
}

// A move that failed halfway ends in its own folder, or an index could be parted from its parts.
void Series::finish_move() {
  if (moving_) carry_out(*moving_);
  moving_.reset();
}

void Series::make_way_for(const std::string& name) {
  if (moving_ && std::ranges::count(moving_->files, name) > 0) finish_move();
  if (!names_in(files_, output_.directory).contains(name)) return;
  check_seat_();
  finish_move();
  std::vector<std::string> names{name};
  for (const auto& [step, entry] : read_manifest(files_, output_.directory, output_.name).entries) {
    const std::string& folder = entry.outcome.parts.folder;
    if (entry.file == name && !folder.empty()) names.push_back(folder);
  }
  set_aside(std::move(names), std::nullopt);
}

// Goes by the directory, not by the manifest, so that no file is ever in the way or overwritten.
void Series::supersede(std::int64_t from) {
  finish_move();
  std::vector<std::string> names;
  for (const std::string& name : names_in(files_, output_.directory)) {
    if ((step_of_file(output_.name, name) >= from || step_of_parts(output_.name, name) >= from) &&
        !early_files_.contains(name)) {
      names.push_back(name);
    }
  }
  check_seat_();  // so none of those is a successor's
  const Manifest manifest = read_manifest(files_, output_.directory, output_.name);
  if (!names.empty() || std::any_of(manifest.entries.lower_bound(from), manifest.entries.end(),
                                    [&](const auto& entry) { return entry.second.run != run_; })) {
    set_aside(std::move(names), from);
  }
  for (const auto& [step, entry] : manifest.entries) {
    if (step < from && entry.outcome.state == StepState::durable && output_.keep_last > 0) {
      kept_.push_back({step, entry.outcome.parts.folder});
    }
  }
  has_superseded_ = true;
  early_files_.clear();
}

void Series::set_aside(std::vector<std::string> names, std::optional<std::int64_t> from) {
  const std::set<std::string> present = names_in(files_, output_.directory);
  Departure departure{"", std::move(names), from};
  for (int n = 1; departure.folder.empty() || present.contains(departure.folder); ++n) {
    departure.folder = fmt::format("superseded-{}", n);
  }
  append(departure_record(run_, departure));
  if (from) xdmf_.keep_only(0, *from - 1);
  moving_ = std::move(departure);
  finish_move();
}

// May be done twice. A name that is in the folder already is then a newer file's, and stays.
void Series::carry_out(const Departure& departure) {
  const Path& directory = output_.directory;
  if (departure.folder.empty()) {
    for (const std::string& name : departure.files) {
      if (step_of_parts(output_.name, name)) {
        remove_parts(files_, directory / name);
      } else {
        files_.remove(directory / name);
      }
    }
    return;
  }
  const std::set<std::string> present = names_in(files_, directory);
  if (std::none_of(departure.files.begin(), departure.files.end(),
                   [&](const std::string& name) { return present.contains(name); })) {
    return;
  }
  const Path folder = directory / departure.folder;
  files_.make_directories(folder);
  const std::set<std::string> moved = names_in(files_, folder);
  for (const std::string& name : departure.files) {
    if (present.contains(name) && !moved.contains(name))
      files_.rename(directory / name, folder / name);
  }
  files_.sync_directory(folder);
  files_.sync_directory(directory);
}

void Series::append(const std::string& records) {
  const Path path = manifest_path(output_.directory, output_.name);
  char last = '\n';
  if (may_be_torn_) files_.read(path, [&](std::string_view piece) { last = piece.back(); });
  may_be_torn_ = true;
  files_.append(path, (last != '\n' ? torn_record(run_) : "") + unrecorded_ + records);
  may_be_torn_ = false;
  unrecorded_.clear();
}

void Series::record(std::vector<core::Outcome>& outcomes) {
  const auto records = [&] {
    std::string text;
    for (const core::Outcome& outcome : outcomes) text += step_record(run_, output_.name, outcome);
    return text;
  };
  try {
    if (std::any_of(outcomes.begin(), outcomes.end(), left_a_file)) {
      files_.sync_directory(output_.directory);
    }
    append(records());
  } catch (const std::exception& error) {
    for (core::Outcome& outcome : outcomes) {
      if (!left_a_file(outcome)) continue;
      fail(outcome, fmt::format("{}. {} is whole, but may not survive a crash", error.what(),
                                step_file_name(output_.name, outcome.step, outcome.state)));
    }
    // They go with the next records, and override any of these that did arrive.
    if (unrecorded_.size() < max_unrecorded_bytes) unrecorded_ += records();
  }
}

void Series::remove_oldest() {
  const auto surplus = std::ssize(kept_) - output_.keep_last;
  if (surplus <= 0) return;
  Departure departure;
  for (auto old = kept_.begin(); old != kept_.begin() + surplus; ++old) {
    departure.files.push_back(step_file_name(output_.name, old->step, StepState::durable));
    if (!old->parts_folder.empty()) departure.files.push_back(old->parts_folder);
  }
  append(departure_record(run_, departure));
  xdmf_.keep_only(kept_[surplus].step, INT64_MAX);
  carry_out(departure);
  kept_.erase(kept_.begin(), kept_.begin() + surplus);
}

void Series::close() {
  xdmf_.close();
  if (!unrecorded_.empty()) append("");
}

}  // namespace offramp::output
