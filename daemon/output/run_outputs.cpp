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

std::set<Path> RunOutputs::probed_directories() const {
  std::set<Path> all = directories();
  for (const config::Output& output : config_.outputs) {
    if (!output.fallback.empty()) all.insert(std::filesystem::weakly_canonical(output.fallback));
  }
  return all;
}

// A folder of its own has no other run's files in the way.
Path RunOutputs::fallback_of(const config::Output& output) const {
  return output.fallback.empty() ? Path() : output.fallback / fmt::format("run-{}", id_);
}

Path RunOutputs::comebacks_folder() const {
  return config_.outputs[0].directory / fmt::format(".offramp-{}.comebacks", id_);
}

std::string RunOutputs::probe_name() const {
  return fmt::format(".offramp-{}.probe", id_);
}

void RunOutputs::lead(const std::string& holder, std::vector<std::string>& warnings) {
  for (const config::Output& output : config_.outputs) {
    backends_.files.make_directories(output.directory);
    if (output.fallback.empty()) continue;
    backends_.files.make_directories(output.fallback);
    backends_.files.create_scratch(output.fallback);  // to fail now, and not when it is needed
  }
  for (const Path& directory : directories()) {
    if (!locks_.emplace_back(directory, holder, config_.daemon.close_timeout_s).is_effective()) {
      warnings.push_back(directory.string() +
                         " has no locks: nothing keeps a second run out of it");
    }
  }
  for (std::uint32_t output = 0; output < config_.outputs.size(); ++output) {
    Series& series = series_of(output, {}, false);
    if (const Path folder = fallback_of(config_.outputs[output]); !folder.empty())
      series.announce_fallback(folder);
    for (std::string& warning : series.take_warnings()) {
      warnings.push_back(std::move(warning));
    }
  }
  look_around();
}

std::string RunOutputs::deposit_name(const Path& directory) const {
  return fmt::format("lock {} {}", id_, directory.string());
}

void RunOutputs::deposit_locks(os::Custody& custody) {
  auto lock = locks_.begin();
  for (const Path& directory : directories())
    deposits_.push_back(custody.deposit(deposit_name(directory), lock++->file()));
}

void RunOutputs::resume(os::Custody& custody, bool has_peers) {
  is_resumed_ = true;
  if (has_peers) expect_rivals();
  for (const Path& directory : directories()) {
    os::Custody::Reclaimed left = custody.reclaim(deposit_name(directory));
    os::DirectoryLock lock(directory, std::move(left.file));
    // Or else it had left the directory to the next run.
    if (!lock.is_held()) continue;
    locks_.push_back(std::move(lock));
    deposits_.push_back(std::move(left.deposit));
  }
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
  for (const Path& directory : probed_directories())
    backends_.files.append(directory / probe_name(), id_);
}

// A directory of the same name proves nothing: it may be on this node's own disk.
void RunOutputs::follow() {
  expect_rivals();
  for (const config::Output& output : config_.outputs) {
    for (const Path& directory : {output.directory, output.fallback}) {
      if (directory.empty()) continue;
      if (!backends_.files.read(directory / probe_name(), [](std::string_view) {})) {
        throw Error(Status::storage,
                    fmt::format("it does not see rank 0's directory {}, which must be on a file "
                                "system that all nodes share",
                                directory.string()));
      }
      backends_.files.create_scratch(directory);
    }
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
    if (!output.fallback.empty()) std::filesystem::remove(output.fallback / probe_name(), ignored);
  }
}

Path RunOutputs::directory_of(std::uint32_t output, const core::Seat& seat,
                              bool in_fallback) const {
  if (in_fallback) return fallback_of(config_.outputs.at(output));
  const Path& directory = config_.outputs.at(output).directory;
  return seat.kind == core::Seat::Kind::apart
             ? directory / fmt::format("rescued-{}-{}", id_, seat.leader)
             : directory;
}

Path RunOutputs::temporary_path(const core::FileId& file) const {
  return directory_of(file.output, file.seat, file.is_in_fallback) /
         temporary_name(config_.outputs.at(file.output).name, file.step, writer_name(file.seat),
                        file.epoch, file.attempt);
}

void RunOutputs::discard(const core::FileId& file) {
  const Path path = temporary_path(file);
  backends_.files.remove(path);
  if (config_.outputs.at(file.output).layout == config::Layout::per_node) {
    remove_parts(backends_.files, temporary_parts(path));
  }
}

// Only to keep `offramp recover` out, so a failure is no reason to lose a step.
void RunOutputs::lock_fallback(const Path& folder) {
  const Path real = std::filesystem::weakly_canonical(folder);
  if (const std::lock_guard lock(locks_mutex_); !locked_fallbacks_.insert(real).second) return;
  try {
    os::DirectoryLock taken(folder, fmt::format("run '{}'", name_), 0);
    const std::lock_guard lock(locks_mutex_);
    locks_.push_back(std::move(taken));
  } catch (const Error&) {
    return;
  }
}

// Storage may stall, so the mutex is not held meanwhile.
Series& RunOutputs::series_of(std::uint32_t output, const core::Seat& seat, bool in_fallback) {
  const std::tuple key(seat, output, in_fallback);
  if (const std::lock_guard lock(shelves_mutex_); shelves_.contains(key))
    return shelves_.at(key)->series;
  config::Output placed = config_.outputs.at(output);
  placed.directory = directory_of(output, seat, in_fallback);
  backends_.files.make_directories(placed.directory);
  // A writer has made the folder, and may have failed to sync it.
  if (in_fallback) {
    backends_.files.sync_directory(placed.fallback);
    lock_fallback(placed.directory);
  }
  auto shelf = std::make_unique<Shelf>(backends_.files, std::move(placed), id_);
  Series& series = shelf->series;
  if (is_resumed_) series.resume();
  if (in_fallback) {
    series.stand_in();
  } else if (seat.kind != core::Seat::Kind::apart) {
    series.guard_with([this] {
      if (seats_) seats_->check();
    });
    if (seat.kind == core::Seat::Kind::successor) series.take_over(writer_name(seat));
  }
  const std::lock_guard lock(shelves_mutex_);
  shelves_.emplace(key, std::move(shelf));
  return series;
}

core::event::Published RunOutputs::publish(const core::action::Publish& order,
                                           std::vector<std::string>& warnings) {
  const std::shared_lock lock(closing_mutex_);
  core::event::Published published{order.run, order.output, order.seat, order.outcomes,
                                   order.is_in_fallback};
  Series* series = nullptr;
  try {
    // The seats are in the first directory, which may be what has failed.
    if (seats_ && order.seat.kind != core::Seat::Kind::apart && !order.is_in_fallback) {
      seats_->claim(backends_.files, order.seat, order.has_majority);
    }
    series = &series_of(order.output, order.seat, order.is_in_fallback);
  } catch (const Deposed&) {
    throw;
  } catch (const std::exception& error) {
    published.fault = error.what();
    if (order.may_retry) published.outcomes.clear();
    for (core::Outcome& outcome : published.outcomes) {
      outcome = {outcome.step, outcome.time, StepState::failed, error.what()};
    }
    return published;
  }
  published.fault = series->publish(published.outcomes, order.resumed_from, order.may_retry);
  ++publish_counts_.at(order.output);
  warnings = series->take_warnings();
  return published;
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
  const auto attempt = [&](const std::function<void()>& work) {
    try {
      work();
    } catch (const std::exception& error) {
      fault = fmt::format("the manifest lacks some steps: {}", error.what());
    }
  };
  // The dead worker may have published all that there was.
  for (std::uint32_t i = 0; is_resumed_ && !deposits_.empty() && i < config_.outputs.size(); ++i)
    attempt([&] { series_of(i, {}, false); });
  for (auto& entry : shelves_) attempt([&] { entry.second->series.close(); });
  const std::lock_guard lock(locks_mutex_);
  locks_.clear();
  deposits_.clear();
  return fault;
}

std::vector<std::string> RunOutputs::take_warnings() {
  std::vector<std::string> warnings;
  const std::lock_guard closing(closing_mutex_);
  for (auto& [key, shelf] : shelves_) {
    for (std::string& warning : shelf->series.take_warnings())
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
    if (it->second.outcome.is_checkpoint()) return it->second.outcome;
  }
  return std::nullopt;
}

Path RunOutputs::checked_file(std::uint32_t output, std::int64_t step) {
  const config::Output& wanted = output_at(output);
  const std::lock_guard lock(checked_mutex_);
  // A publish may have removed the file, or put another in its place.
  const std::pair<std::int64_t, std::uint64_t> check{step, publish_counts_.at(output)};
  if (const auto last = checked_steps_.find(output);
      last == checked_steps_.end() || last->second.first != check) {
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
    checked_steps_[output] = {check, wanted.directory / entry->path()};
  }
  return checked_steps_.at(output).second;
}

}  // namespace offramp::output
