// Makes an edition of a step: runs a channel's filters on the blocks that a task names.
#pragma once

#include <memory>
#include <vector>

#include "daemon/analysis/workshop.hpp"
#include "daemon/config/config.hpp"
#include "daemon/reading/block_supply.hpp"

namespace offramp::analysis {

struct RefineJob {
  const config::Config& config;
  const core::Task& task;
  core::MemberId self;
  std::uint32_t rank_count;
  output::OwnSegments own;
  std::shared_ptr<reading::Remote> remote;  // nullptr on one node
  Lender lender;
};

struct Refinement {
  core::event::Worked worked;
  std::map<core::SegmentId, Loan> loans;
};

// Never throws.
Refinement refine(const RefineJob& job);

// The config's filters for the stream, and then a reader's own. Throws Error.
std::vector<config::Filter> filters_for_reader(const config::Config& config,
                                               const std::string& text);

}  // namespace offramp::analysis
