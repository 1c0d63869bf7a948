// Which grids a viewer can be shown of a step: each mesh, the datasets that it is made of and the
// variables that fit it. A pure function of the metadata; no value is looked at.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/core/contents.hpp"

namespace offramp::output {

struct Field {
  const core::Dataset* dataset = nullptr;
  const core::Notes* notes = nullptr;
  std::int64_t components = 1;
  const core::Dataset* rows = nullptr;  // if it is not in the mesh's order: the row for each place
};

// A mesh, or one block of a mesh that is made of per-rank variables. It is not empty.
struct Grid {
  std::string name;
  std::string block;  // such as "/rank_3", or empty
  const core::Mesh* mesh = nullptr;
  core::Dims nodes;  // in C order; one number unless it is structured
  core::Dims cells;  // likewise
  std::vector<const core::Dataset*> coordinates;
  const core::Dataset* connectivity = nullptr;
  const core::Dataset* cell_types = nullptr;
  const core::Dataset* cell_sizes = nullptr;
  std::vector<Field> fields;

  // Of the dataset derived from the connectivity, once it is written; or 0.
  std::int64_t topology_length = 0;

  bool is_structured() const { return mesh->kind <= MeshKind::curvilinear; }
  // Where a dataset that is derived for this grid lies in the file.
  std::string derived_path(const char* what) const;
};

// The result points into contents. What cannot be shown is added to warnings.
std::vector<Grid> find_grids(const core::Contents& contents, std::vector<std::string>& warnings);

// nullptr, or why XDMF cannot refer to a file or dataset, to follow "its name".
const char* xdmf_name_fault(std::string_view name);

// The warning about something that XDMF does not show: what is "mesh" or "variable".
std::string not_shown(const char* what, const std::string& name, const std::string& why);

}  // namespace offramp::output
