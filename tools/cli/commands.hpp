// The commands of `offramp`. Each returns its exit status, or throws an error for main to print.
#pragma once

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace offramp::cli {

using Json = nlohmann::ordered_json;
using Flags = std::map<std::string, std::string>;  // keys of [daemon]

// stager_launcher may be empty.
int run(Flags flags, const std::string& stager_launcher, const std::vector<std::string>& command,
        bool as_json);
int check(const std::filesystem::path& config, const std::string& run_name, const Flags& flags,
          bool as_json);
int ls(const std::filesystem::path& directory, bool as_json);
int verify(const std::filesystem::path& directory, bool as_json);
// With no destination, it is beside the directory.
int merge(const std::filesystem::path& directory, std::filesystem::path destination, bool as_json);
int status(bool as_json);

struct DrainOptions {
  std::string job;  // empty: this shell's
  bool is_for_all = false;
  double timeout_s = 0;  // 0: no deadline
};
int drain(const DrainOptions& options, bool as_json);

void print(const Json& json);

// With control characters made visible, so that a name cannot steer the terminal.
std::string printable(const std::string& text);

// "3 durable, 1 failed", from an object of counts.
std::string describe_counts(const Json& steps);

}  // namespace offramp::cli
