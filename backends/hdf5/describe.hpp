// Makes the metadata of a file from its layout.
#pragma once

#include "backends/hdf5/id.hpp"
#include "daemon/output/file_format.hpp"

namespace offramp::backends::hdf5 {

output::Metadata describe(hid_t driver, const output::FileLayout& layout);

}  // namespace offramp::backends::hdf5
