#include "daemon/operators/analyser.hpp"
namespace offramp::operators {
struct Analyser::State {};
Analyser::Analyser(const config::Config&) {}
Analyser::~Analyser() = default;
Findings Analyser::analyse(const Occasion& occasion, Memory&, Fellows&) {
  Findings f;
  f.results.number = occasion.step.number;
  f.triggered_plugins.assign(64, true);
  return f;
}
Appetite appetite_of(const config::Config& config) {
  return config.plugins.empty() ? Appetite{} : Appetite{"*", 1};
}
}  // namespace offramp::operators
