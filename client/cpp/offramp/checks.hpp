// The checks that offramp.h cannot make, since it sees only pointers: that a list has an entry for
// each dimension, and that an array has the block's type and size. Not for programs to use.
#pragma once

#include <offramp.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "arguments.hpp"
#include "error.hpp"

namespace offramp {
inline namespace cpp1 {
namespace detail {

using Dimensions = std::span<const std::int64_t>;

inline const char* name_of(offramp_type type) {
  constexpr std::array names{"int8",      "int16",      "int32",  "int64",   "uint8",
                             "uint16",    "uint32",     "uint64", "float32", "float64",
                             "complex64", "complex128", "text"};
  const auto index = static_cast<std::size_t>(type - OFFRAMP_INT8);
  return index < names.size() ? names[index] : "of an unknown type";
}

inline const char* printable(CString name) {
  return name.c_str() != nullptr ? name.c_str() : "(no name)";
}

inline void need_type(const std::string& name, offramp_type actual, offramp_type wanted) {
  if (actual != wanted) {
    refuse(name, std::string("it is ") + name_of(actual) + ", not " + name_of(wanted));
  }
}

inline const std::int64_t* need_entries(const std::string& name, const char* what,
                                        const Extents& list, std::size_t ndims) {
  if (list.size() != ndims) {
    refuse(name, std::string(what) + " needs one entry for each of " + std::to_string(ndims) +
                     " dimensions, but has " + std::to_string(list.size()));
  }
  return list.data();
}

// The product of the extents. It is SIZE_MAX, which no array has, if one of them is negative or
// the product overflows.
inline std::size_t elements(Dimensions extents) {
  std::size_t product = 1;
  bool overflows = false;
  bool empty = false;
  for (const std::int64_t extent : extents) {
    if (extent < 0) {
      return SIZE_MAX;
    }
    empty |= extent == 0;
    overflows |= __builtin_mul_overflow(product, extent, &product);
  }
  return overflows && !empty ? SIZE_MAX : product;
}

inline void need_size(const std::string& name, const char* what, Dimensions extents,
                      std::size_t size) {
  if (elements(extents) == size) {
    return;
  }
  std::string shape;
  for (const std::int64_t extent : extents) {
    shape.append(shape.empty() ? "[" : ", ").append(std::to_string(extent));
  }
  refuse(name, std::string(what) + " is " + (shape.empty() ? "a scalar" : shape + "]") +
                   ", but the data has " + std::to_string(size) +
                   (size == 1 ? " element" : " elements"));
}

// A block's extents with its ghosts.
class Padded {
 public:
  Padded(const offramp_info& info, const std::int64_t* count)
      : ndims_(static_cast<std::size_t>(info.ndims)) {
    for (std::size_t d = 0; d < ndims_; ++d) {
      const std::int64_t ghosts = info.ghosts_before[d] + info.ghosts_after[d];
      has_ghosts_ |= ghosts != 0;
      is_empty_ |= count[d] == 0;
      if (__builtin_add_overflow(count[d], ghosts, &extents_[d])) {
        extents_[d] = INT64_MAX;
      }
    }
  }

  [[nodiscard]] Dimensions extents() const { return {extents_.data(), ndims_}; }

  void need_size(const std::string& name, std::size_t size) const {
    // An empty block needs no ghosts around it.
    if (size != 0 || !is_empty_) {
      detail::need_size(name, has_ghosts_ ? "the block with its ghosts" : "the block", extents(),
                        size);
    }
  }

 private:
  std::array<std::int64_t, OFFRAMP_MAX_DIMS> extents_;
  std::size_t ndims_;
  bool has_ghosts_ = false;
  bool is_empty_ = false;
};

}  // namespace detail
}  // namespace cpp1
}  // namespace offramp
