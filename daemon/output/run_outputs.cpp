#include "daemon/output/run_outputs.hpp"

#include <fmt/format.h>

#include "daemon/output/parts.hpp"

namespace offramp::output {

RunOutputs::RunOutputs(const Backends& backends, config::Config config, std::string name,
                       core::RunId id)
    : backends_(backends),
      config_(std::move(config)),
      name_(std::move(name)),
      id_(fmt::format("{:016x}", id)) {}

// Two names may lead to one directory.
std::set<Path> RunOutputs::directories() const {
  std::set<Path> all;
  for (const config::Output& output : config_.outputs) {
    all.insert(std::filesystem::weakly_canonical(output.directory));
  }
  return all;
}

std::string RunOutputs::probe_name() const {
  return fmt::format(".offramp-{}.probe", id_);
}

void RunOutputs::lead(const std::string& holder, std::vector<std::string>& warnings) {
  for (const config::Output& output : config_.outputs) {
    backends_.files.make_directories(output.directory);
  }
  for (const Path& directory : directories()) {
    if (!locks_.emplace_back(directory, holder, config_.daemon.close_timeout_s).is_effective()) {
      warnings.push_back(directory.string() +
                         " has no locks: nothing keeps a second run out of it");
    }
  }
  for (std::uint32_t output = 0; output < config_.outputs.size(); ++output) {
    for (std::string& warning : series_of(output, {}).take_warnings()) {
      warnings.push_back(std::move(warning));
    }
  }
  look_around();
}

void RunOutputs::expect_rivals() {
  seats_.emplace(config_.outputs[0].directory / fmt::format(".offramp-{}.seats", id_));
}

// Two leaders may be in epochs of the same number.
std::string RunOutputs::writer_name(const core::Seat& seat) const {
  return seat.kind == core::Seat::Kind::successor ? fmt::format("{}-s{}", id_, seat.leader) : id_;
}

void RunOutputs::leave_probes() {
  expect_rivals();
  for (const Path& directory : directories()) backends_.files.append(directory / probe_name(), id_);
}

// A directory of the same name proves nothing: it may be on this node's own disk.
void RunOutputs::follow() {
  expect_rivals();
  for (const config::Output& output : config_.outputs) {
    if (!backends_.files.read(output.directory / probe_name(), [](std::string_view) {})) {
      throw Error(Status::storage,
                  fmt::format("it does not see rank 0's directory {}, which must be on a file "
                              "system that all nodes share",
                              output.directory.string()));
    }
    backends_.files.create_scratch(output.directory);
  }
  look_around();
}

void RunOutputs::look_around() {
  backends_.files.make_directories(config_.daemon.scratch);
  create_scratch();  // to fail now, and not in the middle of the run
  for (const config::Output& output : config_.outputs) {
    const Path manifest = manifest_path(output.directory, output.name);
    stripes_bytes_.push_back(output.stripe_bytes > 0 ? output.stripe_bytes
                                                     : backends_.files.stripe_bytes(manifest));
  }
}

void RunOutputs::remove_probes() {
  for (const config::Output& output : config_.outputs) {
    std::error_code ignored;  // a probe that stays does no harm
    std::filesystem::remove(output.directory / probe_name(), ignored);
  }
}

Path RunOutputs::directory_of(std::uint32_t output, const core::Seat& seat) const {
  const Path& directory = config_.outputs.at(output).directory;
  return seat.kind == core::Seat::Kind::apart
             ? directory / fmt::format("rescued-{}-{}", id_, seat.leader)
             : directory;
}

Path RunOutputs::temporary_path(const core::FileId& file) const {
  return directory_of(file.output, file.seat) / temporary_name(config_.outputs.at(file.output).name,
                                                               file.step, writer_name(file.seat),
                                                               file.epoch);
}

void RunOutputs::discard(const core::FileId& file) {
  const Path path = temporary_path(file);
  backends_.files.remove(path);
  if (config_.outputs.at(file.output).layout == config::Layout::per_node) {
    remove_parts(backends_.files, temporary_parts(path));
  }
}

Series& RunOutputs::series_of(std::uint32_t output, const core::Seat& seat) {
  const std::lock_guard lock(shelves_mutex_);
  if (const auto found = shelves_.find({seat, output}); found != shelves_.end()) {
    return found->second.series;
  }
  config::Output placed = config_.outputs.at(output);
  placed.directory = directory_of(output, seat);
  backends_.files.make_directories(placed.directory);
  Series& series = shelves_.try_emplace({seat, output}, backends_.files, std::move(placed), id_)
                       .first->second.series;
  if (seat.kind == core::Seat::Kind::apart) return series;
  series.guard_with([this] {
    if (seats_) seats_->check();
  });
  if (seat.kind == core::Seat::Kind::successor) series.take_over(writer_name(seat));
  return series;
}

std::vector<std::string> RunOutputs::publish(core::action::Publish& order) {
  const std::shared_lock lock(closing_mutex_);
  Series* series = nullptr;
  try {
    if (seats_ && order.seat.kind != core::Seat::Kind::apart) {
      seats_->claim(backends_.files, order.seat, order.has_majority);
    }
    series = &series_of(order.output, order.seat);
  } catch (const Deposed&) {
    throw;
  } catch (const std::exception& error) {
    for (core::Outcome& outcome : order.outcomes) {
      outcome = {outcome.step, outcome.time, StepState::failed, error.what()};
    }
    return {};
  }
  series->publish(order.outcomes, order.resumed_from);
  ++publish_counts_.at(order.output);
  return series->take_warnings();
}

os::Fd RunOutputs::create_scratch() {
  return backends_.files.create_scratch(config_.daemon.scratch);
}

void RunOutputs::mark_draining() {
  const std::lock_guard lock(locks_mutex_);
  for (const os::DirectoryLock& directory : locks_) directory.mark_draining();
}

std::string RunOutputs::close() {
  std::string fault;
  const std::lock_guard closing(closing_mutex_);
  for (auto& [key, shelf] : shelves_) {
    try {
      shelf.series.close();
    } catch (const std::exception& error) {
      fault = fmt::format("the manifest lacks some steps: {}", error.what());
    }
  }
  const std::lock_guard lock(locks_mutex_);
  locks_.clear();
  return fault;
}

std::vector<std::string> RunOutputs::take_warnings() {
  std::vector<std::string> warnings;
  const std::lock_guard closing(closing_mutex_);
  for (auto& [key, shelf] : shelves_) {
    for (std::string& warning : shelf.series.take_warnings())
      warnings.push_back(std::move(warning));
  }
  return warnings;
}

const config::Output& RunOutputs::output_at(std::uint32_t output) const {
  if (output < config_.outputs.size()) return config_.outputs[output];
  throw Error(Status::not_found, "the run has no such output");
}

std::optional<core::Outcome> RunOutputs::last_durable(std::uint32_t output) {
  const config::Output& wanted = output_at(output);
  const Manifest manifest = read_manifest(backends_.files, wanted.directory, wanted.name);
  for (auto it = manifest.entries.rbegin(); it != manifest.entries.rend(); ++it) {
    if (it->second.outcome.state == StepState::durable) return it->second.outcome;
  }
  return std::nullopt;
}

Path RunOutputs::checked_file(std::uint32_t output, std::int64_t step) {
  const config::Output& wanted = output_at(output);
  const std::lock_guard lock(checked_mutex_);
  // A publish may have removed the file, or put another in its place.
  const std::pair<std::int64_t, std::uint64_t> check{step, publish_counts_.at(output)};
  if (const auto last = checked_steps_.find(output);
      last == checked_steps_.end() || last->second != check) {
    const Manifest manifest = read_manifest(backends_.files, wanted.directory, wanted.name);
    const Manifest::Entry* entry = manifest.durable(step);
    if (entry == nullptr) {
      const auto other = manifest.entries.find(step);
      throw Error(Status::not_found, fmt::format("step {} of output '{}' in {} is {}", step,
                                                 wanted.name, wanted.directory.string(),
                                                 other == manifest.entries.end()
                                                     ? "not stored"
                                                     : name_of(other->second.outcome.state)));
    }
    verify_file(backends_.files, wanted.directory, *entry);
    checked_steps_[output] = check;
  }
  return wanted.directory / step_file_name(wanted.name, step, StepState::durable);
}

}  // namespace offramp::output
