// A step's grids as XDMF, in the forms that VTK's reader is known to take. A pure function.
#pragma once

#include <string>
#include <vector>

#include "daemon/output/file_format.hpp"
#include "daemon/output/xdmf_grids.hpp"

namespace offramp::output {

// One element on one line, or nothing if there is nothing to show. It refers to `file`, which also
// needs the datasets that are added to layout.
std::string xdmf_element(const std::vector<Grid>& grids, const std::string& file, double time,
                         FileLayout& layout);

}  // namespace offramp::output
