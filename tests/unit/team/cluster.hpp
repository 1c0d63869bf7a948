// Many real cores in one thread. The network, the workers and storage are models that take a
// random time, so each seed is another interleaving. Messages go through the real wire format.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "daemon/core/core.hpp"

namespace offramp::core {

struct Layout {
  std::uint32_t nodes = 1;  // with one rank each
  std::uint32_t stagers = 0;
  bool compresses = false;
  bool compresses_on_node = false;
  std::uint32_t daemons_per_slot = 1;
  std::uint64_t arena_bytes = std::uint64_t{1} << 30;
  std::function<std::int64_t(std::uint32_t rank)> rows = [](std::uint32_t) { return 64; };
};

class Cluster {
 public:
  static constexpr double timeout_s = 2;

  struct Node {
    std::unique_ptr<Core> core;
    bool is_dead = false;
    double stopped_until_s = 0;
    std::optional<action::RunEnded> ended;
    std::optional<action::Answer> answer;  // the last
    std::set<MemberId> partners;
    std::vector<std::string> fired;
    std::map<std::int64_t, double> wrote_at_s;  // by step
    std::size_t plan_count = 0;
    std::map<TaskId, action::Work> tasks;
    double tick_at_s = -1;
  };

  Cluster(const Layout& layout, unsigned seed);

  // Each happens at that time, or when the node wakes.
  void end_step(double at_s, std::uint32_t rank, std::int64_t step);
  void signal(double at_s, std::uint32_t rank, const std::string& event);
  void flush(double at_s, std::uint32_t rank);
  void close(double at_s, std::uint32_t rank);
  void kill(double at_s, MemberId member);
  void stop(double at_s, MemberId member, double duration_s);

  // Until nothing is left to happen, or the limit.
  void run(double limit_s = 1000);
  double random_s(double max_s) { return std::uniform_real_distribution(0.0, max_s)(random_); }

  std::vector<Node> nodes;
  std::map<std::int64_t, Outcome> manifest;  // of the run's own directory
  std::vector<std::string> breaches;         // of the rules of storage

 private:
  struct File {
    std::vector<Extent> extents;
    bool is_published = false;
  };

  void at(double time_s, MemberId member, std::function<void()> deed);
  void soon(MemberId member, std::function<void()> deed);
  void feed(MemberId member, Event event);
  void act(MemberId member, const action::Send& send);
  void act(MemberId member, const action::Work& work);
  void act(MemberId member, const action::Proceed& proceed);
  void act(MemberId member, const action::Publish& publish);
  void act(MemberId member, const Action& action);
  void work_on(MemberId member, TaskId id);
  void finish(MemberId member, TaskId id, std::vector<Extent> extents, std::string error = "");
  Extent write(MemberId member, const FileId& file, std::uint64_t address,
               std::uint64_t size_bytes);
  File& file_of(const FileId& file);

  Layout layout_;
  std::mt19937 random_;
  double now_s_ = 0;
  std::multimap<double, std::function<void()>> agenda_;
  std::map<std::pair<MemberId, MemberId>, double> link_free_s_;
  std::map<std::tuple<std::int64_t, std::uint32_t, Seat>, File> files_;
};

}  // namespace offramp::core
