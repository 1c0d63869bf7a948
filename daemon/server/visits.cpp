// How a reader's daemon reaches a run: as one of its members, or through its doorway as a guest.
// A guest speaks to member 0 alone, has no part in the run, and may go at any time.
#include <spdlog/spdlog.h>

#include <random>

#include "daemon/peers/letters.hpp"
#include "daemon/server/server.hpp"

namespace offramp::server {
namespace {

using Completion = os::Workers::Completion;

constexpr double look_for_knocks_s = 0.25;
// Each one's link is kept to the run's end, so that its packets cannot be replayed.
constexpr std::size_t max_guests = 65'536;

core::MemberId new_guest_number() {
  std::random_device device;
  return std::uniform_int_distribution<core::MemberId>(proto::max_members,
                                                       core::Envelope::everyone - 1)(device);
}

}  // namespace

// ---- The run's side ----

void Server::open_doorway(core::RunId id) {
  Run& run = runs_.at(id);
  if (!run.outputs->config().stream.is_enabled) return;
  workers_.submit([this, id, doorway = run.doorway]() -> Completion {
    try {
      doorway->light();
      return [this, id] {
        if (runs_.contains(id)) runs_.at(id).awaits_knock = true;
      };
    } catch (const Error& error) {
      return [this, id, text = std::string(error.what())] {
        warn_once(id, {"live readers will not find it: " + text});
      };
    }
  });
}

// Whenever the daemon is awake anyway: it sets no timer for this.
void Server::look_for_knocks(double now_s) {
  for (auto& [id, run] : runs_) {
    if (!run.awaits_knock || now_s < run.looked_s + look_for_knocks_s) continue;
    run.looked_s = now_s;
    run.awaits_knock = false;
    workers_.submit([this, id = id, doorway = run.doorway, keys = run.keys, outputs = run.outputs,
                     has_network = run.contacts != nullptr]() -> Completion {
      try {
        const std::optional<std::uint64_t> host = doorway->find_knock();
        if (!host) {
          return [this, id] {
            if (runs_.contains(id)) runs_.at(id).awaits_knock = true;
          };
        }
        if (has_network) return [this, id] { hand_out_keys(id, nullptr); };
        const config::Daemon& settings = outputs->config().daemon;
        keys->ticket = {id,
                        peers::new_secret(),
                        {settings.provider, settings.interface, *host == proto::host_identity()},
                        settings.peer_timeout_s};
        return [this, id, transport = network_.transport(keys->ticket.network)] {
          hand_out_keys(id, transport);
        };
      } catch (const std::exception& error) {
        return [this, id, text = std::string(error.what())] {
          warn_once(id, {"readers on other nodes cannot reach it: " + text});
        };
      }
    });
  }
}

void Server::hand_out_keys(core::RunId id, const std::shared_ptr<peers::Transport>& transport) {
  const auto found = runs_.find(id);
  if (found == runs_.end()) return;
  Run& run = found->second;
  if (transport != nullptr) {
    run.keys->setup.members[0].address = transport->address();
    network_.attend(run.keys->ticket, transport);
    run.contacts = network_.seat(id, 0, run.keys->setup.members);
  }
  spdlog::info("run '{}': readers on other nodes are let in, over {}", run.outputs->name(),
               run.contacts->transport().description());
  workers_.submit([this, id, doorway = run.doorway, keys = run.keys]() -> Completion {
    try {
      doorway->hand_out(*keys);
      return [] {};
    } catch (const Error& error) {
      return [this, id, text = std::string(error.what())] {
        warn_once(id, {"readers on other nodes cannot reach it: " + text});
      };
    }
  });
}

void Server::take_direct_letter(const peers::Network::Arrival& arrival, std::size_t member_count) {
  try {
    const peers::Direct letter = peers::read_direct(arrival.letter, member_count);
    if (const auto* reply = std::get_if<core::message::Reply>(&letter);
        reply != nullptr && arrival.from == 0) {
      return take_reply(arrival.run, *reply);
    }
    const auto* asked = std::get_if<core::message::Request>(&letter);
    const auto run = runs_.find(arrival.run);
    if (asked == nullptr || run == runs_.end()) return;
    std::set<core::MemberId>& guests = run->second.guests;
    if (arrival.from >= member_count && !guests.contains(arrival.from)) {
      if (guests.size() == max_guests) throw Error(Status::memory, "it has had too many guests");
      run->second.contacts->add_guest(arrival.from, asked->address);
      guests.insert(arrival.from);
    }
    feed(core::event::Requested{arrival.run, arrival.from, *asked});
  } catch (const std::exception& error) {
    warn_once(arrival.run, {fmt::format("a letter about a reader is refused: {}", error.what())});
  }
}

// ---- The reader's side ----

void Server::begin_visit(core::RunId id, const output::Path& directory, bool may_be_guest) {
  const auto found = runs_.find(id);
  const auto known = visits_.find(id);
  if (found != runs_.end()) {
    const Run& run = found->second;
    Visit& visit = visits_[id];
    visit.config = {run.outputs, &run.outputs->config()};
    visit.rank_count = core_->policy(id).rank_count;
    visit.self = run.self;
    visit.contacts = run.contacts;
    return;
  }
  if (!may_be_guest || is_draining() || meetings_.contains(id) ||
      (known != visits_.end() && known->second.self < proto::max_members)) {
    throw Error(Status::not_found, "the run has ended");
  }
  if (known != visits_.end()) return;
  visits_[id].self = new_guest_number();
  workers_.submit([this, id, directory, is_over = visits_[id].is_over]() -> Completion {
    try {
      std::optional<Keys> keys = await_keys(directory, id, *is_over);
      if (!keys) return [] {};
      keys->setup.sources.codecs = codecs_;
      const auto config =
          std::make_shared<const config::Config>(load_run_config(keys->setup.sources));
      return [=, this, transport = network_.transport(keys->ticket.network)] {
        if (!*is_over) enter_as_guest(*keys, config, transport);
      };
    } catch (const std::exception& error) {
      return [this, id, is_over, text = std::string(error.what())] {
        if (*is_over) return;
        for (const core::ClientId reader : std::set(visits_.at(id).readers)) {
          take_reply(id, {core::message::Reply::Kind::end, reader, Status::daemon,
                          "the writer cannot be reached from this node: " + text});
        }
      };
    }
  });
}

void Server::enter_as_guest(const Keys& keys, std::shared_ptr<const config::Config> config,
                            std::shared_ptr<peers::Transport> transport) {
  const core::RunId id = keys.ticket.run;
  Visit& visit = visits_.at(id);
  network_.attend(keys.ticket, std::move(transport));
  visit.contacts = network_.seat(id, visit.self, keys.setup.members);
  visit.config = std::move(config);
  visit.rank_count = keys.setup.rank_count;
  for (const core::ClientId reader : std::set(visit.readers)) introduce_reader(reader);
}

void Server::end_visit(core::RunId id) {
  *visits_.extract(id).mapped().is_over = true;
  if (!runs_.contains(id)) network_.leave(id);
}

bool Server::has_distant_writer() const {
  return std::ranges::any_of(visits_, [](const auto& entry) { return entry.second.self != 0; });
}

// Whoever was not listening cannot say that the writer was silent.
void Server::beat_for_readers(bool has_slept) {
  const double now_s = os::now_s();
  for (const auto& [id, visit] : visits_) {
    if (visit.self == 0 || visit.config == nullptr) continue;
    const double timeout_s = visit.config->daemon.peer_timeout_s;
    for (const core::ClientId reader : visit.readers) {
      Session& session = *session_of(reader);
      if (has_slept) session.heard_s = now_s;
      if (session.verdict) continue;
      if (now_s > session.heard_s + timeout_s) {
        give_up_writer(reader, fmt::format("its daemon was silent for {:g} s", timeout_s));
      } else {
        request(id, reader, {core::message::Request::Kind::beat});
      }
    }
  }
}

}  // namespace offramp::server
