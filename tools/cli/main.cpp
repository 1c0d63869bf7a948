// The `offramp` command line. The exit status is 0 for success, 1 for a failure and 2 for a wrong
// use; `run` passes on its command's.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "daemon/config/load.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/report.hpp"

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

std::string judge_seconds(const std::string& text) {
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  const bool is_fine = *end == '\0' && seconds > 0 && seconds < 1e9;
  return is_fine ? "" : fmt::format("'{}' is not a number of seconds above 0", text);
}

// A script's unset variable must not come to mean another job.
std::string judge_name(const std::string& text) {
  return text.empty() ? "it is empty" : "";
}

void report(const std::string& error, bool as_json) {
  if (as_json) cli::print({{"ok", false}, {"error", error}});
  std::fprintf(stderr, "offramp: %s\n", cli::printable(error).c_str());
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
  std::string launcher;
  run->add_option("--stager-launcher", launcher,
                  "A command line that runs its arguments once on each dedicated node")
      ->type_name("COMMAND")
      ->excludes("--rendezvous");
  CLI::App* check = add("check", "Check a config, and print the settings in force");
  check->add_option("CONFIG", path, "A TOML file")->required();
  check->add_option("--name", run_name, "The run's name, which some defaults follow");
  add_daemon_flags(*check, flags);
  cli::ReportOptions shown;
  CLI::App* reporter = add("report", "Say what output cost a run, and write a page with plots");
  reporter->add_option("-o,--output", shown.page, "The page to write")->type_name("FILE");
  CLI::App* watch = add("watch", "Serve a run's report on loopback while it runs");
  watch->add_option("--port", shown.port, "The port, if not a free one")->check(CLI::Range(65535));
  for (CLI::App* viewer : {reporter, watch}) {
    viewer->add_option("DIRECTORY", shown.directory, "The first output's directory")->required();
    viewer->add_option("--run", shown.run, "The run, if not the latest")->type_name("ID");
  }
  CLI::App* ls = add("ls", "List a directory's steps, their state and their variables");
  CLI::App* verify = add("verify", "Check every file against the manifest and its checksums");
  CLI::App* merge = add("merge", "Copy a directory, making one real file of each per-node step");
  for (CLI::App* reader : {ls, verify, merge})
    reader->add_option("DIRECTORY", path, "An output's directory")->required();
  std::string destination;
  merge->add_option("DESTINATION", destination, "By default DIRECTORY-merged");
  add("status", "Show your daemons on this node");
  cli::DrainOptions draining;
  CLI::App* drain = add("drain", "Wait until a job's daemon has written everything and left");
  drain->add_option("--job", draining.job, "The job, if not this shell's")
      ->type_name("ID")
      ->check(judge_name);
  drain->add_flag("--all", draining.is_for_all, "All your daemons on this node")->excludes("--job");
  drain->add_option("--timeout", draining.timeout_s, "Give up waiting after so many seconds")
      ->type_name("SECONDS")
      ->check(judge_seconds);

  try {
    app.parse(has_command ? static_cast<int>(dashes - argv) : argc, argv);
    if (run->parsed() && command.empty()) throw CLI::RequiredError("COMMAND");
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    std::string mistake = error.what();
    if (run->parsed() && command.empty())
      mistake = "the command goes after --, as in `offramp run -- mpirun ./sim`";
    if (chosen.empty())
      mistake = argc > 1 ? fmt::format("'{}' is not a command", argv[1]) : "a command is needed";
    report(mistake, std::find(argv, dashes, std::string("--json")) != dashes);
    fmt::print(stderr, "{}",
               chosen.empty() ? app.help()
                              : fmt::format("Try `offramp {} --help`.\n", chosen[0]->get_name()));
    return 2;
  }
  if (run->parsed()) return cli::run(flags, launcher, command, as_json);
  if (drain->parsed()) return cli::drain(draining, as_json);
  if (check->parsed()) return cli::check(path, run_name, flags, as_json);
  if (merge->parsed()) return cli::merge(path, destination, as_json);
  if (reporter->parsed()) return cli::report_run(shown, as_json);
  if (watch->parsed()) return cli::watch_run(shown, as_json);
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
    report(error.what(), as_json);
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    std::perror("offramp: cannot write the standard output");
    return 1;
  }
  return status;
}
