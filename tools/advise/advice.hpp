// Searches each placement for its cheapest choice, and picks one of the four. Pure functions.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tools/advise/model.hpp"

namespace offramp::advise {

// What the user has decided already. A placement that has none of them ignores it.
struct Given {
  std::optional<int> cores;
  std::optional<int> stagers;
};

struct Advice {
  // By Placement; nothing where the node has no core to give.
  std::array<std::optional<Forecast>, 4> forecasts;
  Forecast best;
  double output_share = 0;           // synchronous output's time over the compute time
  std::optional<double> break_even;  // the share above which one dedicated core pays
  std::vector<std::string> reasons;
  std::vector<std::string> warnings;
};

Advice advise(const Figures& figures, const Given& given);

// For `offramp run`, for sbatch with the plugin, and a config.
std::string run_flags(const Forecast& forecast);
std::string slurm_flags(const Figures& figures, const Forecast& forecast);
std::string config_text(const Figures& figures, const Forecast& forecast);

}  // namespace offramp::advise
