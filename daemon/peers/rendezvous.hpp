// How a run and its stagers find each other, although no rank is on their nodes: in a folder that
// they all see, and that is their user's alone.
//
//   NAME.stager    a stager waits. It leaves when this is removed
//   RUN.ticket     member 0 wants stagers. It stays until the run has opened, or has failed to
//   RUN.NAME.card  a stager's answer, or why it has none
//
// Every call may block, and throws Error.
#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/core/messages.hpp"
#include "daemon/peers/papers.hpp"

namespace offramp::peers {

// A run's side.
class Invitation {
 public:
  // With is_own, the folder goes when this does.
  Invitation(std::filesystem::path folder, bool is_own);
  Invitation(const Invitation&) = delete;
  Invitation& operator=(const Invitation&) = delete;
  ~Invitation();

  // Waits for so many stagers, up to the ticket's timeout for their signs and again for their
  // cards. The ticket is for one host no more if any of them is on another.
  std::vector<Card> gather(std::size_t count, Ticket& ticket);

 private:
  std::filesystem::path folder_;
  bool is_own_;
  std::string run_;
};

// A stager's side.
class Sign {
 public:
  // With is_up, a dead worker has put it there, and it may have been removed since.
  Sign(std::filesystem::path folder, std::string name, bool is_up = false);
  Sign(const Sign&) = delete;
  Sign& operator=(const Sign&) = delete;
  ~Sign();

  struct News {
    std::optional<Ticket> ticket;       // a new one
    std::vector<std::uint64_t> closed;  // accepted, and now withdrawn or too old
  };
  // Nothing once the sign is gone, or stop was called, or after timeout_s with no ticket open. A
  // ticket that it cannot read is refused.
  std::optional<News> await_news(double timeout_s);
  void accept(const Ticket& ticket, const Card& card);
  void refuse(const Ticket& ticket, const std::string& reason);

  // Any thread.
  void stop() { is_stopped_ = true; }

 private:
  std::vector<std::uint64_t> close_tickets(const std::set<std::string>& present);
  std::filesystem::path card_path(const std::string& run) const;

  std::filesystem::path folder_;
  std::string name_;
  std::set<std::string> seen_;
  std::map<std::uint64_t, double> deadlines_s_;  // of the accepted tickets
  std::atomic<bool> is_stopped_ = false;
};

// A member's new worker tells its neighbours where it is. If one of those has a new worker too,
// neither knows where to write. So each puts its card in a folder that all members see, and then
// reads the others': of two that do, at least one finds the other.
std::vector<core::Comeback> swap_cards(const std::filesystem::path& folder, core::MemberId self,
                                       const Card& own, std::size_t member_count);
// Does not throw. The last to go removes the folder.
void take_card_back(const std::filesystem::path& folder, core::MemberId self);

}  // namespace offramp::peers
