// Holds the CPU device's kernels to the portable ones.
#pragma once

#include <hwy/targets.h>

#include <string>
#include <vector>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/status.h"
#include "support/graphs.h"

namespace runnel {

// Runs `check` once for each Highway target that this machine has.
template <class Check>
void ForEachTarget(const Check& check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

struct Agreement {
  // What the placed graph must consist of, besides its arguments and constants: the labels of its clusters
  // and the ops of its other nodes. Empty for anything.
  std::vector<std::string> steps;
  double tolerance = 0;
  int known_axes = 0;  // The last axes, whose sizes are known in the plan for changing shapes too.
};

inline std::vector<std::string> StepsOf(const Graph& graph) {
  std::vector<std::string> steps;
  for (const Node& node : graph.nodes) {
    if (node.op == OpId::kArg || node.op == OpId::kConst) continue;
    steps.push_back(node.op == OpId::kCluster ? node.As<op::Cluster>()->label : std::string(node.op.name()));
  }
  return steps;
}

// On every target, a plan for the arguments' shapes and a plan for changing ones give what `optimize = false`
// gives, errors included. The first plan gets arguments that it may overwrite.
inline void ExpectAgreement(const Recipe& recipe, const std::vector<Tensor>& args,
                            const Agreement& agreement) {
  const absl::StatusOr<std::vector<Tensor>> expected = RunRecipe(recipe, args, {.optimize = false});
  const std::shared_ptr<Session> session = MakeSession({.threads = 3});
  Context context(session->environment());
  for (const bool is_static : {true, false}) {
    std::vector<TensorType> types;
    std::string trace;
    for (const Tensor& arg : args) {
      Shape& shape = types.emplace_back(TensorType{arg.dtype(), arg.shape()}).shape;
      for (int axis = 0; !is_static && axis < arg.rank() - agreement.known_axes; ++axis)
        shape[axis] = Shape::kUnknown;
      trace += Cat(arg.shape(), " as ", shape, " ");
    }
    SCOPED_TRACE(trace);
    const std::shared_ptr<const Graph> graph = BuildGraph(context, types, recipe, {}).value();
    if (!agreement.steps.empty()) {
      EXPECT_THAT(StepsOf(*session->Place(graph, context).value()),
                  testing::ElementsAreArray(agreement.steps));
    }
    ForEachTarget([&] {
      std::vector<Tensor> inputs = args;
      for (Tensor& input : inputs) {
        if (is_static) input = MakeExclusive(context, input).value();
      }
      std::vector<Tensor> outputs(graph->results.size());
      const absl::Status status = context.Compile(*graph).value()->Run(context, inputs, outputs);
      ASSERT_EQ(status.code(), expected.status().code()) << status << " against " << expected.status();
      for (size_t i = 0; status.ok() && i < outputs.size(); ++i) {
        EXPECT_THAT(outputs[i], TensorNear((*expected)[i], agreement.tolerance)) << "result " << i;
      }
    });
  }
}

}  // namespace runnel
