#include "graph/failures.h"

#include <algorithm>

#include "core/shapes.h"

namespace runnel {
namespace {

// Whether the inputs broadcast together, whatever their unknown sizes are.
bool CertainlyBroadcasts(const Values& inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [&](Value widest) {
    return std::all_of(inputs.begin(), inputs.end(), [&](Value other) {
      return other == widest || Absorbs(widest.shape(), other.shape());
    });
  });
}

}  // namespace

bool CannotFail(const Op& op, const Values& inputs) {
  if (op == OpId::kCast) return true;
  if (op == OpId::kBroadcastTo && inputs[1].op() == OpId::kShape)
    return Absorbs(inputs[1].inputs()[0].shape(), inputs[0].shape());
  // The shape rule must have seen all that the kernel checks.
  const bool is_static =
      std::all_of(inputs.begin(), inputs.end(), [](Value input) { return input.shape().is_static(); });
  switch (op.traits().failure) {
    case Failure::kNever:
      return true;
    case Failure::kOnRank:
      return inputs[0].rank() >= 0;
    case Failure::kOnIntegers:
      if (kIntegers.contains(inputs.back().dtype())) return false;
      [[fallthrough]];
    case Failure::kOnBroadcast:
      return is_static || CertainlyBroadcasts(inputs);
    case Failure::kOnShapes:
      return is_static;
    case Failure::kOnSizes:
      return is_static && std::all_of(inputs.begin() + 1, inputs.end(),
                                      [](Value input) { return input.constant() != nullptr; });
    case Failure::kOnValues:
      break;
  }
  return false;
}

}  // namespace runnel
