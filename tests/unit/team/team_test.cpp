#include <fmt/format.h>
#include <gmock/gmock.h>

#include "daemon/core/tree.hpp"
#include "tests/unit/team/cluster.hpp"

namespace offramp::core {
namespace {

using testing::DoubleNear;
using testing::IsEmpty;

constexpr std::int64_t step_count = 4;
constexpr double interval_s = 0.3;

// Every rank ends each step at about its time, signals both events, and closes.
void simulate(Cluster& cluster, std::uint32_t ranks, double close_s = 0) {
  for (std::uint32_t rank = 0; rank < ranks; ++rank) {
    for (std::int64_t step = 0; step < step_count; ++step) {
      const double time_s = (static_cast<double>(step) + cluster.random_s(0.9)) * interval_s;
      cluster.end_step(time_s, rank, step);
      cluster.signal(time_s, rank, step % 2 == 0 ? "any" : "all");
    }
    cluster.close(close_s + step_count * interval_s, rank);
  }
  cluster.run();
}

void expect_clean_end(const Cluster& cluster) {
  EXPECT_THAT(cluster.breaches, IsEmpty());
  for (const Cluster::Node& node : cluster.nodes) {
    if (node.is_dead) continue;
    ASSERT_TRUE(node.ended) << "a member hangs";
    EXPECT_EQ(node.core->arena().held_bytes(), 0U);
    EXPECT_FALSE(node.core->next_tick_s());
  }
}

void expect_all_durable(const Cluster& cluster, std::uint32_t ranks) {
  for (std::uint32_t rank = 0; rank < ranks; ++rank) {
    const Cluster::Node& node = cluster.nodes[rank];
    EXPECT_EQ(node.answer.value().status, Status::ok) << node.answer->text;
    EXPECT_EQ(node.ended.value().tally[static_cast<std::size_t>(StepState::durable)], step_count);
  }
  ASSERT_EQ(cluster.manifest.size(), step_count);
}

Layout layout_of(unsigned seed, std::uint32_t nodes, std::uint32_t stagers) {
  return {nodes, stagers, seed % 2 == 0, seed % 4 == 0};
}

TEST(Tree, EveryLivingMemberIsReachedWhoeverIsLost) {
  std::mt19937 random(1);
  Tree tree(150);
  std::vector<MemberId> living(tree.size());
  std::iota(living.begin(), living.end(), 0);
  std::shuffle(living.begin(), living.end(), random);
  for (; living.size() > 1; living.pop_back()) {
    EXPECT_EQ(tree.leader(), *std::min_element(living.begin(), living.end()));
    std::size_t edges = 0;
    for (const MemberId member : living) {
      for (const MemberId child : tree.children(member)) {
        EXPECT_EQ(tree.parent(child), member);
        ++edges;
      }
      MemberId at = living.front();
      for (int hops = 0; at != member && hops < 8; ++hops) at = tree.next_hop(at, member);
      EXPECT_EQ(at, member);
    }
    EXPECT_EQ(edges, living.size() - 1);
    tree.lose(living.back());
  }
}

TEST(Team, NoDaemonOfHundredsTalksToMoreThanItsNeighboursAndOnePlanServesAllSteps) {
  Cluster cluster({.nodes = 200, .stagers = 7}, 1);
  simulate(cluster, 200);
  expect_clean_end(cluster);
  expect_all_durable(cluster, 200);
  // A second may be begun before the first is ready.
  EXPECT_LE(cluster.nodes[0].plan_count, 2U);
  for (const Cluster::Node& node : cluster.nodes) EXPECT_LE(node.partners.size(), Tree::fanout + 1);
}

TEST(Team, StagersThatDieOrStopAtAnyMomentLoseNothing) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(layout_of(seed, 3, 2), seed);
    cluster.kill(cluster.random_s(1.5), 3);
    if (seed % 3 > 0) cluster.stop(cluster.random_s(4), 4, cluster.random_s(8));
    simulate(cluster, 3);
    expect_clean_end(cluster);
    expect_all_durable(cluster, 3);
  }
}

TEST(Team, WhoeverDiesWheneverTheSurvivorsAgreeAndTheirDataIsSaved) {
  constexpr std::uint32_t ranks = 12;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(layout_of(seed, ranks, seed % 3), seed);
    // Most often the leader and its successor, who has a subtree.
    const std::set<MemberId> victims{seed % 5 % 3, seed % 7 < 3 ? 1 : seed % ranks};
    for (const MemberId victim : victims)
      cluster.kill(cluster.random_s(seed % 2 ? 1.5 : 4), victim);
    simulate(cluster, ranks, 15);
    expect_clean_end(cluster);

    ASSERT_EQ(cluster.manifest.size(), step_count);
    const Cluster::Node* first = nullptr;
    for (MemberId rank = 0; rank < ranks; ++rank) {
      if (victims.contains(rank)) continue;
      const Cluster::Node& node = cluster.nodes[rank];
      Tally tally{};
      for (const auto& [step, outcome] : cluster.manifest) {
        ++tally[static_cast<std::size_t>(outcome.state)];
        EXPECT_THAT(" " + outcome.reason + " ",
                    testing::Not(testing::HasSubstr(fmt::format(" {} ", rank))));
      }
      EXPECT_EQ(tally[static_cast<std::size_t>(StepState::failed)], 0U);
      EXPECT_EQ(node.ended.value().tally, tally);
      if (first == nullptr) first = &node;
      EXPECT_EQ(node.fired, first->fired);
      EXPECT_EQ(std::count(node.fired.begin(), node.fired.end(), fmt::format("any {}", rank)), 2);
      EXPECT_EQ(std::count(node.fired.begin(), node.fired.end(), "all 0"), 2);
    }
  }
}

TEST(Team, AMemberThatStopsForAnyTimeNeverSpoilsAFileOrHangs) {
  constexpr std::uint32_t ranks = 10;
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Cluster cluster(layout_of(seed, ranks, seed % 2), seed);
    const MemberId sleeper = seed % 3 == 2 ? 9 : seed % 3;
    const double duration_s = cluster.random_s(3 * Cluster::timeout_s);
    cluster.stop(cluster.random_s(1.5), sleeper, duration_s);
    simulate(cluster, ranks);
    expect_clean_end(cluster);
    if (duration_s < Cluster::timeout_s / 2) expect_all_durable(cluster, ranks);
    ASSERT_EQ(cluster.manifest.size(), step_count);
    for (const auto& [step, outcome] : cluster.manifest) {
      EXPECT_THAT(outcome.reason, testing::AnyOf("", std::to_string(sleeper)));
    }
  }
}

// When each of four daemons writes step 2, after its ranks have ended it. Steps are 10 s apart.
std::vector<double> delays_s(Layout layout, std::optional<double> flush_s = std::nullopt) {
  layout.nodes = 4;
  layout.rows = [](std::uint32_t rank) { return rank == 1 ? 5 * 128 : 128; };
  Cluster cluster(layout, 1);
  for (std::uint32_t rank = 0; rank < 4; ++rank) {
    for (int step = 0; step < 3; ++step) cluster.end_step(10.0 * step, rank, step);
    cluster.close(40, rank);
  }
  if (flush_s) cluster.flush(*flush_s, 0);
  cluster.run();
  expect_clean_end(cluster);
  std::vector<double> delays;
  for (const Cluster::Node& node : cluster.nodes) {
    EXPECT_LT(node.wrote_at_s.at(0), 0.3);
    delays.push_back(node.wrote_at_s.at(2) - 20);
  }
  return delays;
}

auto are_about(const std::vector<double>& expected_s) {
  return testing::Pointwise(DoubleNear(0.3), expected_s);
}

TEST(Slots, EachDaemonHasTimeAsItsBytes) {
  constexpr double eighth_s = 9.0 / 8;
  EXPECT_THAT(delays_s({}), are_about({0, eighth_s, 6 * eighth_s, 7 * eighth_s}));
  EXPECT_THAT(delays_s({.compresses = true}), are_about({0, eighth_s, 6 * eighth_s, 7 * eighth_s}));
  EXPECT_THAT(delays_s({.daemons_per_slot = 2}), are_about({0, 0, 6 * eighth_s, 6 * eighth_s}));
  EXPECT_THAT(delays_s({.daemons_per_slot = 0}), are_about({0, 0, 0, 0}));
}

TEST(Slots, AFlushOrAFullArenaOnAnotherNodeEndsEveryDelay) {
  EXPECT_THAT(delays_s({}, 23), are_about({0, 9.0 / 8, 3, 3}));
  EXPECT_THAT(delays_s({.compresses = true}, 23), are_about({0, 9.0 / 8, 3, 3}));
  EXPECT_THAT(delays_s({.arena_bytes = 12 << 20}), are_about({0, 0, 0, 0}));
}

}  // namespace
}  // namespace offramp::core
