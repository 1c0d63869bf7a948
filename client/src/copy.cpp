#include "client/src/copy.hpp"

#include <sys/resource.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace offramp::client {

// Streaming stores are fast only for whole lines, so the pieces of a line that two runs share are
// gathered first.
struct Stream {
  alignas(line_bytes) std::array<std::byte, 2 * line_bytes> line;
  std::byte* to;
  std::size_t filled_bytes;
};

namespace {

// Below this, ordinary stores into lines that may still be cached are faster.
constexpr std::size_t min_stream_bytes = 1024;

// A macro, because a function's instruction set cannot be a template's argument.
#define OFFRAMP_STREAM_RUNS(name, store_line)                                                    \
  void name(Stream& stream, const std::byte* first, std::size_t count, std::size_t stride_bytes, \
            std::size_t run_bytes) {                                                             \
    std::byte* to = stream.to;                                                                   \
    std::size_t filled = stream.filled_bytes;                                                    \
    for (std::size_t run = 0; run < count; ++run) {                                              \
      const std::byte* from = first + run * stride_bytes;                                        \
      std::size_t left = run_bytes;                                                              \
      if (filled > 0) {                                                                          \
        const std::size_t taken = std::min(line_bytes - filled, left);                           \
        std::memcpy(stream.line.data() + filled, from, taken);                                   \
        if ((filled += taken) < line_bytes) continue;                                            \
        store_line(to, stream.line.data());                                                      \
        to += line_bytes, from += taken, left -= taken;                                          \
      }                                                                                          \
      for (; left >= line_bytes; to += line_bytes, from += line_bytes, left -= line_bytes) {     \
        store_line(to, from);                                                                    \
      }                                                                                          \
      if ((filled = left) > 0) std::memcpy(stream.line.data(), from, left);                      \
    }                                                                                            \
    stream.to = to;                                                                              \
    stream.filled_bytes = filled;                                                                \
  }

void store_portable(std::byte* to, const std::byte* from) {
  std::memcpy(to, from, line_bytes);
}
OFFRAMP_STREAM_RUNS(stream_portable, store_portable)

#if defined(__x86_64__)
void store_sse2(std::byte* to, const std::byte* from) {
  for (std::size_t i = 0; i < 4; ++i) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to) + i,
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from) + i));
  }
}
OFFRAMP_STREAM_RUNS(stream_sse2, store_sse2)

[[gnu::target("avx2")]] void store_avx2(std::byte* to, const std::byte* from) {
  for (std::size_t i = 0; i < 2; ++i) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to) + i,
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from) + i));
  }
}
[[gnu::target("avx2")]] OFFRAMP_STREAM_RUNS(stream_avx2, store_avx2)

    [[gnu::target("avx512f")]] void store_avx512(std::byte* to, const std::byte* from) {
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), _mm512_loadu_si512(from));
}
[[gnu::target("avx512f")]] OFFRAMP_STREAM_RUNS(stream_avx512, store_avx512)
#endif

    // Writes all of parts, which it uses up.
    int write_parts(int fd, std::uint64_t& offset, iovec* parts, int count) {
  while (count > 0) {
    const ssize_t written = pwritev(fd, parts, count, static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written < 0 ? errno : EIO;
    auto left = static_cast<std::size_t>(written);
    offset += left;
    for (; count > 0 && left >= parts->iov_len; --count) left -= parts++->iov_len;
    if (count > 0) *parts = {static_cast<char*>(parts->iov_base) + left, parts->iov_len - left};
  }
  return 0;
}

}  // namespace

Runs::Runs(const void* data, std::size_t element_bytes, int ndims, const std::int64_t* count,
           const std::int64_t* before, const std::int64_t* after)
    : Runs(data, element_bytes) {
  std::size_t stride_bytes = element_bytes;
  for (int d = ndims - 1; d >= 0; --d) {
    first_ += before[d] * stride_bytes;
    if (outer_ == 0 && run_bytes_ == stride_bytes) {
      run_bytes_ *= count[d];
    } else if (count[d] > 1) {
      counts_[outer_] = count[d];
      strides_bytes_[outer_++] = stride_bytes;
    }
    stride_bytes *= before[d] + count[d] + after[d];
  }
}

std::array<StreamRuns, 5> stream_choices() {
  std::array<StreamRuns, 5> choices{};
  auto* next = choices.begin();
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f")) *next++ = stream_avx512;
  if (__builtin_cpu_supports("avx2")) *next++ = stream_avx2;
  *next++ = stream_sse2;
#endif
  *next = stream_portable;
  return choices;
}

void copy_runs(StreamRuns stream_runs, std::byte* to, const Runs& from, std::size_t size_bytes) {
  if (from.is_single() && (size_bytes < min_stream_bytes || stream_runs == stream_portable)) {
    std::memcpy(to, from.first(), size_bytes);
    return;
  }
  Stream stream;
  stream.to = to;
  stream.filled_bytes = 0;
  from.for_each_plane([&](const std::byte* first, std::size_t count, std::size_t stride_bytes) {
    stream_runs(stream, first, count, stride_bytes, from.run_bytes());
  });
  if (stream.filled_bytes > 0) std::memcpy(stream.to, stream.line.data(), stream.filled_bytes);
}

void finish_copies() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

int write_runs(int fd, std::uint64_t offset, const Runs& from, std::size_t size_bytes) {
  // Passing the limit would raise SIGXFSZ in the program.
  if (rlimit limit{};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size_bytes > limit.rlim_cur) {
    return EFBIG;
  }
  std::array<iovec, 256> parts;
  int used = 0;
  int error = 0;
  from.for_each_plane([&](const std::byte* first, std::size_t count, std::size_t stride_bytes) {
    for (std::size_t run = 0; run < count && error == 0; ++run) {
      parts[used++] = {const_cast<std::byte*>(first + run * stride_bytes), from.run_bytes()};
      if (used == static_cast<int>(parts.size())) {
        error = write_parts(fd, offset, parts.data(), used);
        used = 0;
      }
    }
  });
  return error != 0 ? error : write_parts(fd, offset, parts.data(), used);
}

}  // namespace offramp::client
