// The blocks of a running job, in this node's arena or on other nodes, for a step that
// core::merge has made.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "daemon/output/segments.hpp"
#include "daemon/reading/supply.hpp"

namespace offramp::reading {

// The way to other nodes. It outlasts a step, since registering its memory takes long.
struct Remote {
  std::shared_ptr<peers::Contacts> contacts;
  double timeout_s = 0;
  std::shared_ptr<peers::Landing> landing = {};
  std::shared_ptr<output::TaskControl> control = std::make_shared<output::TaskControl>(nullptr);
};

class BlockSupply final : public Supply {
 public:
  // own is this member's holding with its real places, or nullptr. Without tables, so may remote
  // be.
  BlockSupply(core::MemberId self, std::shared_ptr<const core::Step> own,
              output::OwnSegments segments, std::vector<core::Table> tables = {},
              std::shared_ptr<Remote> remote = {});

  void read(const core::Block& block, const core::Box& box, std::span<std::byte> to) override;
  void read_index(const core::Block& block, std::int64_t first,
                  std::span<std::int64_t> to) override;
  void confirm() override { segments_.confirm(); }
  core::Place locate(const core::Block& block) const override;
  Memory share(core::SegmentId segment) const override;

  const output::Segments& segments() const { return segments_; }

 private:
  core::Task task_;
  output::OwnSegments own_;
  std::shared_ptr<Remote> remote_;
  std::unique_ptr<output::Fetcher> fetcher_;
  output::Segments segments_;
};

}  // namespace offramp::reading
