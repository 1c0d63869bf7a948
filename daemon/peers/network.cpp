#include "daemon/peers/network.hpp"

#include <fmt/format.h>
#include <sys/epoll.h>

#include "daemon/os/error.hpp"
#include "proto/limits.hpp"

namespace offramp::peers {
namespace {

constexpr double linger_s = 2;
constexpr std::size_t max_left = 256;
constexpr std::size_t max_refusals = 16;

}  // namespace

Network::Network(MakeTransport make)
    : make_(std::move(make)), epoll_(epoll_create1(EPOLL_CLOEXEC)) {}

std::shared_ptr<Transport> Network::transport(const NetworkChoice& choice) {
  const std::lock_guard lock(transports_mutex_);
  if (!transports_.contains(choice)) transports_.emplace(choice, make_(choice));
  return transports_.at(choice);
}

void Network::attend(const Ticket& ticket, std::shared_ptr<Transport> transport) {
  if (epoll_event event{EPOLLIN, {}};
      !watched_.contains(transport) &&
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, transport->fd(), &event) != 0) {
    throw os_error("watch the network", errno, Status::daemon);
  }
  watched_.insert(transport);
  circles_.insert_or_assign(ticket.run, Circle{ticket.secret, std::move(transport)});
}

std::shared_ptr<Contacts> Network::seat(std::uint64_t run, core::MemberId self,
                                        const std::vector<Card>& members) {
  Circle& circle = circles_.at(run);
  std::vector<std::string> addresses;
  addresses.reserve(members.size());
  for (const Card& card : members) addresses.push_back(card.address);
  circle.self = self;
  return circle.contacts = std::make_shared<Contacts>(circle.transport, std::move(addresses));
}

void Network::leave(std::uint64_t run) {
  auto circle = circles_.extract(run);
  if (circle.empty()) return;
  left_.push_back(run);
  if (left_.size() > max_left) left_.pop_front();
  circle.mapped().left_s = os::now_s();
  lingering_.push_back(std::move(circle.mapped()));
}

bool Network::is_lingering() {
  std::erase_if(lingering_, [](const Circle& circle) {
    return os::now_s() > circle.left_s + linger_s ||
           std::all_of(circle.written_to.begin(), circle.written_to.end(), [&](core::MemberId to) {
             return circle.transport->has_sent(circle.contacts->peer(to));
           });
  });
  return !lingering_.empty();
}

Link& Network::link(std::uint64_t run, Circle& circle, core::MemberId other) {
  return circle.links.try_emplace(other, circle.secret, run, circle.self.value(), other)
      .first->second;
}

void Network::send(std::uint64_t run, core::MemberId to, const Message& letter) {
  Circle& circle = circles_.at(run);
  const PeerId peer = circle.contacts->peer(to);
  circle.written_to.insert(to);
  circle.sent_bytes += letter.size();
  for (Packet& packet : link(run, circle, to).seal(letter)) {
    if (!circle.transport->send(peer, std::move(packet))) {
      throw Error(Status::daemon, "its daemon does not take the messages that are queued for it");
    }
  }
}

std::string Network::take(const Packet& packet, std::vector<Arrival>& arrivals) {
  const std::optional<Header> header = header_of(packet);
  if (!header) return "it is not offramp's";
  if (header->protocol != proto::peer_protocol_version) {
    return fmt::format("it is of peer protocol {}, not {}", header->protocol,
                       proto::peer_protocol_version);
  }
  const auto found = circles_.find(header->run);
  if (found == circles_.end()) {
    return std::find(left_.begin(), left_.end(), header->run) != left_.end()
               ? ""
               : "it is of a run that this daemon does not serve";
  }
  Circle& circle = found->second;
  if (!circle.links.contains(header->from) && !is_genuine(packet, circle.secret)) {
    return "its sender does not have the run's secret";
  }
  if (!circle.self) circle.self = header->to;  // this is how a member learns its number
  std::optional<std::vector<Message>> letters =
      link(header->run, circle, header->from).open(packet);
  if (!letters) return "it is forged, sent twice, or meant for another daemon";
  for (Message& letter : *letters) {
    arrivals.push_back({header->run, header->from, header->to, std::move(letter)});
  }
  return "";
}

std::vector<Network::Arrival> Network::receive(std::vector<std::string>& refusals) {
  std::vector<Arrival> arrivals;
  for (const std::shared_ptr<Transport>& transport : watched_) {
    for (const Packet& packet : transport->receive()) {
      std::string refusal = take(packet, arrivals);
      if (!refusal.empty() && refused_.size() < max_refusals && refused_.insert(refusal).second) {
        refusals.push_back(std::move(refusal));
      }
    }
  }
  return arrivals;
}

Network::Traffic Network::traffic(std::uint64_t run) const {
  const auto found = circles_.find(run);
  return found != circles_.end()
             ? Traffic{found->second.written_to.size(), found->second.sent_bytes}
             : Traffic{};
}

}  // namespace offramp::peers
