// A variable's lists of expressions, and the rules that tie its keys together.
#pragma once

#include <string>

#include "daemon/config/settings.hpp"

namespace offramp::config {

Binding extents(std::string Declaration::*member);
Binding ghosts();

// Judges an entry whose keys have been read, and adds it to config, whose parameters are complete.
void add_variable(const Field& table, Entry entry, Config& config);

}  // namespace offramp::config
