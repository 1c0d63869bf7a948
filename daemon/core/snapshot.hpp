// The core and its events as bytes. A core that is loaded, and given the events that followed, is
// as the one that was saved: so a new worker picks up where a dead one stopped.
//
// Each class of the core lists its members in `archive`. The simulator finds one that is missing.
#pragma once

#include <string>
#include <string_view>

#include "daemon/core/core.hpp"

namespace offramp::core {

// These append.
void save(const Core& core, std::string& bytes);
void save(const Event& event, std::string& bytes);

// These take from the front, and throw as a Loader does. The core must be new.
void load(Core& core, std::string_view& bytes);
void load(Event& event, std::string_view& bytes);

}  // namespace offramp::core
