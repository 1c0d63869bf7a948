// A step's part in its output's XDMF file. docs/meshes.md says what it must come to.
#pragma once

#include <string>
#include <vector>

#include "daemon/config/config.hpp"
#include "daemon/output/bare.hpp"
#include "daemon/output/file_format.hpp"
#include "daemon/output/file_stream.hpp"
#include "daemon/output/segments.hpp"

namespace offramp::output {

// Returns the element that shows a whole step, or nothing. The datasets that it needs beyond the
// user's go to stream and layout. A faulty mesh is only a warning; storage's failures are thrown.
std::string prepare_xdmf(const config::Output& output, const core::Step& step,
                         const core::Contents& contents, const Moves& moves,
                         const Segments& segments, FileStream& stream, FileLayout& layout,
                         std::vector<std::string>& warnings);

}  // namespace offramp::output
