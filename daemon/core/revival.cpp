// What the core does when a new worker has taken it over from the journal. It knows all that it was
// told, but not which of its last actions were done, and no task that it waits for will come back.
// To its runs that is one more change of epoch, after which everything is said and begun again.
#include "daemon/core/core.hpp"

namespace offramp::core {

void Core::on(event::Revived& event) {
  crew_.forget_all();
  for (const SegmentId segment : event.taken_back) arena_.remove(segment);
  for (const SegmentId segment : std::exchange(loans_, {}))
    arena_.release(Place{segment}, actions_);
  arena_.retire_again(actions_);
  for (auto& [id, client] : clients_) client.is_held = false;
  for (auto& [id, wait] : waits_) wait.is_taking_back = false;
  for (auto& [id, entry] : runs_) {
    entry.progress_s = now_s_;
    entry.told_deserted = false;
    entry.member->revive(event.addresses[id], now_s_);
  }
  may_answer_ = true;
}

void Core::on(event::CameBack& event) {
  if (Member* member = member_of(event.run)) member->team().merge({{}, event.comebacks}, now_s_);
}

std::set<ClientId> Core::known_clients() const {
  std::set<ClientId> known;
  for (const auto& [id, client] : clients_) known.insert(id);
  for (const auto& [id, segments] : leases_) known.insert(id);
  for (const auto& [id, entry] : runs_) {
    if (!entry.awaited.empty()) known.insert(entry.opener);
  }
  return known;
}

void Member::revive(const std::string& address, double now_s) {
  now_s_ = now_s;
  tables_.clear();
  unexposed_.clear();
  is_analysing_ = false;
  is_closing_ = closing_fault_.has_value();
  team_.come_back(address, now_s);
  steering_.revive();
  exchanges_.revive();
  if (leader_) leader_->revive();
  if (audience_) audience_->dismiss_all(readers_cut_off);
}

// A publish may have stopped anywhere, so it is done again with the same files.
void Leader::revive() {
  for (Output& output : outputs_) {
    const std::int64_t through = output.publishing ? output.publishing->through : -1;
    for (auto it = output.drafts.begin(); it != output.drafts.upper_bound(through); ++it)
      it->second.outcome.is_repeat = true;
    output.publishing.reset();
    for (const bool in_fallback : {false, true}) output.patience.set_stuck(in_fallback, false);
    for (const FileId& file : std::exchange(output.stranded, {}))
      actions_.emplace_back(action::Discard{run_, file});
  }
}

}  // namespace offramp::core
