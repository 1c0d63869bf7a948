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

void fail(core::Outcome& outcome, std::string reason) {
  outcome.state = StepState::failed;
  outcome.reason = std::move(reason);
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
                           std::uint32_t epoch, std::uint32_t attempt) {
  return fmt::format(".{}.{}-{}{}{}", step_file_name(output, step, StepState::durable), run, epoch,
                     attempt > 0 ? fmt::format("r{}", attempt) : "", temporary_suffix);
}

Series::Series(FileSystem& files, const config::Output& output, std::string run)
    : files_(files), output_(output), run_(std::move(run)) {
  Manifest manifest = read_manifest(files_, output_.directory, output_.name);
  if (!manifest.damaged_lines.empty()) {
    warnings_.push_back(fmt::format("line {} of {} is damaged, and is passed over",
                                    manifest.damaged_lines.front(),
                                    manifest_path(output_.directory, output_.name).string()));
  }
  append(manifest.is_cut_short ? torn_record(run_) : "");
  if (!manifest.exists) files_.sync_directory(output_.directory);
  // A record that lacked only its newline counts from now on.
  if (manifest.is_cut_short) manifest = read_manifest(files_, output_.directory, output_.name);
  const auto [first, last] = durable_range(manifest);
  xdmf_.keep_only(first, last);
  if (manifest.unfinished) carry_out(files_, output_.directory, output_.name, *manifest.unfinished);
  has_fallback_ = manifest.fallback && manifest.fallback->run == run_;
  if (manifest.fallback && !has_fallback_) adopt_fallback();

  for (const auto& [step, entry] : manifest.entries) {
    if (entry.run == run_) recorded_[step] = entry.outcome;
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

Path Series::temporary_path(std::int64_t step, std::uint32_t epoch, std::uint32_t attempt) const {
  return output_.directory / temporary_name(output_.name, step, writer_, epoch, attempt);
}

Path Series::temporary_path(const core::Outcome& outcome) const {
  return temporary_path(outcome.step, outcome.epoch, outcome.attempt);
}

void Series::drop_temporary(const core::Outcome& outcome) {
  try {
    files_.remove(temporary_path(outcome));
    if (!outcome.parts.folder.empty())
      remove_parts(files_, temporary_parts(temporary_path(outcome)));
  } catch (const Error& error) {
    warnings_.emplace_back(error.what());
  }
}

// A step comes again if its leader has changed, or had given up waiting for an earlier call.
std::string Series::publish(std::vector<core::Outcome>& outcomes,
                            std::optional<std::int64_t> resumed_from, bool may_retry) {
  if (outcomes.empty()) return {};
  try {
    take_up(outcomes);
  } catch (const Error& error) {
    warnings_.emplace_back(error.what());  // and their renaming fails
  }
  recorded_.erase(recorded_.begin(), recorded_.lower_bound(outcomes.front().step));
  if (recorded_.empty()) return publish_new(outcomes, resumed_from, may_retry);
  std::string fault;
  for (core::Outcome& outcome : std::exchange(outcomes, {})) {
    if (const auto known = recorded_.find(outcome.step); known != recorded_.end()) {
      if (outcome.has_file() && known->second.has_file()) drop_temporary(outcome);
      outcomes.push_back(known->second);
      continue;
    }
    std::vector one{std::move(outcome)};
    if (std::string own = publish_new(one, resumed_from, may_retry); !own.empty())
      fault = std::move(own);
    if (one.empty()) break;
    outcomes.push_back(std::move(one[0]));
  }
  return fault;
}

std::string Series::publish_new(std::vector<core::Outcome>& outcomes,
                                std::optional<std::int64_t> resumed_from, bool may_retry) {
  std::string fault;
  for (auto it = outcomes.begin(); it != outcomes.end(); ++it) {
    core::Outcome& outcome = *it;
    if (!first_step_) first_step_ = outcome.step;
    if (!outcome.has_file()) continue;
    try {
      give_name(outcome, resumed_from);
    } catch (const std::exception& error) {
      try {
        check_seat_();
      } catch (const Deposed&) {
        // Only the files that have their names are this daemon's to speak of.
        std::vector named(outcomes.begin(), it);
        std::erase_if(named, std::not_fn(&core::Outcome::has_file));
        if (!named.empty()) record(named, false);
        throw;
      }
      fault = error.what();
      if (may_retry) {
        outcomes.erase(it, outcomes.end());
        break;
      }
      doubts_.erase(outcome.step);
      const Path& path = *stranded_.insert(temporary_path(outcome)).first;
      stranded_.insert(temporary_parts(path));
      fail(outcome,
           fmt::format("{}. Its data is in {} until the next run starts", fault, path.string()));
    }
  }
  if (outcomes.empty()) return fault;
  xdmf_.add(outcomes);  // first, so that no crash leaves a durable step unlisted
  if (std::string own = record(outcomes, may_retry); !own.empty()) return own;
  try {
    for (const core::Outcome& outcome : outcomes) {
      if (outcome.is_checkpoint() && output_.keep_last > 0)
        kept_.push_back({outcome.step, outcome.parts.folder});
    }
    remove_oldest();
  } catch (const std::exception& error) {
    warnings_.push_back(fmt::format("old steps are kept for now: {}", error.what()));
  }
  return fault;
}

// Only a whole step displaces an earlier run's. A restart that dies in its first step must leave
// the checkpoint that it came from where it is.
void Series::give_name(const core::Outcome& outcome, std::optional<std::int64_t> resumed_from) {
  const std::string name = step_file_name(output_.name, outcome.step, outcome.state);
  const Path temporary = temporary_path(outcome);
  const auto earlier = doubts_.find(outcome.step);
  const bool goes_on =
      earlier != doubts_.end() && temporary_path(earlier->second.outcome) == temporary;
  if (earlier != doubts_.end() && !goes_on) withdraw(outcome.step);
  if (!has_superseded_ && outcome.state == StepState::durable) {
    supersede(resumed_from ? std::min(*resumed_from + 1, *first_step_) : *first_step_);
  } else if (!has_superseded_ && !goes_on) {
    make_way_for(name);
    early_files_.insert({name, outcome.parts.folder});
  } else if (!goes_on && unlisted_.contains(name)) {
    make_way_for(name);
  }
  Doubt& doubt = doubts_.try_emplace(outcome.step, Doubt{outcome}).first->second;
  if (!outcome.parts.folder.empty()) {
    // Synced first, so that no crash leaves an index under its name without its parts.
    if (!doubt.has_named_parts)
      files_.rename(temporary_parts(temporary), output_.directory / outcome.parts.folder);
    doubt.has_named_parts = true;
    files_.sync_directory(output_.directory);
  }
  if (!doubt.has_name) files_.rename(temporary, output_.directory / name);
  doubt.has_name = true;
}

// A move that failed halfway ends in its own folder, or an index could be parted from its parts.
void Series::finish_move() {
  if (moving_) carry_out(files_, output_.directory, output_.name, *moving_);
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
    if (entry.path() == name && !folder.empty()) names.push_back(folder);
  }
  set_aside(std::move(names), std::nullopt);
}

std::vector<std::string> Series::names_from(std::int64_t from,
                                            const std::set<std::string>& spared) {
  std::vector<std::string> names;
  for (const std::string& name : names_in(files_, output_.directory)) {
    if ((step_of_file(output_.name, name) >= from || step_of_parts(output_.name, name) >= from) &&
        !spared.contains(name)) {
      names.push_back(name);
    }
  }
  return names;
}

// Goes by the directory, not by the manifest, so that no file is ever in the way or overwritten.
// A stand-in has nothing to move, but its record tells readers of the first directory.
void Series::supersede(std::int64_t from) {
  finish_move();
  std::vector<std::string> names = names_from(from, early_files_);
  check_seat_();  // so none of those is a successor's
  const Manifest manifest = read_manifest(files_, output_.directory, output_.name);
  if (is_stand_in_ || !names.empty() ||
      std::any_of(manifest.entries.lower_bound(from), manifest.entries.end(),
                  [&](const auto& entry) { return entry.second.run != run_; })) {
    set_aside(std::move(names), from);
  }
  note_superseded(manifest, from);
}

void Series::note_superseded(const Manifest& manifest, std::int64_t from) {
  for (const auto& [step, entry] : manifest.entries) {
    if (step < from && entry.outcome.is_checkpoint() && entry.directory.empty() &&
        output_.keep_last > 0) {
      kept_.push_back({step, entry.outcome.parts.folder});
    }
  }
  has_superseded_ = true;
  early_files_.clear();
}

Departure Series::record_move(const std::string& run, std::vector<std::string> names,
                              std::optional<std::int64_t> from) {
  const std::set<std::string> present = names_in(files_, output_.directory);
  Departure departure{"", std::move(names), from};
  for (int n = 1; departure.folder.empty() || present.contains(departure.folder); ++n) {
    departure.folder = fmt::format("superseded-{}", n);
  }
  append(departure_record(run, departure));
  return departure;
}

void Series::set_aside(std::vector<std::string> names, std::optional<std::int64_t> from) {
  moving_ = record_move(run_, std::move(names), from);
  if (from) xdmf_.keep_only(0, *from - 1);
  finish_move();
}

// What a failed append seems to have left may not be on the disk, so nothing builds on it.
void Series::append(const std::string& records) {
  const bool has_failed = std::exchange(has_append_failed_, true);
  files_.append(manifest_path(output_.directory, output_.name),
                (has_failed ? doubt_records(run_) : "") + unrecorded_ + records);
  has_append_failed_ = false;
  unrecorded_.clear();
}

std::string Series::record(std::vector<core::Outcome>& outcomes, bool may_retry) {
  const auto records = [&] {
    std::string text;
    for (const core::Outcome& outcome : outcomes) text += step_record(run_, output_.name, outcome);
    return text;
  };
  const bool has_files = std::ranges::any_of(outcomes, &core::Outcome::has_file);
  try {
    if (has_files) files_.sync_directory(output_.directory);
    append(records());
  } catch (const std::exception& error) {
    if (has_files && may_retry) outcomes.clear();
    for (core::Outcome& outcome : outcomes) {
      if (!outcome.has_file()) continue;
      fail(outcome, fmt::format("{}. {} is whole, but may not survive a crash", error.what(),
                                step_file_name(output_.name, outcome.step, outcome.state)));
    }
    // They go with the next records, and override any of these that did arrive.
    if (unrecorded_.size() < max_unrecorded_bytes) unrecorded_ += records();
    return has_files ? error.what() : "";
  }
  for (const core::Outcome& outcome : outcomes) {
    if (!outcome.has_file()) continue;
    doubts_.erase(outcome.step);
    recorded_[outcome.step] = outcome;
  }
  return {};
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
  carry_out(files_, output_.directory, output_.name, departure);
  kept_.erase(kept_.begin(), kept_.begin() + surplus);
}

void Series::close() {
  xdmf_.close();
  if (!unrecorded_.empty()) append("");
  try {
    if (has_append_failed_) append("");
    if (!doubts_.empty()) settle_doubts();
    if (has_fallback_) adopt_fallback();
    if (is_resumed_) sweep();
  } catch (const Error& error) {
    warnings_.push_back(fmt::format("{} is left untidy, which harms no step: {}",
                                    output_.directory.string(), error.what()));
  }
}

}  // namespace offramp::output
