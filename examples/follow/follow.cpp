// Prints a variable's largest value in each step: follow_cpp live:heat-output temperature
#include <offramp_reader.hpp>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <vector>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fprintf(stderr, "usage: %s SOURCE VARIABLE\n", argv[0]);
    return 2;
  }
  offramp::Reader reader(argv[1], {.variables = argv[2]});
  for (const offramp::StepView& step : reader) {
    const std::vector<double> values = step.read<double>(argv[2]);
    if (!values.empty()) {
      std::printf("step %" PRId64 ": %.3f\n", step.number(), std::ranges::max(values));
    }
  }
  std::printf("skipped %" PRId64 "\n", reader.skipped());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
