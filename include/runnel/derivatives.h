// Plans as functions: making one from C++, calling one while tracing, and differentiating one. A derivative
// is a plan like any other, in the same session, so it is optimised and can be differentiated again.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/graph_builder.h"
#include "runnel/model.h"

namespace runnel {

// A plan that computes `function` of `inputs`, each of which needs a name and a dtype. Its outputs are named
// "0", "1" and so on.
RUNNEL_API absl::StatusOr<Plan> CompileFunction(GraphFunction function, std::vector<TensorInfo> inputs,
                                                const SessionOptions& options = {});

// Builds a plan's ops into the graph that is being traced, on at least one input. They use its model's
// variables.
RUNNEL_API std::vector<Symbol> CallPlan(const Plan& plan, const std::vector<Symbol>& inputs);

// The two below pass over inputs and outputs that are neither floating-point nor complex, and add a "'" to a
// name that is taken. An op on the way that has no gradient is an error at the first run.

// Reverse mode. It takes the plan's inputs and then a cotangent "grad/NAME" for each output, and gives the
// plan's outputs and then a cotangent "grad/NAME" for each input.
RUNNEL_API Plan CompileVjp(const Plan& plan);

// Forward mode. It takes the plan's inputs and then a tangent "tangent/NAME" for each, and gives the plan's
// outputs and then a tangent "tangent/NAME" for each.
RUNNEL_API Plan CompileJvp(const Plan& plan);

// `output`, but differentiated by `pullback`, which takes its cotangent, itself and `inputs`, and gives a
// cotangent for each of `inputs`.
RUNNEL_API Symbol WithPullback(const Symbol& output, const std::vector<Symbol>& inputs,
                               GraphFunction pullback);

}  // namespace runnel
