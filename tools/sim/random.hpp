// Random numbers that are the same with every compiler, as the standard distributions are not.
#pragma once

#include <cstdint>
#include <random>

namespace offramp::sim {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint32_t below(std::uint32_t end) { return static_cast<std::uint32_t>(engine_() % end); }
  bool one_in(std::uint32_t count) { return below(count) == 0; }
  double up_to(double most) { return static_cast<double>(engine_() >> 11) * 0x1p-53 * most; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace offramp::sim
