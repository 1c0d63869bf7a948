// The memory and files behind the core's segments, and each rank's control page. It does what the
// core decides, and leaves each with the keeper. The event loop's thread only.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "daemon/core/arena.hpp"
#include "daemon/os/custody.hpp"
#include "daemon/output/segments.hpp"
#include "proto/control_page.hpp"

namespace offramp::server {

class SegmentStore {
 public:
  explicit SegmentStore(os::Custody& custody) : custody_(custody) {}

  // Both return the memfd to pass to the rank, or throw Error.
  os::Fd add_client(core::ClientId client);
  os::Fd add_memory(const core::action::Grant& grant);
  // Returns a descriptor to pass to the rank, or throws Error.
  os::Fd add_scratch(const core::action::Grant& grant, os::Fd file);
  // One of the daemon's own, in two steps. Any thread may take the first.
  os::Deposit deposit(core::SegmentId segment, const os::Fd& file) const;
  void add_loan(core::SegmentId segment, std::shared_ptr<const output::SegmentBytes> bytes,
                os::Deposit deposit) {
    segments_[segment] = {std::move(bytes), 0, 0, std::move(deposit)};
  }

  // nullptr unless the client has joined.
  proto::Mailbox* mailbox(core::ClientId client) const;

  // Says in which step the rank was, by its own account.
  core::event::Gone remove_client(core::ClientId client);

  void retire(const core::action::Retire& retire);
  core::event::TakenBack take_back(const core::action::TakeBack& order);
  void free(core::SegmentId segment);
  // The keeper has what was freed until the journal says so too.
  void release_freed() { freed_.clear(); }

  output::OwnSegments segments_of(const core::Step& step,
                                  const std::vector<core::SegmentId>& more = {}) const;
  proto::ControlPage* control_page(core::ClientId client) const;

  // ---- From a dead worker. These throw Error ----

  void restore_client(core::ClientId client);
  // Returns those that it had taken back. ungranted gets those that it had yet to make.
  std::vector<core::SegmentId> restore(const std::vector<core::Arena::Listed>& all,
                                       std::vector<core::SegmentId>& ungranted);
  // For answers that are given again, until end_restoring.
  os::Fd take_restored_page(core::ClientId client) { return std::move(restored_pages_[client]); }
  os::Fd copy_restored(core::SegmentId segment) const;
  void end_restoring();

 private:
  struct Segment {
    std::shared_ptr<const output::SegmentBytes> bytes;
    core::ClientId owner;
    std::uint32_t slot;
    os::Deposit deposit;
  };
  struct Page {
    os::Mapping memory;
    os::Deposit deposit;
  };

  void add(const core::action::Grant& grant, output::SegmentBytes bytes, const os::Fd& file);
  // nullptr if the segment or its owner is gone.
  proto::Slot* slot_of(core::SegmentId segment) const;

  os::Custody& custody_;
  std::map<core::ClientId, Page> control_pages_;
  std::map<core::SegmentId, Segment> segments_;
  std::vector<os::Deposit> freed_;
  std::map<core::ClientId, os::Fd> restored_pages_;
  std::map<core::SegmentId, os::Fd> restored_;  // that there is no descriptor to spare for
};

}  // namespace offramp::server
