#include "daemon/os/placement.hpp"

#include <gtest/gtest.h>

#include "daemon/os/error.hpp"

namespace offramp::os {
namespace {

// Core n has the CPUs 2n and 2n + 1.
constexpr const char* two_sockets = "package:2 core:4 pu:2";

TEST(Placement, TakesWholeCoresThatNoRankIsBoundToFromTheEnd) {
  const Topology topology(two_sockets);
  const Placement placement = topology.choose(2, "", {"0", "3", "14"});
  EXPECT_EQ(placement.cpus, "10-13");
  EXPECT_TRUE(placement.is_as_asked);
  EXPECT_FALSE(placement.is_low_priority);
  EXPECT_EQ(topology.choose(1, "", {"8-15", "8-15"}).cpus, "6-7");
}

TEST(Placement, FollowsTheSystemsNumbersWhereSiblingsLieApart) {
  const Topology topology("core:4 pu:2(indexes=0,4,1,5,2,6,3,7)");
  EXPECT_EQ(topology.choose(1, "", {"0", "7"}).cpus, "2,6");
}

TEST(Placement, LeavesACoreForEachUnboundRankAndSaysWhenTooFewAreLeft) {
  const Placement placement = Topology(two_sockets).choose(3, "", {6, "0-15"});
  EXPECT_EQ(placement.cpus, "12-15");
  EXPECT_FALSE(placement.is_as_asked);
  EXPECT_FALSE(placement.is_low_priority);
  EXPECT_EQ(placement.sentence, "pinned to CPU 12-15: only 2 of the 3 cores asked for are free");
}

TEST(Placement, WithNoFreeCoreRunsAnywhereAtLowPriority) {
  const Topology topology("core:2 pu:2");
  using Ranks = std::vector<std::string>;
  for (const Ranks& ranks : {Ranks{"0", "2"}, Ranks{"0-3", "0-3"}, Ranks{"1", "0-3"}}) {
    const Placement placement = topology.choose(1, "", ranks);
    EXPECT_EQ(placement.cpus, "0-3");
    EXPECT_TRUE(placement.is_low_priority);
  }
  EXPECT_TRUE(Topology("pu:1").choose(1, "", {"0"}).is_low_priority);
}

TEST(Placement, SynchronousOutputSharesAllCoresAtNormalPriority) {
  const Placement placement = Topology(two_sockets).choose(0, "", {"0-7", "8-15"});
  EXPECT_EQ(placement.cpus, "0-15");
  EXPECT_FALSE(placement.is_low_priority);
}

TEST(Placement, NamedCpusAreTakenAsAskedUnlessTheCpusetLacksThem) {
  const Topology topology(two_sockets);
  topology.check("0,14-15");
  EXPECT_EQ(topology.choose(1, "0,14-15", {"0"}).cpus, "0,14-15");
  try {
    topology.check("15-16");
    ADD_FAILURE() << "CPU 16 was accepted";
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), Status::config);
    EXPECT_TRUE(std::string(error.what())
                    .starts_with("cpus = \"15-16\" lies outside this job's cpuset, which is 0-15"));
  }
}

}  // namespace
}  // namespace offramp::os
