// Dedicated nodes: how a run comes by its stagers, and how a stager waits for runs.
#include <spdlog/spdlog.h>

#include <cmath>
#include <thread>

#include "daemon/os/process.hpp"
#include "daemon/server/server.hpp"

namespace offramp::server {
namespace {

using Completion = os::Workers::Completion;

// More would only contend for the storage, and each has a workspace.
constexpr std::uint32_t max_default_stager_cores = 8;
// For the daemon that started this stager to invite it.
constexpr double first_ticket_s = 60;

}  // namespace

// On a worker.
void Server::gather_stagers(Meeting& meeting) {
  const config::Daemon& settings = meeting.outputs->config().daemon;
  const bool starts_them = settings.rendezvous.empty();
  const std::string tag = fmt::format("{:016x}", meeting.ticket.run).substr(0, 6);
  const output::Path folder =
      starts_them ? options_.runtime_directory / ("stagers-" + tag) : settings.rendezvous;
  meeting.invitation = std::make_shared<peers::Invitation>(folder, starts_them);
  if (starts_them) {
    meeting.warnings.push_back(
        fmt::format("nodes = {} with no `rendezvous`: the stagers run on rank 0's host, beside it",
                    settings.nodes));
    for (int i = 0; i < settings.nodes; ++i) {
      os::start_sibling({"--on-demand", "--stager", "--rendezvous=" + folder.string()},
                        fmt::format("OFFRAMP_NODE=stager{}-{}", i + 1, tag));
    }
  }
  meeting.setup.members = meeting.invitation->gather(settings.nodes, meeting.ticket);
}

std::uint32_t Server::stager_cores() const {
  const config::Daemon own = config::load_daemon(options_.flags, options_.environment);
  const bool is_told =
      options_.flags.contains("cores") || options_.environment.contains("OFFRAMP_CORES");
  return is_told && own.cores > 0 ? own.cores
                                  : std::min(topology_.core_count(), max_default_stager_cores);
}

// A worker has the sign for as long as the daemon takes runs, so until then it does not leave.
void Server::await_ticket() {
  workers_.submit([this]() -> Completion {
    std::optional<peers::Sign::News> news;
    try {
      news = sign_->await_news(options_.on_demand ? first_ticket_s : INFINITY);
      if (news && news->ticket) {
        return
            [this, ticket = *news->ticket, transport = network_.transport(news->ticket->network)] {
              if (runs_.contains(ticket.run)) return await_ticket();  // a dead worker has taken it
              network_.attend(ticket, transport);
              meetings_.emplace(ticket.run, Meeting{ticket});
              accept_ticket(ticket, {options_.node, transport->address(), stager_cores()});
            };
      }
    } catch (const std::exception& error) {
      spdlog::error("{}", error.what());
      try {
        if (news && news->ticket) sign_->refuse(*news->ticket, error.what());
      } catch (const Error& second) {
        spdlog::error("{}", second.what());
      }
    }
    return [this, news] {
      // Those runs have failed to open, or have enough stagers without this one.
      std::vector<core::RunId> vain;
      for (const auto& [id, meeting] : meetings_) {
        if (meeting.contacts == nullptr &&
            (!news || std::count(news->closed.begin(), news->closed.end(), id) > 0)) {
          vain.push_back(id);
        }
      }
      for (const core::RunId id : vain) end_meeting(id);
      news && !options_.on_demand ? await_ticket() : stop(1);
    };
  });
}

void Server::accept_ticket(const peers::Ticket& ticket, const peers::Card& card) {
  workers_.submit([this, ticket, card]() -> Completion {
    try {
      sign_->accept(ticket, card);
    } catch (const Error& error) {
      spdlog::error("{}", error.what());
    }
    return [this] { await_ticket(); };
  });
}

}  // namespace offramp::server
