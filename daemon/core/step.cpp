#include "daemon/core/step.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace offramp::core {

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
