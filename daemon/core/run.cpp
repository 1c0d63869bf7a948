#include "daemon/core/run.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace offramp::core {
namespace {

// Steps that are small enough never fill the arena, so their number is limited too.
constexpr std::size_t max_queued_steps = 512;               // then ranks are held
constexpr std::size_t max_queued_steps_if_skipping = 4096;  // then steps are skipped
constexpr std::size_t max_queued_records = 65'536;          // of skipped steps too
constexpr std::size_t max_history = 16'384;
constexpr std::size_t max_steps_in_publish = 256;

}  // namespace

Run::Run(RunId id, RunPolicy policy, Arena& arena, Actions& actions)
    : id_(id),
      policy_(std::move(policy)),
      arena_(arena),
      actions_(actions),
      ranks_(policy_.rank_count, -1),
      ranks_at_{{-1, policy_.rank_count}},
      outputs_(policy_.outputs.size()) {
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (policy_.outputs[i].skips) skipping_ |= output_bit(i);
  }
}

OutputSet Run::due(std::int64_t number) const {
  OutputSet outputs = 0;
  for (std::size_t i = 0; i < outputs_.size() && number >= 0; ++i) {
    if (number % policy_.outputs[i].every == 0) outputs |= output_bit(i);
  }
  return outputs;
}

Run::Pending* Run::find_or_open(std::int64_t number, double time) {
  const OutputSet outputs = due(number);
  if (outputs == 0) return nullptr;
  require(number > frontier(), "a complete step does not change");
  Pending& pending = steps_[number];
  if (pending.step == nullptr) {
    pending.step = std::make_shared<Step>(Step{number, time, policy_.rank_count});
    pending.unsettled = outputs;
  }
  return &pending;
}

void Run::add_blocks(std::int64_t number, double time, std::vector<Block> blocks) {
  Pending* pending = find_or_open(number, time);
  const bool is_dropped = pending == nullptr || pending->skipped == pending->unsettled;
  for (Block& block : blocks) {
    if (is_dropped) {
      arena_.release(block, actions_);
      continue;
    }
    // A constant's space would not come free with the step.
    pending->holds_space |= block.size_bytes > 0 && (block.variable->flags & flag_constant) == 0;
    pending->step->blocks.push_back(std::move(block));
  }
}

void Run::end_step(std::uint32_t rank, std::int64_t number, double time,
                   std::shared_ptr<const Description> description, double now_s) {
  if (Pending* pending = find_or_open(number, time)) {
    pending->ended_by[rank] = std::move(description);
    if (pending->ended_by.begin()->first == rank) pending->step->time = time;
  }
  advance(rank, number, now_s);
}

void Run::finish(std::uint32_t rank, double now_s) {
  advance(rank, finished, now_s);
}

void Run::advance(std::uint32_t rank, std::int64_t number, double now_s) {
  const std::int64_t old_frontier = frontier();
  ++ranks_at_[number];
  if (--ranks_at_.at(ranks_[rank]) == 0) ranks_at_.erase(ranks_[rank]);
  ranks_[rank] = number;
  for (auto it = steps_.upper_bound(old_frontier); it != steps_.end() && it->first <= frontier();
       ++it) {
    complete(it->second, now_s);
  }
}

void Run::complete(Pending& pending, double now_s) {
  Step& step = *pending.step;
  pending.complete_at_s = now_s;
  ++complete_count_;
  for (std::uint32_t rank = 0; rank < policy_.rank_count; ++rank) {
    if (const auto ended = pending.ended_by.find(rank); ended == pending.ended_by.end()) {
      step.missing_ranks.push_back(rank);
    } else if (ended->second != nullptr) {
      step.descriptions.push_back(ended->second);
    }
  }
  pending.ended_by.clear();

  for (std::uint32_t i = 0; i < outputs_.size(); ++i) {
    if ((pending.unsettled & output_bit(i)) == 0) continue;
    Output& output = outputs_[i];
    Task& task = output.tasks.emplace_back(Task{{step.number, step.time}});
    if ((pending.skipped & output_bit(i)) != 0) {
      task.outcome.reason = "the arena was full";
    } else if (policy_.outputs[i].skips && output.unskipped_count >= max_queued_steps_if_skipping) {
      task.outcome.reason = "too many steps were queued";
      pending.skipped |= output_bit(i);
    }
    if (task.outcome.reason.empty()) {
      ++output.unskipped_count;
    } else {
      task.outcome.state = StepState::skipped;
    }
    output.pacer.note_step(now_s);
    move_on(i);
  }
  if (pending.skipped == pending.unsettled) release(pending);
}

void Run::release(Pending& pending) {
  for (const Block& block : pending.step->blocks) arena_.release(block, actions_);
  // A writer may not yet have let go of the old one.
  pending.step =
      std::make_shared<Step>(Step{pending.step->number, pending.step->time, policy_.rank_count});
  pending.holds_space = false;
}

OutputSet Run::skipped(std::int64_t number) const {
  const auto found = steps_.find(number);
  return found != steps_.end() ? found->second.skipped : 0;
}

void Run::skip(std::int64_t number, double time, OutputSet outputs) {
  Pending* pending = find_or_open(number, time);
  require(pending != nullptr && (outputs & ~(pending->unsettled & skipping_)) == 0,
          "only outputs that may skip do");
  pending->skipped |= outputs;
  if (pending->skipped == pending->unsettled) release(*pending);
}

bool Run::holds_space_before(std::int64_t number) const {
  return std::any_of(steps_.begin(), steps_.lower_bound(number),
                     [](const auto& entry) { return entry.second.holds_space; });
}

std::optional<double> Run::draining_since_s() const {
  for (const auto& [number, pending] : steps_) {
    if (pending.holds_space || !pending.complete_at_s) return pending.complete_at_s;
  }
  return std::nullopt;
}

bool Run::has_open_step_before(std::int64_t number) const {
  const auto open = steps_.upper_bound(frontier());
  return open != steps_.end() && open->first < number;
}

bool Run::is_backlogged() const {
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].tasks.size() >=
        (policy_.outputs[i].skips ? max_queued_records : max_queued_steps)) {
      return true;
    }
  }
  return false;
}

std::optional<std::uint32_t> Run::next_to_write(std::size_t max_at_once) const {
  // An output gives way to any with a higher priority that has work, even if a writer is free:
  // they would share the core and the storage.
  std::optional<int> top;
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    if (outputs_[i].writing_count > 0 || outputs_[i].started_count < outputs_[i].tasks.size()) {
      top = std::max(top.value_or(INT32_MIN), policy_.outputs[i].priority);
    }
  }
  std::optional<std::uint32_t> next;
  for (std::uint32_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    if (policy_.outputs[i].priority == top && output.started_count < output.tasks.size() &&
        output.writing_count < max_at_once &&
        (!next || waiting_since_s(i) < waiting_since_s(*next))) {
      next = i;
    }
  }
  return next;
}

double Run::waiting_since_s(std::uint32_t output) const {
  const Output& queue = outputs_[output];
  return *steps_.at(queue.tasks[queue.started_count].outcome.step).complete_at_s;
}

void Run::start_write(std::uint32_t output, bool a_rank_waits, double share, double now_s) {
  Output& queue = outputs_[output];
  Task& task = queue.tasks[queue.started_count];
  const std::shared_ptr<Step>& step = steps_.at(task.outcome.step).step;
  for (const Block& block : step->blocks) {
    if ((block.variable->outputs & output_bit(output)) != 0) task.size_bytes += block.size_bytes;
  }
  const bool is_behind = a_rank_waits || queue.started_count + 1 < queue.tasks.size() ||
                         arena_.held_bytes() + task.size_bytes > arena_.capacity_bytes();
  task.effort =
      queue.pacer.choose(task.size_bytes, share / static_cast<double>(outputs_.size()), is_behind);
  task.started = true;
  task.started_s = now_s;
  ++queue.writing_count;
  actions_.emplace_back(action::Write{id_, output, step, task.effort});
  move_on(output);
}

void Run::written(std::uint32_t output, const Outcome& outcome, double now_s) {
  Output& queue = outputs_[output];
  const auto task = std::find_if(queue.tasks.begin(), queue.tasks.end(),
                                 [&](const Task& t) { return t.outcome.step == outcome.step; });
  require(task != queue.tasks.end() && task->outcome.state == StepState::pending,
          "a step is written once");
  task->outcome = outcome;
  --queue.writing_count;
  queue.pacer.note_write(task->effort, task->size_bytes, now_s - task->started_s);
  move_on(output);
}

// Steps that were written while the last were being published go together, and share their syncs.
void Run::move_on(std::uint32_t output) {
  Output& queue = outputs_[output];
  while (queue.started_count < queue.tasks.size() &&
         (queue.tasks[queue.started_count].started ||
          queue.tasks[queue.started_count].outcome.state == StepState::skipped)) {
    ++queue.started_count;
  }
  if (queue.is_publishing) return;
  action::Publish publish{id_, output, {}, resumed_from_};
  for (const Task& task : queue.tasks) {
    if (task.outcome.state == StepState::pending ||
        publish.outcomes.size() == max_steps_in_publish) {
      break;
    }
    publish.outcomes.push_back(task.outcome);
  }
  queue.is_publishing = !publish.outcomes.empty();
  if (queue.is_publishing) actions_.emplace_back(std::move(publish));
}

std::vector<Loss> Run::published(std::uint32_t output, const std::vector<Outcome>& outcomes) {
  Output& queue = outputs_[output];
  std::vector<Loss> losses;
  for (const Outcome& outcome : outcomes) {
    require(!queue.tasks.empty() && queue.tasks.front().outcome.step == outcome.step,
            "steps are published in order");
    if (queue.tasks.front().started) --queue.unskipped_count;
    queue.tasks.pop_front();
    --queue.started_count;
    ++tally_[static_cast<std::size_t>(outcome.state)];
    queue.history.emplace_back(outcome.step, outcome.state);
    if (queue.history.size() > max_history) queue.history.pop_front();

    if (outcome.state == StepState::failed || outcome.state == StepState::partial) {
      const bool failed = outcome.state == StepState::failed;
      losses.push_back(
          {failed ? Status::storage : Status::partial,
           fmt::format("step {} of output '{}' {}: {}", outcome.step, policy_.outputs[output].name,
                       failed ? "is lost" : "is partial", outcome.reason)});
      if (first_loss_.status == Status::ok) first_loss_ = losses.back();
    }

    Pending& pending = steps_.at(outcome.step);
    pending.unsettled &= ~output_bit(output);
    if ((pending.unsettled & ~pending.skipped) == 0) release(pending);
    if (pending.unsettled == 0) {
      steps_.erase(outcome.step);
      --complete_count_;
    }
  }
  queue.is_publishing = false;
  move_on(output);
  return losses;
}

bool Run::is_settled_through(std::int64_t number) const {
  return steps_.empty() || steps_.begin()->first > number;
}

std::string Run::describe_wait() const {
  if (steps_.empty()) return "the outputs are still being closed";
  const auto& [number, pending] = *steps_.begin();
  if (pending.complete_at_s) {
    const auto output = static_cast<std::size_t>(__builtin_ctzll(pending.unsettled));
    return fmt::format("step {} of output '{}' is still being written to storage ({} in all)",
                       number, policy_.outputs[output].name, complete_count_);
  }
  std::vector<std::uint32_t> lagging;
  for (std::uint32_t rank = 0; rank < ranks_.size(); ++rank) {
    if (ranks_[rank] < number) lagging.push_back(rank);
  }
  return fmt::format("{} {} not ended step {}", name_ranks(lagging),
                     lagging.size() == 1 ? "has" : "have", number);
}

StepState Run::state(std::uint32_t output, std::int64_t number) const {
  if (const auto found = steps_.find(number);
      found != steps_.end() && (found->second.unsettled & output_bit(output)) != 0) {
    return (found->second.skipped & output_bit(output)) != 0 ? StepState::skipped
                                                             : StepState::pending;
  }
  const auto& history = outputs_[output].history;
  const auto found =
      std::lower_bound(history.begin(), history.end(), std::pair(number, StepState::unknown));
  return found != history.end() && found->first == number ? found->second : StepState::unknown;
}

Loss Run::verdict() const {
  const std::uint64_t lost = tally_[static_cast<std::size_t>(StepState::failed)] +
                             tally_[static_cast<std::size_t>(StepState::partial)];
  Loss loss = first_loss_;
  if (lost > 1) loss.text += fmt::format(" (and {} more failed or are partial)", lost - 1);
  return loss;
}

}  // namespace offramp::core
