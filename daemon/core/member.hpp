// This daemon's part in one run. It shares the steps that its own ranks have ended, passes on its
// subtree's, takes the tasks that the leader gives it, and leads when that falls to it. On one
// node it does all the same, with itself.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/crew.hpp"
#include "daemon/core/leader.hpp"
#include "daemon/core/run.hpp"
#include "daemon/core/signals.hpp"
#include "daemon/core/slot_clock.hpp"

namespace offramp::core {

class Member {
 public:
  Member(RunId id, RunPolicy policy, Arena& arena, Crew& crew, Actions& actions, double now_s);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;

  Run& run() { return run_; }
  const Run& run() const { return run_; }
  Team& team() { return team_; }
  const Team& team() const { return team_; }
  Signals& signals() { return signals_; }

  void exposed(const event::Exposed& exposed);
  void planned(const event::Planned& planned);
  void spooled(const Task& task, const event::Spooled& spooled);
  void worked(const Task& task, event::Worked& worked, double now_s);
  void published(const event::Published& published);
  void outputs_closed(const std::string& fault);
  // What has been shared so far is not to wait for any slot.
  void press(bool holds_solver);

  struct News {
    bool has_settled = false;
    std::vector<Loss> losses;
    std::optional<std::string> end;  // the run is over here; not empty if closing it failed
  };
  // Does all that follows from what it was told. share is as for Leader::advance.
  News advance(double share, double now_s);

  // What the oldest unsettled step waits for.
  std::string describe_wait() const;
  // For a step that is complete here.
  std::string describe_other_nodes(std::int64_t step) const;

 private:
  // What holds for one epoch.
  struct Round {
    std::int64_t shared_through = -1;
    bool is_exposing = false;
    std::map<std::uint32_t, std::shared_ptr<const Step>> holdings;  // the last of each output
    std::vector<Share> shares;                                      // to go up
    std::map<MemberId, std::int64_t> frontiers;                     // of the children
    std::optional<std::int64_t> told_frontier;
    std::map<std::pair<std::uint32_t, std::uint32_t>, std::shared_ptr<const Part>> parts;
    message::Pressed pressed;
    std::int64_t hurried_through = -1;
  };

  void restart();
  void lead();
  void share_steps();
  Share make_share(std::uint32_t output, const Run::Complete& complete);
  bool gather();
  bool close();
  void employ(Task task, double slot);

  void on(MemberId origin, const message::Gathered& gathered);
  void on(MemberId origin, const message::Agreed& agreed);
  void on(MemberId origin, const message::Settled& settled);
  void on(MemberId origin, const message::Hurry& hurry);
  void on(MemberId origin, const message::End& end);
  void on(MemberId origin, const message::Assign& assign);
  void on(MemberId origin, const message::Carry& carry);
  void on(MemberId origin, const message::Reserved& reserved);
  // The rest are the leader's, the signals' or the team's.
  template <typename Other>
  void on(MemberId origin, const Other& other);

  RunId id_;
  std::shared_ptr<const RunPolicy> policy_;
  Arena& arena_;
  Crew& crew_;
  Actions& actions_;
  Run run_;
  Team team_;
  Signals signals_;
  std::optional<Leader> leader_;
  Seat seat_;
  Round round_;
  std::map<std::int64_t, Table> tables_;
  std::map<std::int64_t, std::string> unexposed_;  // and why
  std::vector<SlotClock> clocks_;                  // of each output
  bool is_formed_ = false;
  bool is_closing_ = false;
  std::optional<std::string> closing_fault_;
  double now_s_ = 0;
  News news_;
};

}  // namespace offramp::core
