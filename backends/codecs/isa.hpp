// The choice of vector instructions. It is made at run time, since a cluster's login node and its
// compute nodes often differ.
#pragma once

#include <cstdint>

namespace offramp::codecs {

// Each gives the same bytes. portable is whatever the compiler makes of plain loops.
enum class Isa : std::uint8_t { portable, avx2 };

inline Isa best_isa() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    return Isa::avx2;
  }
#endif
  return Isa::portable;
}

}  // namespace offramp::codecs
