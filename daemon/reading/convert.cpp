#include "daemon/reading/convert.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <utility>

#include "daemon/core/number.hpp"
#include "daemon/os/error.hpp"

namespace offramp::reading {
namespace {

template <typename To, typename From>
bool fits(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<To>) {
    return sizeof(To) >= sizeof(From) || !std::isfinite(value) ||
           std::abs(static_cast<double>(value)) <= Limits::max();
  } else if constexpr (std::is_floating_point_v<From>) {
    return value == std::trunc(value) && value >= static_cast<From>(Limits::min()) &&
           value < std::ldexp(From{1}, Limits::digits);
  } else {
    return std::in_range<To>(value);
  }
}

bool has_two_parts(Type type) {
  return type == Type::complex64 || type == Type::complex128;
}

}  // namespace

void convert(const std::string& name, Type from_type, std::span<const std::byte> from, Type to_type,
             std::span<std::byte> to) {
  const auto refuse = [&](const char* reason) {
    throw Error(Status::argument, fmt::format("variable '{}' is {}, and cannot be read as {}{}",
                                              name, name_of(from_type), name_of(to_type), reason));
  };
  if (has_two_parts(from_type) != has_two_parts(to_type)) refuse("");
  const bool all_fit = core::with_number(from_type, [&]<typename From>(From) {
    return core::with_number(to_type, [&]<typename To>(To) {
      const auto* values = reinterpret_cast<const From*>(from.data());
      auto* converted = reinterpret_cast<To*>(to.data());
      for (std::size_t i = 0; i < from.size() / sizeof(From); ++i) {
        if (!fits<To>(values[i])) return false;
        converted[i] = static_cast<To>(values[i]);  // NOLINT(bugprone-signed-char-misuse)
      }
      return true;
    });
  });
  if (!all_fit) refuse(": a value does not fit");
}

}  // namespace offramp::reading
