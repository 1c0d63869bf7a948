#include "daemon/output/checksum.hpp"

#include <isa-l/crc.h>
#include <zlib.h>

namespace offramp::output {

std::uint32_t crc32_of(Bytes bytes, std::uint32_t crc) {
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

std::uint32_t join_crc32(std::uint32_t first, std::uint32_t second, std::uint64_t second_bytes) {
  return static_cast<std::uint32_t>(
      crc32_combine(first, second, static_cast<z_off_t>(second_bytes)));
}

}  // namespace offramp::output
