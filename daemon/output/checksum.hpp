// CRC-32, as gzip has it.
#pragma once

#include <cstdint>

#include "daemon/output/storage.hpp"

namespace offramp::output {

// Continues crc, which starts as 0, over bytes.
std::uint32_t crc32_of(Bytes bytes, std::uint32_t crc = 0);

// Of two pieces end to end.
std::uint32_t join_crc32(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes);

}  // namespace offramp::output
