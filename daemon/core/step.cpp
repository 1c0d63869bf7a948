#include "daemon/core/step.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>

namespace offramp::core {

bool has_same_blocks(const Step& a, const Step& b) {
  const auto key = [](const Block& block) {
    return std::tuple_cat(std::tie(block.variable, block.rank, block.lane, block.shape, block.box,
                                   block.memory_shape, block.memory_start),
                          std::tuple(block.index.has_value()));
  };
  return a.ended_ranks == b.ended_ranks && a.descriptions == b.descriptions &&
         std::equal(a.blocks.begin(), a.blocks.end(), b.blocks.begin(), b.blocks.end(),
                    [&](const Block& x, const Block& y) { return key(x) == key(y); });
}

std::uint64_t memory_bytes(const Block& block) {
  return block.memory_shape.empty() || block.size_bytes == 0
             ? block.size_bytes
             : volume(block.memory_shape) * size_of(block.variable->type);
}

std::string name_ranks(const std::vector<std::uint32_t>& ranks) {
  const auto shown = std::min<std::ptrdiff_t>(std::ssize(ranks), 8);
  std::string text = fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s",
                                 fmt::join(ranks.begin(), ranks.begin() + shown, ", "));
  if (shown < std::ssize(ranks)) text += fmt::format(" and {} more", std::ssize(ranks) - shown);
  return text;
}

void require(bool invariant, const char* rule) {
  if (invariant) return;
  fmt::print(stderr, "offrampd has a bug: it broke the rule that {}\n", rule);
  std::abort();
}

}  // namespace offramp::core
