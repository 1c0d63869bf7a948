// The core's messages, to and from the wire.
#pragma once

#include <cstddef>
#include <optional>

#include "daemon/core/messages.hpp"
#include "daemon/peers/link.hpp"

namespace offramp::peers {

Message to_letter(const core::Envelope& envelope);

// Nothing if it is a Setup, or is direct. Throws if it makes no sense in a run of so many members.
std::optional<core::Envelope> from_letter(const Message& letter, std::size_t member_count);

// Between a reader's gateway and member 0.
using Direct = std::variant<std::monostate, core::message::Request, core::message::Reply>;
Message to_letter(const core::message::Request& request);
Message to_letter(const core::message::Reply& reply);
Direct read_direct(const Message& letter, std::size_t member_count);

}  // namespace offramp::peers
