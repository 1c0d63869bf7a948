// What this node lets its peers read: the segments that a run's steps lie in, and a table of each
// step's blocks. A segment is registered with the network once, and stays so until it is freed.
// The event loop's thread only.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/output/segments.hpp"

namespace offramp::server {

class Exposures {
 public:
  using Channel = std::optional<std::uint32_t>;  // of an edition

  // Throws Error.
  core::Table expose(core::RunId run, Channel channel, const core::Step& step,
                     const output::OwnSegments& segments, peers::Transport& transport);
  // As core::action::Withdraw.
  void withdraw(core::RunId run, Channel channel, std::optional<std::int64_t> step);
  void forget(core::SegmentId segment) { segments_.erase(segment); }

 private:
  struct Exposed {
    core::RunId run = 0;
    std::shared_ptr<const void> memory;
    std::unique_ptr<peers::Exposure> exposure;
  };

  std::map<core::SegmentId, Exposed> segments_;
  // The table, and the scratch files, which grow and so are mapped for one step only.
  std::map<std::tuple<core::RunId, Channel, std::int64_t>, std::vector<Exposed>> steps_;
};

}  // namespace offramp::server
