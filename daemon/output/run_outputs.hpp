// All that one run has on storage: its locked directories, a series for each output, and the
// stored steps that it may read back. Every call but the first three may block, so workers make
// them. They may overlap, but for two publishes of one output.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "daemon/os/directory_lock.hpp"
#include "daemon/output/series.hpp"
#include "daemon/output/step_writer.hpp"

namespace offramp::output {

class RunOutputs {
 public:
  const config::Config& config() const { return config_; }
  const std::string& name() const { return name_; }
  // The bytes that its writers have stored.
  std::uint64_t progress() const { return progress_; }

  // holder names the run to another that wants its directories. Throws Error.
  RunOutputs(const Backends& backends, config::Config config, std::string name, core::RunId id,
             const std::string& holder, std::vector<std::string>& warnings);

  WriteResult write(StepWriter& writer, const core::action::Write& order, const Segments& segments);
  // Completes the outcomes, and returns warnings.
  std::vector<std::string> publish(core::action::Publish& order);
  os::Fd create_scratch();
  void mark_draining();
  // Lets the directories go. Returns what went wrong, if anything.
  std::string close();

  // These throw Error.
  std::optional<core::Outcome> last_durable(std::uint32_t output);
  // The file of a durable step, checked against its checksum.
  Path checked_file(std::uint32_t output, std::int64_t step);

 private:
  const config::Output& output_at(std::uint32_t output) const;

  const Backends& backends_;
  config::Config config_;
  std::string name_;
  std::atomic<std::uint64_t> progress_ = 0;
  std::deque<Series> series_;
  std::mutex locks_mutex_;
  std::vector<os::DirectoryLock> locks_;
  std::mutex checked_mutex_;
  // The last one of each output, and its count of publishes then.
  std::map<std::uint32_t, std::pair<std::int64_t, std::uint64_t>> checked_steps_;
  std::array<std::atomic<std::uint64_t>, proto::max_outputs> publish_counts_{};
};

}  // namespace offramp::output
