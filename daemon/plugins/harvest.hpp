// What one plugin publishes in one step on one member. Nothing that it says is trusted: each
// refusal is an Error that names the cause. The values wait in its tray until it has returned.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "daemon/operators/analyser.hpp"
#include "daemon/reading/desk.hpp"

namespace offramp::plugins {

class Harvest {
 public:
  // All must outlive it. earlier has the results of the analyses and plugins before this one.
  Harvest(const config::Config& config, const core::Step& step, const core::Step& earlier,
          std::uint64_t max_bytes);

  void take(const wire::Publish& published, const reading::Sight& sight, std::uint32_t rank,
            int tray);
  void take(const wire::PublishPicture& published, int tray);
  // The tray is free from here on.
  std::uint64_t tray_bytes() const { return tray_bytes_; }
  // Copies the values out of the tray.
  void store(int tray, operators::Memory& memory);

  // Two exchanges settle it among the members. The first has what each would add. With the sum of
  // those, each checks that the step can take it all, and gives the pictures and curves that are
  // its to give: as with blocks, the highest rank's win.
  core::Summary offer(core::MemberId self) const;
  core::Summary accept(const core::Summary& offers, core::MemberId self) const;
  void add_to(operators::Findings& findings, const operators::Exchanged& accepted) &&;

 private:
  core::Place take_room(std::uint64_t size_bytes);
  void check_free(const std::string& name) const;
  std::shared_ptr<const core::Variable> define(const core::Block& block, core::Variable variable);
  void describe(const wire::Publish& published, const core::Variable& variable, int model_ndims);

  const config::Config& config_;
  const core::Step& step_;
  std::uint64_t max_bytes_;
  std::set<std::string> taken_;  // the names of the step's variables
  std::vector<core::Block> blocks_;
  std::map<std::string, std::size_t> first_blocks_;
  core::Description description_;
  std::map<std::string, double> curves_;
  std::map<std::string, std::string> pictures_;
  std::uint64_t picture_bytes_ = 0;
  std::uint64_t tray_bytes_ = 0;
  std::uint64_t room_bytes_ = 0;
  std::vector<std::uint64_t> tray_offsets_;    // of blocks_
  std::map<std::size_t, core::Dims> indexes_;  // likewise
};

}  // namespace offramp::plugins
