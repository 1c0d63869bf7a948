// Keeps two runs from writing to one directory, on any node and through any daemon. The kernel
// drops the lock of a daemon that dies. Calls may block on storage.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "daemon/os/handles.hpp"

namespace offramp::os {

class DirectoryLock {
 public:
  static constexpr const char* file_name = ".offramp.lock";

  // Who has the directory, if anyone does, or may where there are no locks. Changes nothing.
  static std::optional<std::string> holder_of(const std::filesystem::path& directory);

  // holder names the run to those who are refused. Throws Error if a live run has the directory.
  // If the last steps of a run whose ranks are gone are still being written there, as when a job
  // is started again at once, it waits up to timeout_s for that.
  DirectoryLock(const std::filesystem::path& directory, const std::string& holder,
                double timeout_s);
  // Takes over a dead worker's.
  DirectoryLock(const std::filesystem::path& directory, Fd file)
      : path_(directory / file_name), file_(std::move(file)) {}
  DirectoryLock(DirectoryLock&&) = default;
  DirectoryLock& operator=(DirectoryLock&&) = delete;
  ~DirectoryLock();

  // Whether no run writes there. False if that cannot be learnt.
  static bool is_free(const std::filesystem::path& directory);

  // The lock lasts for as long as any copy of this is open.
  const Fd& file() const { return file_; }
  // False of one that a dead worker had let go.
  bool is_held() const;

  // False on a file system that has no locks.
  bool is_effective() const { return is_effective_; }

  // From now on other runs wait, rather than being refused.
  void mark_draining() const;

 private:
  std::filesystem::path path_;
  Fd file_;
  bool is_effective_ = true;
};

}  // namespace offramp::os
