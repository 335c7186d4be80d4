// Reasoning on types and effects.
#pragma once

#include "absl/status/statusor.h"
#include "runnel/extend/graph.h"

namespace runnel {

// All that is known of a tensor at hand, and will stay true of it.
TensorType TypeOf(const Tensor& tensor);

// The type of a value that may be either. Their dtypes must be equal, or kInvalid, which stands for no value.
TensorType Join(const TensorType& a, const TensorType& b);

// The effect of doing both.
Effect Combine(Effect a, Effect b);
Effect EffectOf(const Graph& graph);
constexpr bool IsPure(Effect effect) { return effect == Effect::kNone || effect == Effect::kChecks; }
constexpr bool MustRun(Effect effect) { return effect == Effect::kChecks || effect == Effect::kWrites; }

}  // namespace runnel
