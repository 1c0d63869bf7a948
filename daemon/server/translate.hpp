// Between the wire and the daemon's own types. Nothing is judged here.
#pragma once

#include <cstring>
#include <optional>
#include <vector>

#include "daemon/config/config.hpp"
#include "daemon/core/events.hpp"
#include "daemon/output/run_outputs.hpp"
#include "daemon/peers/papers.hpp"
#include "daemon/server/connection.hpp"

namespace offramp::server {

// The verifier does not check that a vector's elements are aligned, so they are never read in
// place.
template <typename T>
std::vector<T> copy_of(const std::uint8_t* bytes, std::size_t count) {
  std::vector<T> values(count);
  if (count > 0) std::memcpy(static_cast<void*>(values.data()), bytes, count * sizeof(T));
  return values;
}

template <typename T>
std::vector<T> copy_of(const flatbuffers::Vector<T>& vector) {
  return copy_of<T>(vector.Data(), vector.size());
}

// Nothing if the message is not one for the core.
std::optional<core::Event> to_event(core::ClientId client, const wire::Message& message);

// All but who this member is.
core::RunPolicy to_policy(const output::RunOutputs& outputs, const peers::Setup& setup);

// What a rank needs of the config: the answers to Join that come before Joined.
void send_config(Connection& connection, std::uint32_t question, const config::Config& config,
                 const core::RunPolicy& policy);

}  // namespace offramp::server
