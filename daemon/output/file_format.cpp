#include "daemon/output/file_format.hpp"

#include <limits>

namespace offramp::output {
namespace {

template <typename T>
std::string repeat(T value, std::size_t count = 1) {
  return bytes_of(std::vector<T>(count, value));
}

}  // namespace

std::string fill_value(Type type) {
  switch (type) {
    case Type::int8:
      return repeat<std::int8_t>(-127);
    case Type::int16:
      return repeat<std::int16_t>(-32767);
    case Type::int32:
      return repeat<std::int32_t>(-2147483647);
    case Type::int64:
      return repeat<std::int64_t>(-9223372036854775806);
    case Type::uint8:
      return repeat<std::uint8_t>(255);
    case Type::uint16:
      return repeat<std::uint16_t>(65535);
    case Type::uint32:
      return repeat<std::uint32_t>(4294967295);
    case Type::uint64:
      return repeat<std::uint64_t>(18446744073709551614U);
    case Type::float32:
    case Type::complex64:
      return repeat(std::numeric_limits<float>::quiet_NaN(), size_of(type) / sizeof(float));
    case Type::float64:
    case Type::complex128:
      return repeat(std::numeric_limits<double>::quiet_NaN(), size_of(type) / sizeof(double));
    case Type::text:
      break;
  }
  return repeat<char>(0);
}

core::Attribute text_attribute(std::string text) {
  return {Type::text, std::move(text)};
}

core::Attribute integer_attribute(std::int64_t value) {
  return {Type::int64, repeat(value)};
}

core::Attribute real_attribute(const std::vector<double>& values) {
  return {Type::float64, bytes_of(values)};
}

}  // namespace offramp::output
