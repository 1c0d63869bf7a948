// Undoes `describe` for an index and its parts: see output::FileFormat::merge.
#pragma once

#include "backends/hdf5/stored_file.hpp"
#include "daemon/output/file_format.hpp"

namespace offramp::backends::hdf5 {

output::FileLayout merge(const output::Path& index, output::TileSink& sink);
// As output::OpenFile::survey.
output::FileLayout survey(const StoredFile& file);

}  // namespace offramp::backends::hdf5
