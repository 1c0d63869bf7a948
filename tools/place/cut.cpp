#include "tools/place/cut.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

namespace offramp::place {
namespace {

std::size_t free_count(const Cutting& cutting) {
  return cutting.graph.size() - cutting.anchors.size();
}

double weight_between(const Graph& graph, const Parts& parts) {
  double weight = 0;
  for (std::size_t vertex = 0; vertex < graph.size(); ++vertex) {
    for (const Edge& edge : graph[vertex])
      weight += parts[edge.to] != parts[vertex] ? edge.weight : 0;
  }
  return weight / 2;
}

Cutting without_anchors(Cutting cutting) {
  const std::size_t count = free_count(cutting);
  for (const std::uint32_t part : std::exchange(cutting.anchors, {})) --cutting.sizes[part];
  cutting.graph.resize(count);
  for (std::vector<Edge>& edges : cutting.graph) {
    std::erase_if(edges, [&](const Edge& edge) { return edge.to >= count; });
  }
  return cutting;
}

// Moves vertices out of parts that are too large, each time the one that costs least.
void mend_sizes(const Cutting& cutting, Parts& parts) {
  std::vector<std::vector<std::uint32_t>> members(cutting.sizes.size());
  for (std::uint32_t vertex = 0; vertex < free_count(cutting); ++vertex) {
    members[parts[vertex]].push_back(vertex);
  }
  std::vector<std::int64_t> room(cutting.sizes.begin(), cutting.sizes.end());
  for (const std::uint32_t part : parts) --room[part];
  std::uint32_t first_open = 0;
  for (std::uint32_t part = 0; part < members.size(); ++part) {
    for (; room[part] < 0; ++room[part]) {
      while (room[first_open] <= 0) ++first_open;
      struct {
        double gain = -HUGE_VAL;
        std::uint32_t vertex = 0;
        std::uint32_t to = 0;
      } best;
      for (const std::uint32_t vertex : members[part]) {
        if (parts[vertex] != part) continue;
        std::map<std::uint32_t, double> ties{{part, 0}, {first_open, 0}};
        for (const Edge& edge : cutting.graph[vertex]) ties[parts[edge.to]] += edge.weight;
        for (const auto& [to, weight] : ties) {
          const double gain = weight - ties.at(part);
          if (room[to] > 0 && gain > best.gain) best = {gain, vertex, to};
        }
      }
      parts[best.vertex] = best.to;
      --room[best.to];
    }
  }
}

// SCOTCH cannot trade one vertex for another where both parts are full. Within a node there are few
// enough to try each pair.
void swap_pairs(const Cutting& cutting, Parts& parts) {
  constexpr std::size_t max_vertices = 512;
  constexpr int max_passes = 8;
  const Graph& graph = cutting.graph;
  if (graph.size() > max_vertices) return;
  std::vector ties(graph.size(), std::vector<double>(cutting.sizes.size()));
  const auto tie = [&](std::size_t vertex, double sign) {
    for (const Edge& edge : graph[vertex]) ties[edge.to][parts[vertex]] += sign * edge.weight;
  };
  for (std::size_t vertex = 0; vertex < graph.size(); ++vertex) tie(vertex, 1);
  const double least_gain = 1e-9 * weight_between(graph, parts);
  bool has_swapped = least_gain > 0;
  for (int pass = 0; pass < max_passes && std::exchange(has_swapped, false); ++pass) {
    for (std::size_t a = 0; a < free_count(cutting); ++a) {
      std::vector<double> direct(graph.size());
      for (const Edge& edge : graph[a]) direct[edge.to] = edge.weight;
      for (std::size_t b = a + 1; b < free_count(cutting); ++b) {
        const double gain = ties[a][parts[b]] - ties[a][parts[a]] + ties[b][parts[a]] -
                            ties[b][parts[b]] - 2 * direct[b];
        if (gain <= least_gain) continue;
        for (const std::size_t vertex : {a, b}) tie(vertex, -1);
        std::swap(parts[a], parts[b]);
        for (const std::size_t vertex : {a, b}) tie(vertex, 1);
        has_swapped = true;
      }
    }
  }
}

}  // namespace

Parts cut(const Cutting& cutting) {
  const Cutting loose = without_anchors(cutting);
  Parts best;
  for (std::uint32_t part = 0; part < loose.sizes.size(); ++part) {
    best.insert(best.end(), loose.sizes[part], part);
  }
  best.insert(best.end(), cutting.anchors.begin(), cutting.anchors.end());
  double least = weight_between(cutting.graph, best);

  const auto consider = [&](const Cutting& posed) {
    if (least == 0 || std::ranges::all_of(posed.graph, &std::vector<Edge>::empty)) return;
    Parts parts = map_with_scotch(posed);
    parts.resize(free_count(cutting));
    parts.insert(parts.end(), cutting.anchors.begin(), cutting.anchors.end());
    mend_sizes(cutting, parts);
    // By more than rounding, so that ranks are not shuffled for nothing.
    if (const double weight = weight_between(cutting.graph, parts); weight < least * (1 - 1e-9)) {
      least = weight;
      best = std::move(parts);
    }
  };
  // An anchor is tied to every rank, which can blind SCOTCH to the ties among them.
  consider(loose);
  if (!cutting.anchors.empty()) consider(cutting);
  swap_pairs(cutting, best);
  return best;
}

}  // namespace offramp::place
