// The event loop. It turns what happens into events for the core, and carries out the core's
// actions. It never waits for a client or for storage: workers do whatever may block.
//
// server.cpp has the loop and the connections, requests.cpp the messages that are not the core's,
// and actions.cpp what the core asks for.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/core/core.hpp"
#include "daemon/os/placement.hpp"
#include "daemon/os/workers.hpp"
#include "daemon/output/run_outputs.hpp"
#include "daemon/server/connection.hpp"
#include "daemon/server/listener.hpp"
#include "daemon/server/segment_store.hpp"

namespace offramp::server {

struct Options {
  bool on_demand = false;                          // leave when the runs have
  std::map<std::string, std::string> flags;        // as config::Sources has them
  std::map<std::string, std::string> environment;  // its own, which beats a run's
  std::string node;
  std::string log_path;
};

class Server {
 public:
  // SIGTERM and SIGINT must be blocked in every thread.
  Server(Options options, Listener listener, const output::Backends& backends);

  // Returns when the daemon should leave: false if any step was lost.
  bool serve();

 private:
  struct Client {
    Connection connection;
    pid_t pid;
    os::Fd process;  // a forked child may keep the socket open after the rank's death
    bool is_greeted = false;
    bool has_joined = false;
    bool has_job = false;
    bool wants_to_send = false;
    std::string config_text = {};
    std::optional<core::RunId> run = {};  // that it has opened or joined
    std::optional<std::uint32_t> drain_question = {};
  };

  struct Run {
    std::shared_ptr<output::RunOutputs> outputs;
    std::vector<pid_t> ranks = {};
    std::set<std::string> unmatched =
        {};                           // patterns and names of the config that no variable has met
    std::set<std::string> said = {};  // so that a warning is logged once
    std::size_t writing_count = 0;
    std::uint64_t progress = 0;
  };

  // server.cpp
  void watch(int fd, std::uint64_t token);
  int wait_ms() const;
  void accept_clients();
  void attend(core::ClientId id, bool is_dead);
  void dismiss(core::ClientId id, const std::string& reason);
  void remove(core::ClientId id);
  void watch_for_room();
  void take_signal();
  void beat();
  bool should_leave() const;
  // nullptr if the client is gone.
  Connection* connection_of(core::ClientId id);
  template <typename Build>
  void send(core::Asker asker, Build build, os::Fd passed = {}) {
    if (Connection* connection = connection_of(asker.client)) {
      connection->send(asker.question, build, std::move(passed));
    }
  }

  // requests.cpp. These throw core::Violation.
  void take_message(core::ClientId id, Client& client, const wire::Message& message);
  void open_run(core::Asker asker, Client& client, const wire::Open& open);
  void adopt_run(core::Asker asker, core::RunId id, std::uint32_t rank_count,
                 std::shared_ptr<output::RunOutputs> outputs);
  void join_run(core::Asker asker, Client& client, const wire::Join& join);
  void read_last_step(core::Asker asker, Client& client, std::uint32_t output);
  void read_stored(core::Asker asker, Client& client, const wire::Read& read);
  void send_stored(core::Asker asker, const core::Outcome& step,
                   const output::StoredVariable& variable, os::Fd values);
  std::shared_ptr<output::RunOutputs> outputs_of(const Client& client);
  // Runs job on a worker. If it throws, that is the answer.
  void answer_by_job(core::Asker asker, Client& client, os::Workers::Job job);
  std::string status_json() const;
  std::string summary_json() const;

  // actions.cpp
  void feed(core::Event event);
  void act(core::action::Answer& answer);
  void act(core::action::Grant& grant);
  void act(core::action::LookAgain& look);
  void act(core::action::NoRoom& no_room);
  void act(core::action::Skip& skip);
  void act(core::action::Fault& fault);
  void act(core::action::Hold& hold);
  void act(core::action::Dismiss& dismissal);
  void act(core::action::Retire& retire);
  void act(core::action::TakeBack& order);
  void act(core::action::Free& order);
  void act(core::action::Write& order);
  void act(core::action::Publish& order);
  void act(core::action::RunStarted& started);
  void act(core::action::RunDeserted& deserted);
  void act(core::action::CloseOutputs& order);
  void act(core::action::RunEnded& ended);
  static void act(core::action::Log& log);
  void deliver(const core::action::Grant& grant, const std::function<os::Fd()>& make);
  void warn_once(core::RunId run, const std::vector<std::string>& warnings);

  Options options_;
  Listener listener_;
  const output::Backends& backends_;
  std::set<config::Codec> codecs_;
  os::Topology topology_;
  os::Fd epoll_;
  os::Fd signals_;
  std::vector<std::uint8_t> inbox_;

  // The first run settles these.
  std::optional<config::Daemon> settings_;
  std::optional<core::Core> core_;
  std::optional<os::Placement> placement_;
  std::uint64_t workspace_bytes_ = 0;

  core::ClientId last_client_ = 0;
  std::map<core::ClientId, Client> clients_;
  std::set<core::ClientId> touched_;  // sent to since watch_for_room
  std::map<core::RunId, Run> runs_;
  SegmentStore segments_;
  std::deque<core::Event> events_;
  bool is_feeding_ = false;
  std::vector<std::shared_ptr<output::StepWriter>> idle_writers_;

  double started_s_;
  double next_beat_s_ = 0;
  bool is_draining_ = false;
  std::uint64_t run_count_ = 0;
  core::Tally tally_{};  // of the runs that have ended
  std::string first_loss_;

  // Last, so that its threads end before what they use.
  os::Workers workers_;
};

}  // namespace offramp::server
