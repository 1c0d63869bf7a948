// `offramp run`: a daemon of its own for one command, which is drained when the command has ended.
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "daemon/config/load.hpp"
#include "daemon/os/error.hpp"
#include "tools/cli/control.hpp"

namespace offramp::cli {
namespace {

constexpr double start_timeout_s = 60;
constexpr double report_every_s = 5;

sigset_t signal_set(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

// The daemon gets a session of its own, so that ^C ends the command but not its output. If this
// process is killed, the daemon drains and leaves.
pid_t start(const std::vector<std::string>& command, bool is_daemon) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const pid_t pid = fork();
  if (pid < 0) throw os_error("start " + command[0]);
  if (pid > 0) return pid;
  if (is_daemon) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
  } else {
    const sigset_t none = signal_set({});
    sigprocmask(SIG_SETMASK, &none, nullptr);
  }
  execvp(arguments[0], arguments.data());
  const int code = errno;
  fmt::print(stderr, "offramp: cannot run {}: {}\n", printable(command[0]), std::strerror(code));
  _exit(code == ENOENT ? 127 : 126);
}

std::vector<std::string> daemon_command(const Flags& flags) {
  const char* chosen = std::getenv("OFFRAMP_DAEMON");
  std::vector<std::string> command{
      chosen != nullptr && *chosen != '\0'
          ? chosen
          : std::filesystem::read_symlink("/proc/self/exe").replace_filename("offrampd"),
      "--quiet"};
  for (const auto& [name, value] : flags) command.push_back(fmt::format("--{}={}", name, value));
  return command;
}

Control await_daemon(pid_t daemon, const os::Fd& folder, const std::string& socket) {
  for (const double deadline_s = os::now_s() + start_timeout_s; os::now_s() < deadline_s;
       usleep(2000)) {
    if (std::optional<Control> control = Control::connect(folder, socket))
      return std::move(*control);
    if (waitpid(daemon, nullptr, WNOHANG) != 0) break;
  }
  throw Error(Status::daemon, "the daemon did not start");
}

// Passes on signals, but for those that a terminal has sent the command too.
int await_command(pid_t command, const sigset_t& signals) {
  int status = 0;
  while (waitpid(command, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    if (sigwaitinfo(&signals, &signal) > 0 && signal.si_signo != SIGCHLD &&
        signal.si_code != SI_KERNEL) {
      kill(command, signal.si_signo);
    }
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

// Has no deadline, since the daemon has the only copy. It says what it waits for, and ^C ends the
// wait but not the writing.
Json drain(Control& control, const os::Fd& folder, const std::string& socket) {
  control.drain();
  while (true) {
    if (std::optional<Json> summary = control.await_summary(report_every_s)) return *summary;
    try {
      std::optional<Control> asking = Control::connect(folder, socket);
      const Json runs = asking ? asking->status()["runs"] : Json::array();
      for (const Json& run : runs) {
        const std::string wait = run["waits_for"];
        fmt::print(stderr, "offramp: waiting for run '{}': {}\n", printable(run["name"]),
                   wait.empty() ? "it has not closed" : printable(wait));
      }
    } catch (const Error& error) {
      if (error.status() != Status::not_found) fmt::print(stderr, "offramp: {}\n", error.what());
    }
  }
}

}  // namespace

int run(const Flags& flags, const std::vector<std::string>& command, bool as_json) {
  config::load_daemon(flags);
  const os::Fd folder = open_runtime_folder();
  setenv("OFFRAMP_JOB", fmt::format("run-{}", getpid()).c_str(), 1);
  const std::string socket = proto::local_address().socket_name.data();

  std::signal(SIGCHLD, SIG_DFL);
  const sigset_t signals =
      signal_set({SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2});
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  const pid_t daemon = start(daemon_command(flags), true);
  Control control = await_daemon(daemon, folder, socket);
  const int command_status = await_command(start(command, false), signals);
  const sigset_t interrupt = signal_set({SIGINT});
  sigprocmask(SIG_UNBLOCK, &interrupt, nullptr);

  Json summary;
  try {
    summary = drain(control, folder, socket);
  } catch (const Error&) {
    summary = {{"runs", nullptr},
               {"steps", nullptr},
               {"error", "the daemon has died: steps that are not in a manifest are lost"}};
  }
  waitpid(daemon, nullptr, 0);
  summary["command_status"] = command_status;
  summary["ok"] = command_status == 0 && summary["error"].is_null();
  if (as_json) {
    print(summary);
  } else if (!summary["error"].is_null()) {
    fmt::print(stderr, "offramp: {}\n", printable(summary["error"]));
  } else if (summary["runs"] == 0 && command_status == 0) {
    fmt::print(stderr, "offramp: the command opened no run on this daemon\n");
  } else if (summary["steps"]["skipped"] != 0) {
    fmt::print(stderr, "offramp: steps were skipped: {}\n", describe_counts(summary["steps"]));
  }
  return command_status != 0 ? command_status : summary["error"].is_null() ? 0 : 1;
}

}  // namespace offramp::cli
