#include <fmt/format.h>

#include <set>

#include "daemon/config/size.hpp"
#include "daemon/os/error.hpp"
#include "tools/cli/control.hpp"

namespace offramp::cli {
namespace {

std::string text(const Json& value) {
  return printable(value.get<std::string>());
}

void show(const Json& daemon) {
  fmt::print("offrampd {} on {}, process {}{}\n", text(daemon["version"]), text(daemon["node"]),
             daemon["pid"].dump(), daemon["draining"] == true ? ", draining" : "");
  if (!daemon["cpus"].is_null()) {
    fmt::print("  CPUs   {}{}\n", text(daemon["cpus"]),
               daemon["low_priority"] == true ? ", at low priority beside the ranks" : "");
  }
  if (const Json& arena = daemon["arena"]; !arena.is_null()) {
    fmt::print("  arena  {} of {} granted, {} at the peak\n",
               config::format_size(arena["used_bytes"]), config::format_size(arena["bytes"]),
               config::format_size(arena["peak_bytes"]));
  }
  fmt::print("  log    {}\n", text(daemon["log"]));
  for (const Json& run : daemon["runs"]) {
    fmt::print("  run    {}: {} of {} ranks connected, {} waiting; {}\n", text(run["name"]),
               run["connected_ranks"].dump(), run["ranks"].dump(), run["waiting_ranks"].dump(),
               describe_counts(run["steps"]));
    fmt::print("         in {}\n", text(run["directory"]));
    if (const std::string wait = text(run["waits_for"]); !wait.empty())
      fmt::print("         {}\n", wait);
  }
  if (const std::size_t count = daemon["run_count"]; count > daemon["runs"].size()) {
    fmt::print("  and {} more runs\n", count - daemon["runs"].size());
  }
}

}  // namespace

int status(bool as_json) {
  const os::Fd folder = open_runtime_folder();
  std::set<std::string> sockets;
  for (const auto& entry :
       std::filesystem::directory_iterator(proto::local_address().directory.data())) {
    if (entry.path().extension() == ".sock") sockets.insert(entry.path().filename());
  }
  Json daemons = Json::array();
  int result = 0;
  for (const std::string& socket : sockets) {
    try {
      if (std::optional<Control> control = Control::connect(folder, socket)) {
        daemons.push_back(control->status());
      }
    } catch (const Error& error) {
      if (error.status() == Status::not_found) continue;  // it was just leaving
      fmt::print(stderr, "offramp: {}\n", printable(error.what()));
      result = 1;
    }
  }
  if (as_json) {
    print(daemons);
  } else if (daemons.empty() && result == 0) {
    fmt::print("no daemon of yours runs on this node; logs are in {}\n",
               proto::local_address().directory.data());
  } else {
    std::for_each(daemons.begin(), daemons.end(), show);
  }
  return result;
}

}  // namespace offramp::cli
