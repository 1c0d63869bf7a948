#include "daemon/server/server.hpp"

#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

namespace offramp::server {
namespace {

// epoll's tokens. A client's are twice its id for its socket, and one more for its process.
constexpr std::uint64_t listener_token = UINT64_MAX;
constexpr std::uint64_t workers_token = UINT64_MAX - 1;
constexpr std::uint64_t signals_token = UINT64_MAX - 2;
constexpr std::uint64_t network_token = UINT64_MAX - 3;
constexpr std::uint64_t keeper_token = UINT64_MAX - 4;
constexpr std::uint64_t metrics_token = UINT64_MAX - 16;

constexpr int messages_in_a_turn = 64;
constexpr double beat_s = 0.5;
constexpr double mail_poll_s = 0.002;
constexpr double linger_poll_s = 0.005;
// For the rank that started this daemon to connect.
constexpr double first_client_s = 30;

os::Fd open_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, keeper::nudge_signal);
  return os::Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

}  // namespace

Server::Server(Options options, Heritage heritage, keeper::Keeper& keeper,
               const output::Backends& backends)
    : options_(std::move(options)),
      listener_(std::move(heritage.listener)),
      last_word_(std::move(heritage.last_word)),
      keeper_(keeper),
      journal_(keeper.tape()),
      backends_(backends),
      codecs_(backends.make_codecs()->available()),
      service_(heritage.service),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      signals_(open_signals()),
      inbox_(proto::max_message_bytes),
      network_(backends.make_transport),
      segments_(keeper.custody()),
      started_s_(os::now_s()) {
  listener_.take_over();
  watch(keeper.custody().fd(), keeper_token);
  watch(listener_.fd(), listener_token);
  watch(workers_.fd(), workers_token);
  watch(signals_.get(), signals_token);
  watch(network_.fd(), network_token);
  watch(exporter_.fd(), metrics_token);
  if (!options_.on_demand) export_metrics(options_.own_settings);
  if (keeper.death_count() > 0) revive();
  if (options_.is_stager) {
    sign_.emplace(options_.rendezvous, options_.node, journal_.daemon().has_sign);
    journal_.change_daemon().has_sign = true;
    await_ticket();
  }
  stop(signal_count_ = keeper.stop_signal_count());
}

void Server::watch(int fd, std::uint64_t token) {
  epoll_event event{EPOLLIN, {.u64 = token}};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    throw os_error("watch a descriptor", errno, Status::daemon);
  }
}

bool Server::serve() {
  std::array<epoll_event, 64> ready{};
  service_.say_ready();
  while (true) {
    heed_stop();
    watch_for_room();
    journal_.shorten(core_, os::now_s());
    if (should_leave()) break;
    const int count = epoll_wait(epoll_.get(), ready.data(), ready.size(), wait_ms());
    look_in_mailboxes();
    for (int i = 0; i < count; ++i) {
      const std::uint64_t token = ready[i].data.u64;
      if (token == listener_token) {
        accept_clients();
      } else if (token == workers_token) {
        workers_.run_completions();
      } else if (token == signals_token) {
        take_signal();
      } else if (token == network_token) {
        receive_letters();
      } else if (token == keeper_token) {
        epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, keeper_.custody().fd(), nullptr);
        spdlog::warn(
            "the keeper (process {}) is gone. All goes on, but if this worker dies, none takes its "
            "place",
            keeper_.pid());
      } else if (token == metrics_token) {
        exporter_.serve([this] {
          take_readings();
          return instruments_.text();
        });
      } else {
        attend(token / 2, token % 2 == 1);
      }
    }
    const double now_s = os::now_s();
    service_.show_life(now_s);
    if (now_s >= next_beat_s_) beat();
    look_for_knocks(now_s);
    if (core_ && core_->next_tick_s().value_or(INFINITY) <= now_s) feed(core::event::Tick{});
    if (monitor_.due_s() <= now_s) save_readings();
    note_rates();
  }
  const DaemonNote& own = journal_.daemon();
  const std::string summary = last_word_.leave(
      summary_json(), own.run_counts[0] + own.run_counts[1] > 0, !own.first_loss.empty());
  for (auto& [id, client] : clients_) {
    if (client.note.drain_question)
      client.connection.answer(*client.note.drain_question, Status::ok, summary);
  }
  return own.first_loss.empty();
}

// With no question, peer or watchdog there is no timer but for one that saves the last
// readings. So an idle daemon never wakes.
int Server::wait_ms() {
  double wake_s = core_ ? core_->next_tick_s().value_or(INFINITY) : INFINITY;
  if (options_.on_demand && !options_.is_stager && !journal_.daemon().was_greeted) {
    wake_s = started_s_ + first_client_s;
  }
  if (!listened_.empty()) wake_s = std::min(wake_s, os::now_s() + mail_poll_s);
  wake_s = std::min(wake_s, monitor_.due_s());
  wake_s = std::min(wake_s, service_.next_sign_of_life_s());
  if (network_.is_lingering()) wake_s = std::min(wake_s, os::now_s() + linger_poll_s);
  if (has_distant_writer() || std::any_of(clients_.begin(), clients_.end(), [](const auto& entry) {
        return entry.second.connection.has_open_question();
      })) {
    wake_s = std::min(wake_s, next_beat_s_);
  }
  return std::isinf(wake_s)
             ? -1
             : static_cast<int>(std::ceil(std::max(wake_s - os::now_s(), 0.0) * 1000));
}

bool Server::should_leave() {
  if (!runs_.empty() || !meetings_.empty() || workers_.job_count() > abandoned_count() ||
      network_.is_lingering()) {
    return false;
  }
  if (is_draining()) return true;
  return options_.on_demand && clients_.empty() &&
         (journal_.daemon().was_greeted || os::now_s() >= started_s_ + first_client_s);
}

void Server::remove_files() {
  const Listener closed = std::move(listener_);
  exporter_.remove_files();
}

void Server::accept_clients() {
  while (std::optional<Listener::Caller> caller = listener_.accept()) {
    const core::ClientId id = ++journal_.change_daemon().last_client;
    try {
      if (caller->pid < 0) throw Error(Status::daemon, caller->refusal);
      journal_.change_client(id).pid = caller->pid;
      journal_.commit();
      os::Deposit deposit = keeper_.custody().deposit(socket_name(id), caller->socket);
      add_client(id, Connection(std::move(caller->socket), std::move(deposit)));
    } catch (const Error& error) {
      spdlog::warn("a connection is refused: {}", error.what());
      journal_.remove_client(id);
      Connection(std::move(caller->socket)).answer(0, Status::daemon, error.what());
    }
  }
}

Server::Client& Server::add_client(core::ClientId id, Connection connection) {
  const ClientNote& note = journal_.clients().at(id);
  // Before Linux 5.3 there is none, and the socket alone tells of a death.
  os::Fd process(static_cast<int>(syscall(SYS_pidfd_open, note.pid, 0)));
  if (!process && errno == ESRCH) shutdown(connection.fd(), SHUT_RDWR);
  if (process) watch(process.get(), id * 2 + 1);
  watch(connection.fd(), id * 2);
  return clients_.emplace(id, Client{std::move(connection), note, std::move(process)})
      .first->second;
}

// What a dead rank had sent still counts, to the last message.
void Server::attend(core::ClientId id, bool is_dead) {
  auto found = clients_.find(id);
  if (found == clients_.end()) return;
  if (is_dead) shutdown(found->second.connection.fd(), SHUT_RDWR);
  connection_of(id)->send_queued();
  for (int i = 0; is_dead || i < messages_in_a_turn; ++i) {
    if ((found = clients_.find(id)) == clients_.end()) return;
    if (found->second.connection.has_queued()) return;
    const wire::Message* message = nullptr;
    const int result = proto::peek_packet(found->second.connection.fd(), inbox_, message);
    collect_mail(id);  // which was posted before that packet, or before the end
    if (!clients_.contains(id)) return;
    Client& client = found->second;
    if (result == -EAGAIN || result == -EINTR) return;
    if (result == -EBADMSG) return dismiss(id, "it sent what is not a message of this protocol");
    if (result < 0) return remove(id);
    ++journal_.change_client(id).packet_count;
    try {
      take_message(id, client, *message);
    } catch (const core::Violation& violation) {
      return dismiss(id, violation.reason);
    }
    journal_.commit();
    if (clients_.contains(id)) proto::drop_packet(client.connection.fd());
  }
  collect_mail(id);
}

void Server::dismiss(core::ClientId id, const std::string& reason) {
  Connection* connection = connection_of(id);
  if (connection == nullptr) return;
  spdlog::error("process {} is disconnected: {}", clients_.at(id).note.pid, reason);
  connection->answer(0, Status::daemon, "it disconnected this process, because " + reason);
  remove(id);
}

void Server::remove(core::ClientId id) {
  const auto removed = clients_.extract(id);
  if (removed.empty()) return;
  // The keeper's copy of the socket is open for a moment longer.
  const int socket = removed.mapped().connection.fd();
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, socket, nullptr);
  shutdown(socket, SHUT_RDWR);
  if (const std::optional<core::RunId> run = removed.mapped().note.run;
      run && meetings_.contains(*run) && meetings_.at(*run).host == id) {
    end_meeting(*run);
  }
  if (removed.mapped().session != nullptr) remove_reader(id, *removed.mapped().session);
  monitor_.remove_rank(id);
  journal_.remove_client(id);
  if (core_) feed(segments_.remove_client(id));
}

Connection* Server::connection_of(core::ClientId id) {
  const auto found = clients_.find(id);
  if (found == clients_.end()) return nullptr;
  touched_.insert(id);
  return &found->second.connection;
}

void Server::watch_for_room() {
  for (const core::ClientId id : std::exchange(touched_, {})) {
    const auto found = clients_.find(id);
    if (found == clients_.end()) continue;
    Client& client = found->second;
    const bool wants_to_send = client.connection.has_queued();
    if (std::exchange(client.wants_to_send, wants_to_send) == wants_to_send) continue;
    epoll_event event{wants_to_send ? EPOLLOUT : EPOLLIN, {.u64 = id * 2}};
    epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, client.connection.fd(), &event);
  }
}

void Server::take_signal() {
  signalfd_siginfo signal{};
  if (read(signals_.get(), &signal, sizeof signal) != sizeof signal) return;
  if (signal.ssi_signo == SIGTERM || signal.ssi_signo == SIGINT) keeper_.note_stop_signal();
  // A signal after `offramp drain` is the second request to stop.
  const std::uint32_t count = keeper_.stop_signal_count();
  if (std::exchange(signal_count_, count) == count) return;
  if (!is_draining())
    spdlog::info("a signal: leaving when the runs have ended; a second one ends them");
  stop(std::max(count, journal_.daemon().stop_level + 1));
}

void Server::stop(std::uint32_t level) {
  if (level > journal_.daemon().stop_level) journal_.change_daemon().stop_level = level;
}

void Server::heed_stop() {
  const std::uint32_t level = journal_.daemon().stop_level;
  const std::uint32_t before = std::exchange(heeded_level_, level);
  if (level > 0 && before == 0) {
    service_.say_draining();
    if (sign_) sign_->stop();
    if (core_) feed(core::event::Drain{});
  }
  if (level > 1 && level > before) dismiss_ranks();
}

void Server::dismiss_ranks() {
  std::vector<core::ClientId> ranks;
  for (const auto& [id, client] : clients_) {
    if (client.note.run || client.session != nullptr) ranks.push_back(id);
  }
  for (const core::ClientId id : ranks) {
    attend(id, false);
    if (proto::Mailbox* mailbox = segments_.mailbox(id)) mailbox->is_stopped = 1;
    dismiss(id, "it was told to stop");
  }
}

void Server::beat() {
  const double due_s = std::exchange(next_beat_s_, os::now_s() + beat_s);
  beat_for_readers(next_beat_s_ > due_s + 4 * beat_s);
  for (auto& [id, client] : clients_) {
    if (client.connection.has_open_question() && !client.connection.has_queued()) {
      connection_of(id)->send(0, wire::CreateHeartbeat);
    }
  }
  std::vector<core::RunId> moved;
  std::vector<core::RunId> queued;
  for (auto& [id, run] : runs_) {
    const std::uint64_t progress = run.outputs->progress();
    if (std::exchange(run.progress, progress) != progress) {
      moved.push_back(id);
    } else if (run.writing_count == 0 && idle_writers_.empty()) {
      queued.push_back(id);
    }
  }
  if (!moved.empty()) moved.insert(moved.end(), queued.begin(), queued.end());
  for (const core::RunId id : moved) feed(core::event::Progress{id});
  share_figures();
}

}  // namespace offramp::server
