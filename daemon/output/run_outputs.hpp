// All that one run has on storage: its locked directories, a series for each output, and the
// stored steps that it may read back. Every call after the constructor may block, so workers make
// them. They may overlap, but for two publishes of one output in one directory.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <shared_mutex>
#include <string>
#include <tuple>
#include <vector>

#include "daemon/os/custody.hpp"
#include "daemon/os/directory_lock.hpp"
#include "daemon/output/seats.hpp"
#include "daemon/output/series.hpp"
#include "daemon/output/step_writer.hpp"

namespace offramp::output {

class RunOutputs {
 public:
  const config::Config& config() const { return config_; }
  const std::string& name() const { return name_; }
  // As the manifest has it.
  const std::string& id() const { return id_; }
  // The bytes that its writers have stored.
  std::uint64_t progress() const { return progress_; }

  std::atomic<std::uint64_t>& progress_counter() { return progress_; }
  // Of each output. Known once lead or follow has returned.
  const std::vector<std::uint64_t>& stripes_bytes() const { return stripes_bytes_; }
  Path temporary_path(const core::FileId& file) const;
  // This run's folder in the output's fallback; empty if it has none.
  Path fallback_of(const config::Output& output) const;
  // As peers::swap_cards wants it.
  Path comebacks_folder() const;

  RunOutputs(const Backends& backends, config::Config config, std::string name, core::RunId id);

  // For member 0: takes the directories, and if it has peers leaves a probe in each. Throw Error.
  // holder names the run to another that wants them.
  void lead(const std::string& holder, std::vector<std::string>& warnings);
  void leave_probes();
  // For the others: throws Error unless this node sees the probes, and can write beside them.
  void follow();
  void remove_probes();
  // After lead: the locks are to outlive this worker.
  void deposit_locks(os::Custody& custody);
  // In place of lead or follow, to go on where a dead worker stopped.
  void resume(os::Custody& custody, bool has_peers);

  void discard(const core::FileId& file);
  // Throws Deposed.
  core::event::Published publish(const core::action::Publish& order,
                                 std::vector<std::string>& warnings);
  os::Fd create_scratch();
  void mark_draining();
  // Lets the directories go. Returns what went wrong, if anything.
  std::string close();
  // Those that close has left.
  std::vector<std::string> take_warnings();

  // These throw Error.
  std::optional<core::Outcome> last_durable(std::uint32_t output);
  // The file of a durable step, checked against its checksum.
  Path checked_file(std::uint32_t output, std::int64_t step);

 private:
  struct Shelf {
    Shelf(FileSystem& files, config::Output placed, const std::string& run)
        : output(std::move(placed)), series(files, output, run) {}
    config::Output output;
    Series series;
  };

  const config::Output& output_at(std::uint32_t output) const;
  Path directory_of(std::uint32_t output, const core::Seat& seat, bool in_fallback) const;
  std::set<Path> probed_directories() const;
  std::set<Path> directories() const;
  std::string writer_name(const core::Seat& seat) const;
  std::string probe_name() const;
  void look_around();
  void lock_fallback(const Path& folder);
  void expect_rivals();
  Series& series_of(std::uint32_t output, const core::Seat& seat, bool in_fallback);
  std::string deposit_name(const Path& directory) const;

  const Backends& backends_;
  config::Config config_;
  std::string name_;
  std::string id_;
  std::optional<Seats> seats_;  // if it has peers
  std::atomic<std::uint64_t> progress_ = 0;
  std::vector<std::uint64_t> stripes_bytes_;
  std::mutex shelves_mutex_;
  std::map<std::tuple<core::Seat, std::uint32_t, bool>, std::unique_ptr<Shelf>> shelves_;
  bool is_resumed_ = false;
  std::shared_mutex closing_mutex_;  // close waits for the publishes of a seat that was left
  std::mutex locks_mutex_;
  std::vector<os::DirectoryLock> locks_;
  std::vector<os::Deposit> deposits_;  // of the first directories' locks
  std::set<Path> locked_fallbacks_;
  std::mutex checked_mutex_;
  // The last one of each output, its count of publishes then, and its file.
  std::map<std::uint32_t, std::pair<std::pair<std::int64_t, std::uint64_t>, Path>> checked_steps_;
  std::array<std::atomic<std::uint64_t>, proto::max_outputs> publish_counts_{};
};

}  // namespace offramp::output
