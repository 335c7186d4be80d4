// Runs a graph on the portable kernels, and finds for each element how far an optimised run may lie from it
// under the rules of docs/numerics.md.
#pragma once

#include <limits>
#include <vector>

#include "graph/op_kernel.h"

namespace runnel::differential {

// Any value is right, as after a comparison of a sum with a number within its rounding error.
inline constexpr double kUndetermined = std::numeric_limits<double>::infinity();

struct Bounded {
  static Bounded Exact(Tensor value);

  Tensor value;
  // One for each element. Zero asks for the same number, a zero's sign included.
  std::vector<double> radii;
  Tensor list_radii;  // For a list, a list of its items' radii.
};

// Throws StatusError. Its code is ABORTED when the choice of a branch or an index is undetermined.
std::vector<Bounded> RunWithBounds(Context& context, const Graph& graph, std::vector<Bounded> args);

// The same for a node without bodies.
std::vector<Bounded> RunWithBounds(Context& context, const Node& node, const std::vector<Bounded>& inputs);

// The value of something that must be the same in every run.
const Tensor& Determined(const Bounded& x);

}  // namespace runnel::differential
