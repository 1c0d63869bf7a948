// A daemon in one thread: the real core, planner, filters, analyses, writer and HDF5, with no
// socket, disk or clock. Other nodes' memory reads as a pattern.
//
// Beside the run that is fuzzed it serves a bystander's, which must come to no harm.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>

#include "daemon/analysis/refinery.hpp"
#include "daemon/core/core.hpp"
#include "daemon/operators/analyser.hpp"
#include "daemon/output/step_writer.hpp"
#include "daemon/reading/desk.hpp"

namespace offramp::fuzz {

struct Alone : operators::Fellows {
  core::MemberId self() const override { return 0; }
  operators::Exchanged exchange(std::uint64_t /*round*/, core::Summary summary) override {
    return {std::move(summary), true, true};
  }
};

class Daemon {
 public:
  static constexpr core::RunId run = 1;
  static constexpr int config_count = 4;

  // The run has two ranks, whose clients are 1 and 2: on one member, or one each beside a stager.
  Daemon(int config_number, core::MemberId self, core::MemberId member_count);
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() { is_feeding_ = true; }

  const config::Config& config() const { return config_; }
  bool is_connected(core::ClientId client) const { return clients_.contains(client); }

  void feed(core::Event event);
  void disconnect(core::ClientId client);
  // As a rank should: with a block of its own, and an event.
  void end_step(core::ClientId client, std::int64_t step);
  // Into the segment that was granted last.
  void fill(std::string_view bytes);
  // Does all that workers have been given.
  void work();
  void pass_time(double duration_s);
  // Every client goes, and every peer falls silent. Then nothing may be left.
  void finish();

  std::vector<core::action::Send> outbox;
  std::optional<reading::Sight> sight;  // of the step that was written last
  std::shared_ptr<const core::Step> sighted;

 private:
  void open(core::RunId id, const config::Config& config, core::MemberId self,
            core::MemberId member_count, const std::vector<core::ClientId>& clients);
  output::OwnSegments segments_of(const std::shared_ptr<const core::Step>& step) const;
  analysis::Loan borrow(std::uint64_t size_bytes, bool may_be_memory);
  void write(const core::action::Work& order, const output::OwnSegments& own);
  void analyse(const core::action::Analyse& order, const output::OwnSegments& own);

  void act(const core::action::Grant& grant);
  void act(const core::action::Dismiss& dismissal);
  void act(const core::action::TakeBack& order);
  void act(const core::action::Free& order) { segments_.erase(order.segment); }
  void act(const core::action::Lend& lent) { lent_ = lent.segment; }
  void act(const core::action::Alert& alert);
  void act(const core::action::Send& send) { outbox.push_back(send); }
  void act(const core::action::Expose& order);
  void act(const core::action::MakePlan& order);
  void act(const core::action::Work& order);
  void act(const core::action::Analyse& order);
  void act(const core::action::Publish& order);
  void act(const core::action::CloseOutputs& order);
  void act(const core::action::RunEnded& ended);
  template <typename Other>
  void act(const Other& /*other*/) {}

  const config::Config& config_;
  core::MemberId self_;
  core::Core core_;
  double now_s_ = 0;
  bool is_feeding_ = false;
  std::deque<core::Event> events_;
  std::set<core::ClientId> clients_;
  std::map<core::SegmentId, std::shared_ptr<output::SegmentBytes>> segments_;
  core::SegmentId granted_ = core::no_segment;
  core::SegmentId lent_ = core::no_segment;
  std::uint64_t bystanders_steps_ = 0;
  std::optional<operators::Analyser> analyser_;
  std::deque<std::function<void()>> jobs_;
};

}  // namespace offramp::fuzz
