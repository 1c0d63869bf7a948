// Lists of blocks, and parts of plans, to and from the wire. Unpacking throws what makes no sense.
#pragma once

#include <memory>

#include "daemon/core/plan.hpp"
#include "daemon/peers/wire.hpp"

namespace offramp::peers {

Offset<wire::Step> pack(Builder& builder, const core::Step& step);
std::shared_ptr<const core::Step> unpack(const wire::Step& step);

// With only the blocks that it needs.
Offset<wire::Part> pack(Builder& builder, const core::Part& part);
std::shared_ptr<const core::Part> unpack(const wire::Part& part);

}  // namespace offramp::peers
