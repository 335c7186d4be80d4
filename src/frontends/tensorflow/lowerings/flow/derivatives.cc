// Lowerings onto the ops of ops/flow/derivatives.cc.
#include <numeric>

#include "frontends/tensorflow/import.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "passes/gradient/activity.h"
#include "passes/gradient/gradient.h"

namespace runnel {
namespace {

// Its inputs are a function's arguments and then its results' cotangents.
Values LowerSymbolicGradient(SourceNode& node) {
  const size_t count = node.output_dtypes().size();
  Require(count <= node.inputs().size(), "it has more outputs than inputs");
  const auto first_seed = node.inputs().begin() + static_cast<int64_t>(count);
  std::vector<int> all(count);
  std::iota(all.begin(), all.end(), 0);
  const auto call = [&](Builder& builder, const Values& args) {
    return ImportFunction(builder, node.Get<SourceFunction>("f"), args);
  };
  const auto seeds = [&](const Values& /*outputs*/) { return Values(first_seed, node.inputs().end()); };
  return Vjp(node.builder(), call, Values(node.inputs().begin(), first_seed), all, seeds).Gradients();
}

// tf.custom_gradient leaves an IdentityN of a function's results, arguments and variables. The attributes
// that tie it to its gradient function are described in frontends/tensorflow/saved_model/custom_gradients.h.
Values LowerIdentityN(SourceNode& node) {
  if (!node.Has("_gradient_function")) return node.inputs();
  const std::vector<int64_t>& counts = node.Ints("_gradient_counts");
  Require(counts.size() <= node.inputs().size(), "it has fewer inputs than gradients");
  const auto first_capture = node.inputs().begin() + std::ssize(counts);
  Values inputs(first_capture, node.inputs().end());
  const int capture_count = static_cast<int>(inputs.size());
  for (int i = 0; i < std::ssize(counts); ++i) {
    if (counts[i] > 0) inputs.push_back(node.input(i));
  }

  const auto rule = [function = node.Get<SourceFunction>("_gradient_function"), counts,
                     capture_count](Backward& backward) {
    Values args = backward.outputs();
    for (int i = 0; i < std::ssize(args); ++i) {
      if (CarriesDerivative(args[i].dtype())) args[i] = backward.cotangent(i);
    }
    args.insert(args.end(), backward.inputs().begin(), backward.inputs().begin() + capture_count);
    const Values results = ImportFunction(args.front().builder(), function, args);
    int input = capture_count;
    int64_t next = 0;
    for (const int64_t count : counts) {
      if (count <= 0) continue;
      Require(count <= std::ssize(results) - next, function.name, " gives too few gradients");
      count == 1 ? backward.Add(input, results[next])
                 : backward.AddRows(input, results[next + 1], results[next]);
      ++input;
      next += count;
    }
  };
  Values outputs = node.builder().WithGradient(inputs, Values(node.inputs().begin(), first_capture), rule);
  outputs.insert(outputs.end(), first_capture, node.inputs().end());
  return outputs;
}

}  // namespace

void AddDerivativesLowerings(Lowerings& ops) {
  ops.Lower("IdentityN", LowerIdentityN);
  ops.Lower("SymbolicGradient", LowerSymbolicGradient);
}

}  // namespace runnel
