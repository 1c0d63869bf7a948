// What the next worker needs if this one dies: a snapshot of the core, the events since, and the
// server's own notes on clients and runs. The event loop's thread only.
//
// An event is recorded before the core sees it, together with the notes that have changed. So
// nothing is done that the journal does not account for, and only the last event's actions can be
// undone. A client's message leaves its socket only when that has been recorded too.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>

#include "daemon/config/config.hpp"
#include "daemon/core/core.hpp"
#include "daemon/keeper/tape.hpp"
#include "daemon/peers/papers.hpp"

namespace offramp::server {

using CoreAnswer = std::variant<core::action::Answer, core::action::Grant, core::action::LookAgain,
                                core::action::NoRoom, core::action::Skip, core::action::Deliver>;

// Whose turn it is to answer a client's last question.
enum class Turn : std::uint8_t { nobody, core, join, job };

struct ClientNote {
  pid_t pid = 0;
  bool is_greeted = false;
  bool is_opening = false;
  std::optional<core::RunId> run = {};     // that it has opened or joined
  std::optional<std::uint32_t> rank = {};  // once it has joined
  std::optional<core::RunId> reads = {};   // 0 for files
  std::uint32_t serial = 0;                // of its last message
  std::uint64_t packet_count = 0;          // that it has sent on its socket
  std::uint32_t question = 0;
  Turn turn = Turn::nobody;
  std::optional<CoreAnswer> answer = {};  // until its next message shows that it has had it
  std::optional<std::uint32_t> drain_question = {};
};

struct RunNote {
  peers::Ticket ticket;
  peers::Setup setup;  // with the members' latest addresses
  core::MemberId self = 0;
  bool has_peers = false;
  bool has_report = false;
  bool has_led = false;
  bool is_closing = false;
  std::optional<core::action::RunEnded> ended = {};
};

struct DaemonNote {
  // The first run settles these.
  std::optional<config::Daemon> settings;
  core::Resources resources;

  core::ClientId last_client = 0;
  bool was_greeted = false;  // a rival daemon only knocks
  bool has_sign = false;
  std::uint32_t stop_level = 0;  // 1: it takes no new run; 2: nor keeps its ranks
  // Of the runs that have ended: those that have no report, and the others.
  std::array<std::uint64_t, 2> run_counts{};
  std::array<core::Tally, 2> tallies{};
  std::string first_loss;
};

// Empty if nothing was lost.
std::string describe_loss(const RunNote& run);

class Journal {
 public:
  explicit Journal(keeper::Tape& tape) : tape_(tape) {}

  // Fills this and the core from the tape. Returns the last event's actions. Throws.
  core::Actions replay(std::optional<core::Core>& core);

  const DaemonNote& daemon() const { return daemon_; }
  const std::map<core::ClientId, ClientNote>& clients() const { return clients_; }
  const std::map<core::RunId, RunNote>& runs() const { return runs_; }

  // What is changed at once through these goes with the next record or commit. A note is made if
  // there is none, and stays at its address.
  DaemonNote& change_daemon();
  ClientNote& change_client(core::ClientId id);
  RunNote& change_run(core::RunId id);
  void remove_client(core::ClientId id);
  void remove_run(core::RunId id);

  void record(const core::Event& event, double now_s);
  // Brings the notes up to date with one of that event's actions.
  void heed(const core::Action& action);
  void commit();
  // Between events. Starts the tape anew from a snapshot, if it has grown enough.
  void shorten(const std::optional<core::Core>& core, double now_s);

 private:
  enum class Entry : std::uint8_t { daemon, client, run, event, snapshot };

  void gather_changes();
  void count(const core::action::RunEnded& ended);

  keeper::Tape& tape_;
  DaemonNote daemon_;
  std::map<core::ClientId, ClientNote> clients_;
  std::map<core::RunId, RunNote> runs_;
  bool has_daemon_changed_ = false;
  std::set<core::ClientId> changed_clients_;
  std::set<core::RunId> changed_runs_;
  std::string bytes_;  // on their way to the tape
  std::uint64_t limit_bytes_ = 0;
  double retry_s_ = 0;
};

}  // namespace offramp::server
