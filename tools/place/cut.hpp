// Cuts a graph into parts of exact sizes, so that little weight lies between them.
#pragma once

#include <cstdint>
#include <vector>

namespace offramp::place {

struct Edge {
  std::uint32_t to = 0;
  double weight = 0;
};

// Each edge is at both its ends, once, and none is a loop.
using Graph = std::vector<std::vector<Edge>>;
using Parts = std::vector<std::uint32_t>;  // of each vertex

struct Cutting {
  Graph graph;
  std::vector<std::uint32_t> sizes;  // which add up to the vertices
  Parts anchors;                     // the graph's last vertices must be in these parts
};

// Never worse than filling the parts in the vertices' order. Throws Error.
Parts cut(const Cutting& cutting);

// SCOTCH's answer, whose sizes may be a little off. Throws Error, also in a build without it.
Parts map_with_scotch(const Cutting& cutting);

}  // namespace offramp::place
