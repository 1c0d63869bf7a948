#include "backends/codecs/deflate.hpp"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <new>

namespace offramp::codecs {

output::Filter Deflate::filter(int level) {
  // Readers ignore the level. A tool that rewrites the dataset would take 0 as "do not compress".
  return {1, "deflate", {static_cast<unsigned>(std::clamp(level, 1, ISAL_DEF_MAX_LEVEL))}};
}

std::optional<Bytes> Deflate::compress(Bytes input, std::size_t, int level, Buffer& room) {
  const MutableBytes out = room.take(input.size());
  const MutableBytes tables = tables_.take(ISAL_DEF_LVL3_DEFAULT);
  auto* stream = new (state_.take(sizeof(isal_zstream)).data()) isal_zstream;
  isal_deflate_stateless_init(stream);
  stream->level = std::clamp(level, 0, ISAL_DEF_MAX_LEVEL);
  stream->level_buf = reinterpret_cast<std::uint8_t*>(tables.data());
  stream->level_buf_size = static_cast<std::uint32_t>(tables.size());
  stream->gzip_flag = IGZIP_ZLIB;
  stream->end_of_stream = 1;
  stream->next_in = reinterpret_cast<std::uint8_t*>(const_cast<std::byte*>(input.data()));
  stream->avail_in = static_cast<std::uint32_t>(input.size());
  stream->next_out = reinterpret_cast<std::uint8_t*>(out.data());
  stream->avail_out = static_cast<std::uint32_t>(out.size());
  if (isal_deflate_stateless(stream) != COMP_OK || stream->avail_out == 0) {
    return std::nullopt;
  }
  return out.first(stream->total_out);
}

}  // namespace offramp::codecs
