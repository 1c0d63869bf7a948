// The steps of one run, from their first block to their outcomes.
//
//   open      some rank may still add to it
//   complete  every rank has ended it, passed over it, or is finished. From here on nothing
//             depends on a rank: in each output that it is due in, it is queued, written and
//             published, in the order of steps
//   settled   it has its outcome in each of those outputs; its holds are released
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/core/arena.hpp"
#include "daemon/core/events.hpp"
#include "daemon/core/pacer.hpp"

namespace offramp::core {

// A step that failed or stayed partial, as the ranks are told of it.
struct Loss {
  Status status = Status::ok;
  std::string text;
};

class Run {
 public:
  Run(RunId id, RunPolicy policy, Arena& arena, Actions& actions);

  const RunPolicy& policy() const { return policy_; }

  // ---- Ranks ----

  std::int64_t reached(std::uint32_t rank) const { return ranks_[rank]; }
  // Takes over the blocks' holds.
  void add_blocks(std::int64_t number, double time, std::vector<Block> blocks);
  void end_step(std::uint32_t rank, std::int64_t number, double time,
                std::shared_ptr<const Description> description, double now_s);
  // The rank will end no more steps.
  void finish(std::uint32_t rank, double now_s);
  bool is_deserted() const { return frontier() == finished; }
  void resume_from(std::int64_t step) { resumed_from_ = std::max(step, resumed_from_.value_or(0)); }

  // ---- Back-pressure ----

  OutputSet due(std::int64_t number) const;
  OutputSet skipping_outputs() const { return skipping_; }
  OutputSet skipped(std::int64_t number) const;
  void skip(std::int64_t number, double time, OutputSet outputs);
  // Whether a step before this one holds space.
  bool holds_space_before(std::int64_t number) const;
  // When the oldest complete step that holds space became complete.
  std::optional<double> draining_since_s() const;
  // Whether a step before this one waits for a rank.
  bool has_open_step_before(std::int64_t number) const;
  std::size_t open_step_count() const { return steps_.size() - complete_count_; }
  bool is_backlogged() const;
  std::int64_t frontier() const { return ranks_at_.begin()->first; }

  // ---- Outputs ----

  // The output that should be written next, if any.
  std::optional<std::uint32_t> next_to_write(std::size_t max_at_once) const;
  double waiting_since_s(std::uint32_t output) const;
  void start_write(std::uint32_t output, bool a_rank_waits, double share, double now_s);
  void written(std::uint32_t output, const Outcome& outcome, double now_s);
  // Returns the steps that were lost.
  std::vector<Loss> published(std::uint32_t output, const std::vector<Outcome>& outcomes);

  // ---- Questions ----

  bool is_settled_through(std::int64_t number) const;
  // What the oldest unsettled step waits for.
  std::string describe_wait() const;
  StepState state(std::uint32_t output, std::int64_t number) const;
  const Tally& tally() const { return tally_; }
  std::size_t pending_steps() const { return steps_.size(); }
  // All losses so far in one, or Status::ok.
  Loss verdict() const;

 private:
  static constexpr std::int64_t finished = INT64_MAX;

  struct Pending {
    std::shared_ptr<Step> step;
    std::map<std::uint32_t, std::shared_ptr<const Description>> ended_by;
    OutputSet unsettled = 0;
    OutputSet skipped = 0;
    bool holds_space = false;
    std::optional<double> complete_at_s;
  };
  struct Task {
    Outcome outcome;  // pending until it is written or skipped
    bool started = false;
    Effort effort = Effort::none;
    std::uint64_t size_bytes = 0;
    double started_s = 0;
  };
  struct Output {
    std::deque<Task> tasks;
    std::size_t started_count = 0;  // the tasks before this need no writer
    std::size_t writing_count = 0;
    std::size_t unskipped_count = 0;
    bool is_publishing = false;
    Pacer pacer;
    std::deque<std::pair<std::int64_t, StepState>> history;
  };

  Pending* find_or_open(std::int64_t number, double time);
  void advance(std::uint32_t rank, std::int64_t number, double now_s);
  void complete(Pending& pending, double now_s);
  void release(Pending& pending);
  void move_on(std::uint32_t output);

  RunId id_;
  RunPolicy policy_;
  Arena& arena_;
  Actions& actions_;
  OutputSet skipping_ = 0;
  std::vector<std::int64_t> ranks_;                 // the last step that each has ended
  std::map<std::int64_t, std::uint32_t> ranks_at_;  // how many of ranks_ have each value
  std::map<std::int64_t, Pending> steps_;
  std::size_t complete_count_ = 0;
  std::vector<Output> outputs_;
  std::optional<std::int64_t> resumed_from_;
  Tally tally_{};
  Loss first_loss_;
};

}  // namespace offramp::core
