// The daemon's log: a file in the runtime folder that this user's daemons on a node share.
#pragma once

#include <spdlog/common.h>

#include <filesystem>
#include <optional>
#include <string>

#include "daemon/config/config.hpp"
#include "proto/socket.hpp"

namespace offramp::server {

// Makes it spdlog's default, and returns the file's path. From stderr_level up, lines go to the
// standard error too. With none, the standard error itself goes to the file.
std::string start_log(const std::filesystem::path& directory, const proto::Address& address,
                      std::optional<config::LogLevel> stderr_level);

spdlog::level::level_enum level_of(config::LogLevel level);

}  // namespace offramp::server
