// Merges the members' summaries on their way up the tree, and brings the sum down again.
//
// A subtree has passed a position once it has sent a contribution for that or a later one, or has
// shared that step. So a member that lacks a step, or leaves out a round, holds nobody up.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "daemon/core/team.hpp"

namespace offramp::core {

class Exchanges {
 public:
  Exchanges(RunId run, const RunPolicy& policy, Team& team, Actions& actions)
      : run_(run), policy_(policy), team_(team), actions_(actions) {}

  void contribute(Contribution own);
  void on(MemberId origin, const message::Summed& summed);
  void restart();
  // The frontiers are those of sharing. Whether it sent anything.
  bool advance(std::int64_t own_frontier, const std::map<MemberId, std::int64_t>& frontiers);

 private:
  void add(MemberId from, const Contribution& contribution);

  RunId run_;
  const RunPolicy& policy_;
  Team& team_;
  Actions& actions_;
  std::optional<Position> awaited_;
  // The sum of the older may not have reached every member, so both are given again after a loss.
  std::deque<Contribution> latest_;
  std::map<Position, Contribution> sums_;
  std::map<MemberId, Position> reached_;  // by this member and its children
};

}  // namespace offramp::core
