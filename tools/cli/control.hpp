// The command's connection to a daemon. Failures are thrown as Error.
#pragma once

#include <optional>
#include <string>

#include "daemon/os/handles.hpp"
#include "proto/socket.hpp"
#include "tools/cli/commands.hpp"

namespace offramp::cli {

// Of this user, as local_address has it.
os::Fd open_runtime_folder();

class Control {
 public:
  // Nothing if no daemon listens there.
  static std::optional<Control> connect(const os::Fd& folder, const std::string& socket_name);

  Json status();

  // Tells the daemon to leave when its runs have ended.
  void drain();
  // Its summary of them; nothing if it has not come within timeout_s.
  std::optional<Json> await_summary(double timeout_s);

 private:
  Control(os::Fd socket, std::string name) : socket_(std::move(socket)), name_(std::move(name)) {}

  template <typename Build>
  void ask(Build build);
  std::optional<std::string> await_answer(double timeout_s);
  std::string require_answer();

  os::Fd socket_;
  std::string name_;
};

}  // namespace offramp::cli
