// Tells the byte planes that deflate cannot shrink, such as the low bytes of a mantissa, for a
// small part of what it costs to try. A wrong answer costs size or time, never correctness.
#pragma once

#include "backends/codecs/buffer.hpp"

namespace offramp::codecs {

// False for a plane that is too short to judge.
bool is_noise(Bytes plane);

}  // namespace offramp::codecs
