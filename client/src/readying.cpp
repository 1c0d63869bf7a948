#include "client/src/readying.hpp"

namespace offramp::client {
namespace {

// Returns the segment's size, or 0. A failure here comes again, and is reported, at a write.
std::uint64_t take_spare(Run& run, std::uint64_t need_bytes, std::uint64_t wish_bytes) {
  Grant grant;
  run.space.ask(run.channel, {.need_bytes = need_bytes, .wish_bytes = wish_bytes}, grant);
  if (grant.segment == nullptr) return 0;
  const std::uint64_t capacity_bytes = grant.segment->capacity_bytes;
  run.space.leave(*grant.segment, 0);
  return capacity_bytes;
}

// New pages cost several times the copy, which a step would pay whenever storage falls behind.
void ready_backlog(Run& run, std::uint64_t need_bytes) {
  constexpr std::uint64_t mib = std::uint64_t{1} << 20;
  auto& backlog = run.backlog;
  // Several blocks share a segment, since each costs the daemon a descriptor.
  const std::uint64_t least_bytes = std::clamp(run.declared_bytes, mib, 8 * mib);
  const std::uint64_t piece_bytes = (least_bytes + need_bytes - 1) / need_bytes * need_bytes;
  backlog.owed_bytes += backlog.steps * need_bytes;
  while (backlog.owed_bytes >= piece_bytes &&
         run.space.memory_bytes() + piece_bytes <= backlog.max_bytes &&
         take_spare(run, piece_bytes, piece_bytes) > 0) {
    backlog.owed_bytes -= piece_bytes;
  }
}

}  // namespace

void ready(Variable& variable) {
  Run& run = *variable.run;
  const std::uint64_t need_bytes = footprint(variable.geometry.memory_bytes);
  if (run.in_step || variable.is_constant() || variable.outputs == 0 ||
      need_bytes <= variable.readied_bytes) {
    return;
  }
  run.declared_bytes += need_bytes - std::exchange(variable.readied_bytes, need_bytes);
  if (run.step >= 0 && run.space.memory_bytes() >= run.declared_bytes) return;

  // Packs the blocks as writing them will.
  std::uint64_t& room_bytes = run.readied_room_bytes[size_class(need_bytes)];
  if (need_bytes > room_bytes) {
    room_bytes = take_spare(run, need_bytes, wish_for(need_bytes, run.declared_bytes));
    if (room_bytes == 0) return;
  }
  room_bytes -= need_bytes;
  if (run.step < 0) ready_backlog(run, need_bytes);
}

}  // namespace offramp::client
