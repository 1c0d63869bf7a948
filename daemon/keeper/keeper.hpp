// offrampd is two processes. The keeper is the one that was started, and does next to nothing, so
// that it has no reason to die: it holds the journal and a copy of each descriptor that matters,
// and forks the worker, which does everything else. If a signal ends the worker, the keeper forks
// another. If the worker leaves, so does the keeper, with its status.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <csignal>
#include <map>
#include <optional>
#include <string>

#include "daemon/keeper/tape.hpp"
#include "daemon/os/custody.hpp"

namespace offramp::keeper {

// Tells the worker that the keeper has been told to stop.
inline const int nudge_signal = SIGRTMIN;

class Keeper {
 public:
  // Before there are threads, and with SIGTERM and SIGINT blocked. Returns only in a worker, with
  // nudge_signal blocked too. Throws Error if there can be none.
  Keeper();
  Keeper(const Keeper&) = delete;
  Keeper& operator=(const Keeper&) = delete;

  // ---- For the worker ----

  pid_t pid() const { return pid_; }
  // How many workers have died.
  std::uint32_t death_count() const { return death_count_; }
  Tape& tape() { return tape_; }
  os::Custody& custody() { return *custody_; }

  // A worker that has got somewhere is not one that keeps dying.
  void note_progress() { board_->has_progressed = true; }
  void note_stop_signal() { ++board_->workers_signals; }
  // One that both processes are sent, as by a terminal or a service manager, counts once.
  std::uint32_t stop_signal_count() const {
    return std::max(board_->keepers_signals.load(), board_->workers_signals.load());
  }
  // Gives the keeper the CPUs of the calling thread.
  void follow_caller() const;

 private:
  struct Board {
    std::atomic<std::uint32_t> keepers_signals = 0;
    std::atomic<std::uint32_t> workers_signals = 0;
    std::atomic<bool> has_progressed = false;
    std::atomic<bool> is_complete = true;  // as Custody has it
  };

  // Holds what the worker deposits, until it has ended. Returns its wait status.
  int serve(pid_t worker, const os::Fd& signals, os::Fd channel);
  // False at the end.
  bool take_deposits(const os::Fd& channel);
  // nullptr if another worker can take over.
  const char* obstacle(int vain_count) const;

  pid_t pid_;
  Tape tape_;
  os::Mapping page_;
  Board* board_;
  std::map<std::string, os::Fd> held_;  // with none if there was no room for it
  std::uint32_t death_count_ = 0;
  std::optional<os::Custody> custody_;
};

}  // namespace offramp::keeper
