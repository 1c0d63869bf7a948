// What tells live readers of a run: a file in each of its output directories, which only its user
// can read. Rank 0's daemon keeps it for as long as the run has the directory. One that a dead
// daemon has left leads nowhere, and the next run replaces it. Needs no C++ runtime.
#pragma once

#include <array>
#include <cstdint>

#include "proto/limits.hpp"
#include "proto/socket.hpp"

namespace offramp::proto {

inline constexpr const char* beacon_name = ".offramp-live";

// The first field never changes.
struct Beacon {
  std::uint64_t protocol = protocol_version;
  std::uint64_t run = 0;
  std::uint64_t host = 0;  // as host_identity
  Address address{};
  std::array<char, 256> job{};
};

}  // namespace offramp::proto
