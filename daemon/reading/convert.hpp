// Numbers of one type as another.
#pragma once

#include <cstddef>
#include <span>
#include <string>

#include "proto/types.hpp"

namespace offramp::reading {

// Rounds to a floating-point type. Throws Error, which names the variable, rather than clip or
// truncate a value. Both arrays are aligned.
void convert(const std::string& name, Type from_type, std::span<const std::byte> from, Type to_type,
             std::span<std::byte> to);

}  // namespace offramp::reading
