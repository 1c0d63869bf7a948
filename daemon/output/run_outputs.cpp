#include "daemon/output/run_outputs.hpp"

#include <fmt/format.h>

#include <set>

namespace offramp::output {

RunOutputs::RunOutputs(const Backends& backends, config::Config config, std::string name,
                       core::RunId id, const std::string& holder,
                       std::vector<std::string>& warnings)
    : backends_(backends), config_(std::move(config)), name_(std::move(name)) {
  // Two names may lead to one directory.
  std::set<Path> directories;
  for (const config::Output& output : config_.outputs) {
    backends_.files.make_directories(output.directory);
    directories.insert(std::filesystem::canonical(output.directory));
  }
  for (const Path& directory : directories) {
    if (!locks_.emplace_back(directory, holder, config_.daemon.close_timeout_s).is_effective()) {
      warnings.push_back(directory.string() +
                         " has no locks: nothing keeps a second run out of it");
    }
  }
  for (const config::Output& output : config_.outputs) {
    Series& series = series_.emplace_back(backends_.files, output, fmt::format("{:016x}", id));
    for (std::string& warning : series.take_warnings()) warnings.push_back(std::move(warning));
  }
  backends_.files.make_directories(config_.daemon.scratch);
  create_scratch();  // to fail now, and not in the middle of the run
}

WriteResult RunOutputs::write(StepWriter& writer, const core::action::Write& order,
                              const Segments& segments) {
  return writer.write({config_, name_, order.output, *order.step, segments, order.effort,
                       series_[order.output].temporary_path(order.step->number), progress_});
}

std::vector<std::string> RunOutputs::publish(core::action::Publish& order) {
  series_[order.output].publish(order.outcomes, order.resumed_from);
  ++publish_counts_.at(order.output);
  return series_[order.output].take_warnings();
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
  for (Series& series : series_) {
    try {
      series.close();
    } catch (const std::exception& error) {
      fault = fmt::format("the manifest lacks some steps: {}", error.what());
    }
  }
  const std::lock_guard lock(locks_mutex_);
  locks_.clear();
  return fault;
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
