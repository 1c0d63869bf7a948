// All that is given of a simulated run. Times are in virtual seconds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/region.hpp"

namespace offramp::sim {

struct Fault {
  enum class Kind : std::uint8_t {
    kill_node,    // its daemon, with its ranks
    stop_daemon,  // for a while
    kill_rank,
    partition,  // the members up to `who` cannot reach the others for a while
    stall_disk,
    fail_disk,    // on one member, for a while
    kill_worker,  // at one of its next actions. Another takes over after a while
  };

  Kind kind = Kind::kill_node;
  std::uint32_t who = 0;
  double at_s = 0;
  double duration_s = 0;
};

struct Scenario {
  static constexpr double peer_timeout_s = 2;

  std::uint64_t seed = 0;  // of the delays
  std::uint32_t nodes = 1;
  std::uint32_t ranks_per_node = 1;
  std::uint32_t stagers = 0;
  std::int64_t steps = 4;
  double interval_s = 0.3;
  double jitter = 0.9;                    // of the interval
  std::vector<std::int64_t> rows = {64};  // of 8 KiB, by rank; the list repeats
  std::uint64_t arena_bytes = std::uint64_t{1} << 30;

  bool skips = false;
  bool compresses = false;
  bool compresses_on_node = false;
  std::uint32_t daemons_per_slot = 1;
  bool analyses = false;
  std::uint32_t filters = 0;  // the second is on the stagers
  bool sheds = false;

  struct Reader {
    std::optional<core::MemberId> gateway;  // or else a guest
    bool blocks = false;
    double at_s = 0;
    double think_s = 0;
    std::int64_t leaves_after = INT64_MAX;  // so many steps
  };
  std::vector<Reader> readers = {};
  bool waits_for_reader = false;

  struct Change {
    core::MemberId member = 0;
    double at_s = 0;
  };
  std::vector<Change> changes = {};
  std::vector<Fault> faults = {};

  std::optional<double> flush_s =
      {};                    // when rank 0 flushes, in the step's pause that has this time
  double close_after_s = 0;  // from a rank's last step
  double lag_s = 0;          // that rank 0 takes longer for each step

  std::uint32_t member_count() const { return nodes + stagers; }
  std::uint32_t rank_count() const { return nodes * ranks_per_node; }
};

Scenario random_scenario(std::uint64_t seed);
std::string describe(const Scenario& scenario);

}  // namespace offramp::sim
