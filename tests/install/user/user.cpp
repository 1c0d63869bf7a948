// The twin of user.c.
#include <array>
#include <offramp.hpp>

int main() {
  offramp::Run run("sim");
  const auto u = run.define<double>("u", {3});
  {
    const offramp::Step step(run, 0, 0.0);
    u.write(std::array{1.0, 2.0, 3.0});
  }
  run.close();
}
