// The users' plugins of one run, on one member. Every member that has ranks runs them on its own
// blocks of each step that is due for analysis, in order. One thread at a time.
//
// A step gets a plugin's results from all members or from none.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "daemon/operators/analyser.hpp"
#include "daemon/reading/supply.hpp"

namespace offramp::plugins {

struct Occasion {
  const operators::Occasion& analysis;
  // This node's blocks and the built-in results, as core::merge makes them, with number and time.
  std::shared_ptr<const core::Step> step;
  std::shared_ptr<reading::Supply> supply;  // for that step
  std::vector<std::string> events;          // that have fired for this step, on all ranks alike
};

class Plugins {
 public:
  // Starts nothing yet. config must outlive it.
  Plugins(const config::Config& config, const std::string& run_name, const std::string& node);
  // Lets each process finish, within its deadline, and then kills it. So it blocks.
  ~Plugins();

  // Adds to findings.results, .pictures, .curves and .warnings. Never throws for a plugin's fault,
  // but passes on what fellows throw.
  void run(const Occasion& occasion, operators::Findings& findings, operators::Memory& memory,
           operators::Fellows& fellows);

 private:
  class Seat;
  std::vector<std::unique_ptr<Seat>> seats_;
};

}  // namespace offramp::plugins
