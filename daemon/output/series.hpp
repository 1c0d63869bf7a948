// One run's part in an output's directory: it publishes steps, sets an earlier run's aside, and
// removes those that keep_last no longer keeps. The caller has locked the directory. One thread at
// a time, but for temporary_path.
//
// Files are touched only after the record that says so is synced, and a step is recorded only
// after its file is. So whenever a crash comes, the manifest promises nothing that is not there.
// The XDMF file lists a step after its file has its name, and unlists it before the file goes.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "daemon/config/config.hpp"
#include "daemon/output/manifest.hpp"
#include "daemon/output/xdmf_file.hpp"

namespace offramp::output {

// Of a step's file while a run writes it.
std::string temporary_name(const std::string& output, std::int64_t step, const std::string& run,
                           std::uint32_t epoch);

class Series {
 public:
  // Finishes what a crashed run left undone. Throws Error if the output cannot be written.
  // Another of this run's daemons may have published here before: its word on a step stands.
  Series(FileSystem& files, const config::Output& output, std::string run);

  // For a run with several daemons. Temporary names have `writer` in place of the run's id, and
  // what other leaders were writing is removed, so that they cannot publish it.
  void take_over(std::string writer);
  // It throws Deposed if this daemon may no longer publish here.
  void guard_with(std::function<void()> check) { check_seat_ = std::move(check); }

  Path temporary_path(std::int64_t step, std::uint32_t epoch = 0) const;

  // Throws only Deposed: a step that cannot be published becomes failed.
  void publish(std::vector<core::Outcome>& outcomes, std::optional<std::int64_t> resumed_from);

  // Throws Error if some outcome could not be recorded.
  void close();

  std::vector<std::string> take_warnings() { return std::exchange(warnings_, {}); }

 private:
  struct Kept {
    std::int64_t step = 0;
    std::string parts_folder;
  };

  void publish_new(std::vector<core::Outcome>& outcomes, std::optional<std::int64_t> resumed_from);
  void remove_temporaries(const std::string& spared);
  void give_name(const core::Outcome& outcome, std::optional<std::int64_t> resumed_from);
  void finish_move();
  void make_way_for(const std::string& name);
  void supersede(std::int64_t from);
  void set_aside(std::vector<std::string> names, std::optional<std::int64_t> from);
  void carry_out(const Departure& departure);
  void append(const std::string& records);
  void record(std::vector<core::Outcome>& outcomes);
  void remove_oldest();

  FileSystem& files_;
  const config::Output& output_;
  std::string run_;
  std::string writer_ = run_;
  std::function<void()> check_seat_ = [] {};
  std::optional<std::int64_t> first_step_;
  bool has_superseded_ = false;
  std::set<std::string> early_files_;  // our own partial ones, from before that
  std::deque<Kept> kept_;              // the durable steps, if there is a keep_last
  std::map<std::int64_t, core::Outcome> inherited_;
  std::set<Path> stranded_;          // whole files and parts that could not be given their names
  std::optional<Departure> moving_;  // recorded, but not yet carried out
  bool may_be_torn_ = false;
  std::string unrecorded_;
  std::vector<std::string> warnings_;
  XdmfFile xdmf_{files_, output_.directory, output_.name, warnings_};
};

}  // namespace offramp::output
