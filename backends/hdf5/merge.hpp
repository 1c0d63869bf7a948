// Undoes `describe` for an index and its parts: see output::FileFormat::merge.
#pragma once

#include "daemon/output/file_format.hpp"

namespace offramp::backends::hdf5 {

output::FileLayout merge(const output::Path& index, output::TileSink& sink);

}  // namespace offramp::backends::hdf5
