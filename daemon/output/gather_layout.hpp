// Puts the layout of a file's variables together from what the owners of its parts report.
#pragma once

#include <string>
#include <vector>

#include "daemon/output/file_format.hpp"
#include "daemon/output/part_writer.hpp"

namespace offramp::output {

// Text and scalars are read here. A dataset in which any part found a fault is left out, and the
// sentence is added to faults. Throws Error.
FileLayout gather_layout(const PartMeans& means, const core::Plan& plan,
                         const std::vector<core::PartResult>& results,
                         std::vector<std::string>& faults);

}  // namespace offramp::output
