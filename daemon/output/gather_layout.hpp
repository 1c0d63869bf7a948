// Puts the layout of a file's variables together from what the owners of its parts report.
#pragma once

#include <string>
#include <vector>

#include "daemon/output/file_format.hpp"
#include "daemon/output/part_writer.hpp"

namespace offramp::output {

// Text and scalars are read here. A dataset in which any part found a fault is left out, and the
// sentence is added to faults. Throws Error.
// With a parts_folder, the file is an index of the parts in it.
FileLayout gather_layout(const PartMeans& means, const core::Plan& plan,
                         const std::vector<core::PartResult>& results,
                         const std::string& parts_folder, std::vector<std::string>& faults);

// The datasets of a part that is a file of its own: in their global shape, with only its tiles.
FileLayout lay_out_part(const PartMeans& means, const core::Part& part,
                        const core::PartResult& result);

}  // namespace offramp::output
