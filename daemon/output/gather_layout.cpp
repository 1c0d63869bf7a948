#include "daemon/output/gather_layout.hpp"

#include "daemon/output/encoding.hpp"

namespace offramp::output {
namespace {

// The highest rank's.
DatasetLayout read_inline(const core::Dataset& dataset, const Segments& segments) {
  const Type type = dataset.variable->type;
  std::string values = type == Type::text ? std::string(dataset.shape[0], '\0') : fill_value(type);
  if (!dataset.pieces.empty()) {
    segments.read(dataset.pieces.back().block->place, std::as_writable_bytes(std::span(values)));
  }
  return {.path = dataset.path, .type = type, .values = std::move(values)};
}

void add_tiles(const core::Part& part, const core::PartResult& result,
               std::vector<DatasetLayout>& datasets) {
  std::size_t next = 0;
  for (const core::Portion& portion : part.portions) {
    DatasetLayout& dataset = datasets[portion.number];
    for (const core::Tile& tile : portion.tiles) {
      const core::StoredTile& stored = result.tiles.at(next++);
      if (portion.form.tiling.chunked) {
        dataset.chunks.push_back(
            {tile.box.start, stored.address, stored.size_bytes, stored.skipped_filters});
      } else if (!dataset.address) {
        dataset.address = stored.address;
      }
    }
  }
}

}  // namespace

FileLayout gather_layout(const PartMeans& means, const core::Plan& plan,
                         const std::vector<core::PartResult>& results,
                         std::vector<std::string>& faults) {
  std::vector<DatasetLayout> datasets;
  for (const core::Dataset& dataset : plan.contents.datasets) {
    datasets.push_back(core::is_inline(dataset) ? read_inline(dataset, means.segments)
                                                : lay_out(means.codecs, means.job, dataset,
                                                          plan.forms[datasets.size()]));
  }
  std::vector<bool> is_faulty(datasets.size());
  for (std::size_t i = 0; i < plan.parts.size(); ++i) {
    add_tiles(*plan.parts[i], results.at(i), datasets);
    for (const core::DatasetFault& fault : results[i].faults) {
      if (!is_faulty.at(fault.dataset)) faults.push_back(fault.text);
      is_faulty[fault.dataset] = true;
    }
  }
  FileLayout layout;
  for (std::size_t i = 0; i < datasets.size(); ++i) {
    if (!is_faulty[i]) layout.datasets.push_back(std::move(datasets[i]));
  }
  return layout;
}

}  // namespace offramp::output
