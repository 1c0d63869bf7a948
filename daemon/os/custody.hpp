// The worker's way to leave descriptors with the keeper, each under a name, so that the next worker
// finds them if this one dies. Any thread. Nothing here fails: without a keeper it does nothing.
//
// A packet to the keeper is a name. With a descriptor it deposits that, and without one it
// releases.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "daemon/os/handles.hpp"

namespace offramp::os {

// The keeper closes its copy when the last of these goes.
using Deposit = std::shared_ptr<void>;

class Custody {
 public:
  static constexpr std::size_t max_name_bytes = 8192;

  // is_complete is the keeper's to read, and is cleared if it could not be told something.
  Custody(Fd keeper, std::map<std::string, Fd> inherited, std::atomic<bool>& is_complete)
      : keeper_(std::move(keeper)), inherited_(std::move(inherited)), is_complete_(is_complete) {}

  // Hangs up when the keeper dies.
  int fd() const { return keeper_.get(); }

  // When it returns, the next worker would have it.
  Deposit deposit(const std::string& name, const Fd& file);

  struct Reclaimed {
    Fd file;  // none if the dead worker had left none
    Deposit deposit;
  };
  Reclaimed reclaim(const std::string& name);
  // The others that it had left, by the rest of their names. They are released.
  std::map<std::string, Fd> reclaim_rest(std::string_view prefix = "");

 private:
  Deposit receipt(const std::string& name);
  void tell(const std::string& name, int fd);

  Fd keeper_;
  std::mutex mutex_;
  std::map<std::string, Fd> inherited_;
  std::atomic<bool>& is_complete_;
};

}  // namespace offramp::os
