// Times gradients that gradient.h derives beside the same ones written out by hand.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <limits>
#include <vector>

#include "runnel/gradient.h"

namespace {

using Lanes = runnel::Simd4<float>;

// Nanoseconds a point.
template <class Slope>
[[gnu::noinline]] double Time(const Slope& slope, const std::vector<Lanes>& points,
                              std::vector<Lanes>& slopes) {
  constexpr int kPasses = 50;
  const auto start = std::chrono::steady_clock::now();
  for (int pass = 0; pass < kPasses; ++pass) {
    std::transform(points.begin(), points.end(), slopes.begin(), slope);
    asm volatile("" : : "r"(slopes.data()) : "memory");  // Keeps the passes from being merged.
  }
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;
  return taken.count() / kPasses / points.size();
}

// False if the two disagree.
bool Compare(const char* name, const auto& function, const auto& by_hand) {
  std::vector<Lanes> points;
  for (int i = 0; i < 1024; ++i) points.push_back(Lanes(1, 2, 3, 4) * 0.25F + 0.001F * i);
  std::vector<Lanes> derived(points.size());
  std::vector<Lanes> written(points.size());
  // The two take turns, and each one's best round counts.
  double ours = std::numeric_limits<double>::infinity();
  double theirs = ours;
  for (int round = 0; round < 500; ++round) {
    ours =
        std::min(ours, Time([&](const Lanes& x) { return *runnel::Gradient(function, x); }, points, derived));
    theirs = std::min(theirs, Time(by_hand, points, written));
  }
  std::printf("%-12s Gradient %5.2f ns, by hand %5.2f ns: %.2f times\n", name, ours, theirs, ours / theirs);
  return std::equal(derived.begin(), derived.end(), written.begin(), [](const Lanes& a, const Lanes& b) {
    return Sum((a - b) * (a - b)) <= 1e-8F * Sum(b * b);
  });
}

}  // namespace

int main() {
  const Lanes rest(0.5F, 1, 1.5F, 2);
  bool agree = Compare(
      "spring",
      [=](const auto& x) {
        const auto stretch = x - rest;
        return Sum(3 * stretch * stretch) * x[0];
      },
      [=](const Lanes& x) {
        const Lanes stretch = x - rest;
        return 6 * x[0] * stretch + Lanes(3 * Sum(stretch * stretch), 0, 0, 0);
      });
  agree &= Compare(
      "gravity",
      [=](const auto& x) {
        const auto apart = x + rest;
        return -2 / Sqrt(Sum(apart * apart));
      },
      [=](const Lanes& x) {
        const Lanes apart = x + rest;
        const float squared = Sum(apart * apart);
        return apart * (2 / (squared * std::sqrt(squared)));
      });
  agree &= Compare(
      "rational", [=](const auto& x) { return Sum((x * x + rest) / (x + 1)); },
      [=](const Lanes& x) { return (2 * x - (x * x + rest) / (x + 1)) / (x + 1); });
  if (!agree) std::fputs("the gradients differ\n", stderr);
  return agree ? 0 : 1;
}
