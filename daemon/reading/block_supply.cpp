#include "daemon/reading/block_supply.hpp"

#include <fcntl.h>

#include "daemon/reading/boxes.hpp"

namespace offramp::reading {

BlockSupply::BlockSupply(core::MemberId self, std::shared_ptr<const core::Step> own,
                         output::OwnSegments segments, std::vector<core::Table> tables,
                         std::shared_ptr<Remote> remote)
    : task_{.tables = std::move(tables), .own = std::move(own)},
      own_(std::move(segments)),
      remote_(std::move(remote)),
      fetcher_(remote_ == nullptr
                   ? nullptr
                   : std::make_unique<output::Fetcher>(*remote_->contacts, remote_->landing,
                                                       *remote_->control, remote_->timeout_s)),
      segments_(self, task_, own_, fetcher_.get()) {}

void BlockSupply::read(const core::Block& block, const core::Box& box, std::span<std::byte> to) {
  core::Box in_memory = box;
  for (std::size_t d = 0; d < block.memory_start.size(); ++d)
    in_memory.start[d] += block.memory_start[d];
  for_each_run(
      block.memory_shape.empty() ? block.box.count : block.memory_shape, in_memory,
      size_of(block.variable->type), [&](std::uint64_t offset, std::uint64_t size_bytes) {
        segments_.read({block.place.segment, block.place.offset + offset}, to.first(size_bytes));
        to = to.subspan(size_bytes);
      });
}

void BlockSupply::read_index(const core::Block& block, std::int64_t first,
                             std::span<std::int64_t> to) {
  const core::Place index = block.index.value();
  segments_.read({index.segment, index.offset + first * sizeof first}, std::as_writable_bytes(to));
}

core::Place BlockSupply::locate(const core::Block& block) const {
  if (segments_.is_remote(block.place)) return {};
  const core::Place place = segments_.own_place(block.place);
  const auto found = own_.find(place.segment);
  return found != own_.end() && found->second->memfd ? place : core::Place{};
}

// Opened anew, as no mapping of such a descriptor can be made writable.
Supply::Memory BlockSupply::share(core::SegmentId segment) const {
  const auto found = own_.find(segment);
  if (found == own_.end() || !found->second->memfd) return Supply::share(segment);
  const std::string path = "/proc/self/fd/" + std::to_string(found->second->memfd.get());
  os::Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) throw os_error("lend a reader the arena", errno, Status::memory);
  return {std::move(file), found->second->memory.bytes().size()};
}

}  // namespace offramp::reading
