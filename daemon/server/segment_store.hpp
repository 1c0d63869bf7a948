// The memory and files behind the core's segments, and each rank's control page. It does what the
// core decides. The event loop's thread only.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/core/events.hpp"
#include "daemon/output/segments.hpp"
#include "proto/control_page.hpp"

namespace offramp::server {

class SegmentStore {
 public:
  // Both return the memfd to pass to the rank, or throw Error.
  os::Fd add_client(core::ClientId client);
  os::Fd add_memory(const core::action::Grant& grant);
  // Returns a descriptor to pass to the rank, or throws Error.
  os::Fd add_scratch(const core::action::Grant& grant, os::Fd file);
  // One of the daemon's own.
  void add_loan(core::SegmentId segment, std::shared_ptr<const output::SegmentBytes> bytes) {
    segments_[segment] = {std::move(bytes), 0, 0};
  }

  // nullptr unless the client has joined.
  proto::Mailbox* mailbox(core::ClientId client) const;

  // Says in which step the rank was, by its own account.
  core::event::Gone remove_client(core::ClientId client);

  void retire(const core::action::Retire& retire);
  core::event::TakenBack take_back(const core::action::TakeBack& order);
  void free(core::SegmentId segment);

  output::OwnSegments segments_of(const core::Step& step) const;
  proto::ControlPage* control_page(core::ClientId client) const;

 private:
  struct Segment {
    std::shared_ptr<const output::SegmentBytes> bytes;
    core::ClientId owner;
    std::uint32_t slot;
  };

  void add(const core::action::Grant& grant, output::SegmentBytes bytes);
  // nullptr if the segment or its owner is gone.
  proto::Slot* slot_of(core::SegmentId segment) const;

  std::map<core::ClientId, os::Mapping> control_pages_;
  std::map<core::SegmentId, Segment> segments_;
};

}  // namespace offramp::server
