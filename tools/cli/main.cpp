// The `offramp` command line. The exit status is 0 for success, 1 for a failure and 2 for a wrong
// use; `run` passes on its command's.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "daemon/config/load.hpp"
#include "tools/cli/commands.hpp"

namespace {

using namespace offramp;

void add_daemon_flags(CLI::App& command, cli::Flags& flags) {
  for (const config::Flag& flag : config::daemon_flags()) {
    command
        .add_option_function<std::string>(
            "--" + flag.name,
            [&flags, flag](const std::string& value) { flags[flag.name] = value; }, flag.help)
        ->type_name("VALUE");
  }
}

int dispatch(int argc, char** argv, bool& as_json) {
  // What follows "--" is the command's, whatever it looks like.
  char** const dashes = std::find(argv, argv + argc, std::string("--"));
  const bool has_command = argc > 1 && argv[1] == std::string("run") && dashes != argv + argc;
  const std::vector<std::string> command(has_command ? dashes + 1 : argv + argc, argv + argc);

  CLI::App app("Runs simulations that write through offramp, and looks at what they wrote.",
               "offramp");
  app.set_version_flag("--version", "offramp " OFFRAMP_VERSION);
  app.require_subcommand(1);
  cli::Flags flags;
  std::string path;
  std::string run_name = "run";
  const auto add = [&](const char* name, const char* help) {
    CLI::App* added = app.add_subcommand(name, help);
    added->add_flag("--json", as_json, "Print JSON");
    return added;
  };
  CLI::App* run = add("run", "Start a daemon, run the command after --, and wait for its output");
  run->footer("Example: offramp run --cores 1 -- mpirun -n 7 ./sim");
  add_daemon_flags(*run, flags);
  CLI::App* check = add("check", "Check a config, and print the settings in force");
  check->add_option("CONFIG", path, "A TOML file")->required();
  check->add_option("--name", run_name, "The run's name, which some defaults follow");
  add_daemon_flags(*check, flags);
  CLI::App* ls = add("ls", "List a directory's steps, their state and their variables");
  CLI::App* verify = add("verify", "Check every file against the manifest and its checksums");
  for (CLI::App* reader : {ls, verify})
    reader->add_option("DIRECTORY", path, "An output's directory")->required();
  add("status", "Show your daemons on this node");

  try {
    app.parse(has_command ? static_cast<int>(dashes - argv) : argc, argv);
    if (run->parsed() && command.empty()) throw CLI::RequiredError("A command after --");
  } catch (const CLI::ParseError& error) {
    const int status = app.exit(error) == 0 ? 0 : 2;
    if (status != 0 && run->parsed())
      std::fputs("Usage: offramp run [OPTIONS] -- COMMAND...\n", stderr);
    return status;
  }
  if (run->parsed()) return cli::run(flags, command, as_json);
  if (check->parsed()) return cli::check(path, run_name, flags, as_json);
  if (ls->parsed()) return cli::ls(path, as_json);
  return verify->parsed() ? cli::verify(path, as_json) : cli::status(as_json);
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): printing the error may fail
  bool as_json = false;
  int status = 1;
  try {
    status = dispatch(argc, argv, as_json);
  } catch (const std::exception& error) {
    if (as_json) cli::print({{"ok", false}, {"error", error.what()}});
    std::fprintf(stderr, "offramp: %s\n", cli::printable(error.what()).c_str());
  }
  if (std::fflush(stdout) != 0) {
    std::perror("offramp: cannot write the standard output");
    return 1;
  }
  return status;
}
