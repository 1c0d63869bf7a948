// One or two float64 for each element that a member holds of a field, kept from step to step.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "daemon/operators/analyser.hpp"
#include "daemon/operators/field.hpp"

namespace offramp::operators {

class Accumulators {
 public:
  struct Slot {
    core::Block block;    // with no place
    std::size_t nth = 0;  // of its rank
    std::span<std::int64_t> index;
    std::array<std::span<double>, 2> planes;
  };

  // A block with no place, and whether it has an index.
  using Layout = std::vector<std::pair<core::Block, bool>>;

  // Zeros, with a slot for each of the field's blocks, unless it is empty.
  Accumulators(Workbench& bench, const Field& field, std::size_t plane_count);
  // A copy of those that have this layout and these bytes.
  Accumulators(Memory& memory, const Layout& layout, std::size_t plane_count,
               std::span<const std::byte> bytes);

  Layout layout() const;
  const Room& room() const { return room_; }

  const std::vector<Slot>& slots() const { return slots_; }

  // Whether a slot is for each of the field's blocks, in order, and none is left.
  bool fits(Workbench& bench, const Field& field) const;

  // Both return false if they could not fill every element.
  bool copy_from(const Accumulators& other);
  // A variable for each plane.
  bool read_from(const Checkpoint& checkpoint, std::uint32_t output,
                 std::span<const std::string> names);

 private:
  void lay_out(Memory& memory, const Layout& layout);
  bool copy_rows(const Accumulators& other);
  bool copy_boxes(const Slot& slot, const Accumulators& other) const;

  Room room_;
  std::vector<Slot> slots_;
  std::size_t plane_count_;
};

}  // namespace offramp::operators
