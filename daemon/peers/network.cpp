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
  for (const Card& card : members) {
    if (card.life > 0) circle.lives[static_cast<core::MemberId>(addresses.size())] = card.life;
    addresses.push_back(card.address);
  }
  circle.self = self;
  return circle.contacts = std::make_shared<Contacts>(circle.transport, std::move(addresses));
}

void Network::relocate(std::uint64_t run, const core::Comeback& comeback) {
  Circle& circle = circles_.at(run);
  circle.lives[comeback.member] = comeback.life;
  circle.outgoing.erase(comeback.member);
  circle.contacts->relocate(comeback.member, comeback.address);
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
           std::ranges::all_of(circle.outgoing, [&](const auto& link) {
             return circle.transport->has_sent(circle.contacts->peer(link.first));
           });
  });
  return !lingering_.empty();
}

void Network::send(std::uint64_t run, core::MemberId to, const Message& letter) {
  const auto found = circles_.find(run);
  if (found == circles_.end()) throw Error(Status::daemon, "the run has no network");
  Circle& circle = found->second;
  const PeerId peer = circle.contacts->peer(to);
  const core::MemberId self = circle.self.value();
  Link& link = circle.outgoing
                   .try_emplace(to, circle.secret, run, self, to,
                                Lives{circle.lives[self], circle.lives[to]})
                   .first->second;
  circle.sent_bytes += letter.size();
  for (Packet& packet : link.seal(letter)) {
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
  auto link = circle.incoming.find(header->from);
  const bool is_new =
      link == circle.incoming.end() || link->second.others_life() != header->lives.from;
  if (is_new && !is_genuine(packet, circle.secret))
    return "its sender does not have the run's secret";
  if (!circle.self) circle.self = header->to;  // this is how a member learns its number
  if (is_new) {
    const Lives lives{circle.lives[*circle.self], header->lives.from};
    // From or for a worker that has died.
    if (header->lives.to != lives.from ||
        (link != circle.incoming.end() && lives.to < link->second.others_life())) {
      return "";
    }
    link = circle.incoming
               .insert_or_assign(header->from, Link(circle.secret, header->run, *circle.self,
                                                    header->from, lives))
               .first;
  }
  std::optional<std::vector<Message>> letters = link->second.open(packet);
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
  return found != circles_.end() ? Traffic{found->second.outgoing.size(), found->second.sent_bytes}
                                 : Traffic{};
}

}  // namespace offramp::peers
