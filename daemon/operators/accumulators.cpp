#include "daemon/operators/accumulators.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace offramp::operators {
namespace {

using Slot = Accumulators::Slot;

// The most that is read at once for rows that lie anywhere in an array.
constexpr std::int64_t max_read_values = 1 << 20;

// Its elements are known only as a rank's n-th.
bool is_local(const core::Block& block) {
  return is_joined(block) || is_per_rank(block);
}

std::int64_t row_length(const Slot& slot) {
  return std::ssize(slot.planes[0]) / slot.block.box.count[0];
}

std::int64_t place_in(const core::Box& box, const core::Dims& at) {
  std::int64_t place = 0;
  for (std::size_t d = 0; d < at.size(); ++d) place = place * box.count[d] + at[d] - box.start[d];
  return place;
}

void read_rows(const Checkpoint& checkpoint, std::uint32_t output, const std::string& name,
               const Slot& slot, std::span<double> to) {
  std::vector<std::size_t> order(slot.index.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t i) { return slot.index[i]; });
  const std::int64_t length = row_length(slot);
  std::vector<double> buffer;
  for (auto next = order.begin(); next != order.end();) {
    core::Box box = core::whole(slot.block.shape);
    box.start[0] = slot.index[*next];
    box.count[0] = std::clamp<std::int64_t>(max_read_values / length, 1,
                                            slot.index[order.back()] + 1 - box.start[0]);
    buffer.resize(box.count[0] * length);
    checkpoint.read(output, name, box, std::as_writable_bytes(std::span(buffer)));
    for (; next != order.end() && slot.index[*next] < box.start[0] + box.count[0]; ++next) {
      std::copy_n(&buffer[(slot.index[*next] - box.start[0]) * length], length,
                  &to[*next * length]);
    }
  }
}

// Where each rank's rows start, and last their end.
core::Dims first_rows(const Checkpoint& checkpoint, std::uint32_t output, const std::string& name) {
  const std::string path = "_offramp/counts/" + name;
  const core::Dims shape = checkpoint.shape_of(output, path);
  std::vector<double> counts(core::volume(shape));
  checkpoint.read(output, path, core::whole(shape), std::as_writable_bytes(std::span(counts)));
  core::Dims firsts{0};
  for (const double count : counts) {
    if (!(count >= 0 && static_cast<double>(firsts.back()) + count < 0x1p62)) return {};
    firsts.push_back(firsts.back() + static_cast<std::int64_t>(count));
  }
  return firsts;
}

bool read_plane(const Checkpoint& checkpoint, std::uint32_t output, const std::string& name,
                const std::vector<Slot>& slots, std::size_t plane) {
  const core::Block& model = slots.front().block;
  core::Dims shape = is_per_rank(model) ? core::Dims() : checkpoint.shape_of(output, name);
  const core::Dims firsts = is_joined(model) ? first_rows(checkpoint, output, name) : core::Dims();
  if (is_joined(model) && !shape.empty()) shape[0] = joined_extent;
  if (!is_per_rank(model) && shape != model.shape) return false;
  std::int64_t row = 0;
  for (auto slot = slots.begin(); slot != slots.end(); ++slot) {
    const core::Block& block = slot->block;
    core::Box box = block.box;
    std::string path = name;
    if (is_per_rank(block)) {
      path += fmt::format("/rank_{}", block.rank);
      if (slot->nth > 0) path += fmt::format("_{}", slot->nth);
      box = core::whole(box.count);
      if (checkpoint.shape_of(output, path) != box.count) return false;
    } else if (is_joined(block)) {
      if (block.rank + 1 >= firsts.size()) return false;
      box.start[0] = slot->nth == 0 ? firsts[block.rank] : row;
      row = box.start[0] + box.count[0];
      const bool is_last = slot + 1 == slots.end() || slot[1].nth == 0;
      if (is_last ? row != firsts[block.rank + 1] : row > firsts[block.rank + 1]) return false;
    }
    if (slot->index.empty()) {
      checkpoint.read(output, path, box, std::as_writable_bytes(slot->planes[plane]));
    } else {
      read_rows(checkpoint, output, path, *slot, slot->planes[plane]);
    }
  }
  return true;
}

}  // namespace

Accumulators::Accumulators(Workbench& bench, const Field& field, std::size_t plane_count)
    : plane_count_(plane_count) {
  if (field.first().size_bytes == 0) return;
  Layout layout;
  for (const core::Block& block : field.blocks())
    layout.emplace_back(reshaped(block, block.variable, block.shape, block.box),
                        block.index.has_value());
  lay_out(bench.memory(), layout);
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    if (layout[i].second)
      std::ranges::copy(bench.index(field.blocks()[i]), slots_[i].index.begin());
  }
}

Accumulators::Accumulators(Memory& memory, const Layout& layout, std::size_t plane_count,
                           std::span<const std::byte> bytes)
    : plane_count_(plane_count) {
  if (layout.empty()) return;
  lay_out(memory, layout);
  std::ranges::copy(bytes.first(room_.bytes.size()), room_.bytes.begin());
}

void Accumulators::lay_out(Memory& memory, const Layout& layout) {
  std::uint64_t words = 0;
  for (const auto& [block, is_indexed] : layout)
    words += plane_count_ * core::volume(block.box.count) + (is_indexed ? block.box.count[0] : 0);
  room_ = memory.allocate(words * sizeof(double));
  std::byte* next = room_.bytes.data();
  const auto take = [&]<class Word>(std::span<Word>& span, std::int64_t count) {
    span = {reinterpret_cast<Word*>(next), static_cast<std::size_t>(count)};
    next += span.size_bytes();
  };
  for (const auto& [block, is_indexed] : layout) {
    Slot slot{block};
    if (!slots_.empty() && slots_.back().block.rank == block.rank) slot.nth = slots_.back().nth + 1;
    for (std::size_t p = 0; p < plane_count_; ++p)
      take(slot.planes[p], core::volume(block.box.count));
    if (is_indexed) take(slot.index, block.box.count[0]);
    slots_.push_back(std::move(slot));
  }
}

Accumulators::Layout Accumulators::layout() const {
  Layout layout;
  for (const Slot& slot : slots_) layout.emplace_back(slot.block, !slot.index.empty());
  return layout;
}

bool Accumulators::fits(Workbench& bench, const Field& field) const {
  if (field.first().size_bytes == 0) return slots_.empty();
  return std::ranges::equal(
      slots_, field.blocks(), [&](const Slot& slot, const core::Block& block) {
        return slot.block.rank == block.rank && slot.block.box == block.box &&
               slot.block.shape == block.shape && is_per_rank(slot.block) == is_per_rank(block) &&
               (block.index ? std::ranges::equal(slot.index, bench.index(block))
                            : slot.index.empty());
      });
}

bool Accumulators::copy_rows(const Accumulators& other) {
  std::unordered_map<std::int64_t, std::pair<const Slot*, std::int64_t>> homes;
  for (const Slot& old : other.slots_) {
    for (std::int64_t i = 0; i < std::ssize(old.index); ++i) homes[old.index[i]] = {&old, i};
  }
  for (const Slot& slot : slots_) {
    if (slot.index.empty()) return false;
    const std::int64_t length = row_length(slot);
    for (std::int64_t i = 0; i < std::ssize(slot.index); ++i) {
      const auto home = homes.find(slot.index[i]);
      if (home == homes.end()) return false;
      const auto [old, row] = home->second;
      for (std::size_t p = 0; p < plane_count_; ++p) {
        std::copy_n(&old->planes[p][row * length], length, &slot.planes[p][i * length]);
      }
    }
  }
  return true;
}

bool Accumulators::copy_boxes(const Slot& slot, const Accumulators& other) const {
  std::vector<bool> is_filled(slot.planes[0].size());
  for (const Slot& old : other.slots_) {
    if (!old.index.empty() || old.block.rank != slot.block.rank ||
        old.block.box != slot.block.box || (is_local(slot.block) && old.nth != slot.nth)) {
      continue;
    }
    for (std::size_t p = 0; p < plane_count_; ++p)
      std::ranges::copy(old.planes[p], slot.planes[p].begin());
    return true;
  }
  for (const Slot& old : other.slots_) {
    if (is_local(slot.block) || !old.index.empty()) return false;
    auto lines = core::intersect(slot.block.box, old.block.box);
    if (!lines) continue;
    const std::int64_t length = lines->count.empty() ? 1 : std::exchange(lines->count.back(), 1);
    core::Dims at = lines->start;
    do {
      const std::int64_t to = place_in(slot.block.box, at);
      for (std::size_t p = 0; p < plane_count_; ++p) {
        std::copy_n(&old.planes[p][place_in(old.block.box, at)], length, &slot.planes[p][to]);
      }
      std::fill_n(is_filled.begin() + to, length, true);
    } while (core::advance(at, *lines));
  }
  return std::find(is_filled.begin(), is_filled.end(), false) == is_filled.end();
}

bool Accumulators::copy_from(const Accumulators& other) {
  if (slots_.empty()) return true;
  if (other.slots_.empty()) return false;
  const core::Block& model = slots_.front().block;
  const core::Block& old = other.slots_.front().block;
  if (is_per_rank(model) != is_per_rank(old) || (!is_per_rank(model) && model.shape != old.shape)) {
    return false;
  }
  if (std::ranges::any_of(slots_, [](const Slot& slot) { return !slot.index.empty(); })) {
    return copy_rows(other);
  }
  return std::ranges::all_of(slots_, [&](const Slot& slot) { return copy_boxes(slot, other); });
}

bool Accumulators::read_from(const Checkpoint& checkpoint, std::uint32_t output,
                             std::span<const std::string> names) {
  for (std::size_t p = 0; p < plane_count_ && !slots_.empty(); ++p) {
    if (!read_plane(checkpoint, output, names[p], slots_, p)) return false;
  }
  return true;
}

}  // namespace offramp::operators
