// Carries letters between this daemon and its peers, for any number of runs, and keeps everybody
// else out. The event loop's thread only, but for `transport`.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "daemon/core/messages.hpp"
#include "daemon/os/handles.hpp"
#include "daemon/peers/contacts.hpp"
#include "daemon/peers/papers.hpp"

namespace offramp::peers {

class Network {
 public:
  using MakeTransport = std::function<std::unique_ptr<Transport>(const NetworkChoice&)>;

  explicit Network(MakeTransport make);

  // Opens it the first time, which takes a while. Throws Error.
  std::shared_ptr<Transport> transport(const NetworkChoice& choice);

  // From now on the holders of the ticket are heard.
  void attend(const Ticket& ticket, std::shared_ptr<Transport> transport);
  // And can be written to.
  std::shared_ptr<Contacts> seat(std::uint64_t run, core::MemberId self,
                                 const std::vector<Card>& members);
  // What was queued for the member's last worker is dropped.
  void relocate(std::uint64_t run, const core::Comeback& comeback);
  // What has been sent still has a moment to leave.
  void leave(std::uint64_t run);
  bool is_lingering();

  // Throws Error if the letter cannot be queued; then no later one to that member arrives.
  void send(std::uint64_t run, core::MemberId to, const Message& letter);

  struct Arrival {
    std::uint64_t run = 0;
    core::MemberId from = 0;
    core::MemberId to = 0;
    Message letter;
  };
  // Readable when there may be some. Each kind of stranger is added to refusals once.
  int fd() const { return epoll_.get(); }
  std::vector<Arrival> receive(std::vector<std::string>& refusals);

  struct Traffic {
    std::size_t partners = 0;  // the members that it has sent letters to
    std::uint64_t sent_bytes = 0;
  };
  Traffic traffic(std::uint64_t run) const;

 private:
  struct Circle {
    Secret secret;
    std::shared_ptr<Transport> transport;
    std::optional<core::MemberId> self = {};
    std::shared_ptr<Contacts> contacts = {};
    std::map<core::MemberId, std::uint32_t> lives = {};  // but for those that are 0
    // Apart, since a new worker is heard before it is known where to answer.
    std::map<core::MemberId, Link> incoming = {};
    std::map<core::MemberId, Link> outgoing = {};
    std::uint64_t sent_bytes = 0;
    double left_s = 0;
  };

  // Why it is refused, if it is.
  std::string take(const Packet& packet, std::vector<Arrival>& arrivals);

  MakeTransport make_;
  os::Fd epoll_;
  std::mutex transports_mutex_;
  std::map<NetworkChoice, std::shared_ptr<Transport>> transports_;
  std::set<std::shared_ptr<Transport>> watched_;
  std::map<std::uint64_t, Circle> circles_;
  std::deque<Circle> lingering_;
  std::deque<std::uint64_t> left_;  // the latest runs, whose last packets are no strangers
  std::set<std::string> refused_;
};

}  // namespace offramp::peers
