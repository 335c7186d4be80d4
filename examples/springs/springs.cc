// Finds the stiffness and damping of four springs, one in each lane of a Simd4, from where they were seen to
// be. The gradient goes back through every step of the simulation.
#include <cstdio>
#include <tuple>
#include <vector>

#include "runnel/gradient.h"

namespace {

using Lanes = runnel::Simd4<double>;

constexpr int kSteps = 40;
constexpr double kSecondsPerStep = 0.05;

// Each spring is pulled out by 1 and let go. `State` is Lanes, or Var<Lanes> to differentiate.
template <class State>
std::vector<State> Simulate(const auto& stiffness, const auto& damping) {
  State position = Lanes(1);
  State velocity = Lanes(0);
  std::vector<State> path;
  for (int step = 0; step < kSteps; ++step) {
    velocity -= kSecondsPerStep * (stiffness * position + damping * velocity);
    position += kSecondsPerStep * velocity;
    path.push_back(position);
  }
  return path;
}

}  // namespace

int main() {
  const std::vector<Lanes> seen = Simulate<Lanes>(Lanes(1.5, 2, 3, 4), Lanes(0.2, 0.8, 0.4, 0.6));
  const auto error = [&](const auto& springs) {
    const auto path = Simulate<runnel::Var<Lanes>>(std::get<0>(springs), std::get<1>(springs));
    runnel::Var<double> sum;
    for (int step = 0; step < kSteps; ++step) {
      const auto miss = path[step] - seen[step];
      sum += Sum(miss * miss);
    }
    return sum / kSteps;
  };

  constexpr double kRate = 1;
  std::tuple<Lanes, Lanes> springs = {2.5, 0.5};
  for (int round = 0; round < 1000; ++round) {
    const auto found = runnel::ValueWithPullback(error, springs).value();
    if (round % 200 == 0) std::printf("round %3d: mean squared error %.2e\n", round, found.value);
    runnel::MoveAlong(springs, found.pullback(-kRate).value());
  }
  const auto& [stiffness, damping] = springs;
  for (int i = 0; i < 4; ++i)
    std::printf("spring %d: stiffness %.3f, damping %.3f\n", i, stiffness[i], damping[i]);
}
