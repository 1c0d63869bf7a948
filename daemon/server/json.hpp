// What the daemon's answers to the `offramp` command share.
#pragma once

#include <nlohmann/json.hpp>

#include "daemon/server/server.hpp"

namespace offramp::server {

using Json = nlohmann::ordered_json;

inline std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <typename T>
Json unless(bool is_absent, const T& value) {
  return is_absent ? Json() : Json(value);
}

inline Json job_json() {
  const std::string job = proto::job_name();
  return unless(job.empty(), job);
}

inline Json arena_json(const core::Arena& arena, std::uint64_t size_bytes,
                       std::uint64_t workspace_bytes) {
  return {{"bytes", size_bytes},
          {"workspace_bytes", workspace_bytes},
          {"granted_bytes", arena.used_bytes()},
          {"held_bytes", arena.held_bytes()},
          {"peak_bytes", arena.peak_bytes()}};
}

}  // namespace offramp::server
