#include "frontends/stablehlo/scalar_function.h"

#include <algorithm>

#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "ops/array/rules.h"

namespace runnel::stablehlo {
namespace {

bool IsCommutative(const Op& op) {
  return op == OpId::kAdd || op == OpId::kMul || op == OpId::kMaximum || op == OpId::kMinimum ||
         op == OpId::kAnd || op == OpId::kOr;
}

// It recurses no deeper than `expected` is, which is small.
bool ComputeTheSame(const Graph& graph, Edge edge, const Graph& expected, Edge expected_edge) {
  const Node &node = graph.nodes[edge.node], &other = expected.nodes[expected_edge.node];
  if (node.op == OpId::kArg || other.op == OpId::kArg) return node.op == other.op && edge == expected_edge;
  if (!(node.op == other.op) || node.inputs.size() != other.inputs.size()) return false;
  if (IsCommutative(node.op) && other.inputs[0].node < expected.arg_count &&
      other.inputs[1].node < expected.arg_count &&
      node.inputs == std::vector{other.inputs[1], other.inputs[0]}) {
    return true;
  }
  return std::equal(node.inputs.begin(), node.inputs.end(), other.inputs.begin(),
                    [&](Edge a, Edge b) { return ComputeTheSame(graph, a, expected, b); });
}

// Then the same nodes serve whole tensors.
bool HoldsOnlyElementwiseOps(const Graph& graph) {
  return std::all_of(graph.nodes.begin(), graph.nodes.end(), [](const Node& node) {
    if (node.op == OpId::kKeep) return true;
    const bool is_elementwise = node.op.traits().elementwise || node.op == OpId::kBitcast ||
                                node.op == OpId::kArg || node.op == OpId::kConst;
    return is_elementwise && node.outputs[0].shape.rank() == 0;
  });
}

}  // namespace

ScalarFunction::ScalarFunction(Builder& builder, std::vector<DType> parameters, const Recipe& recipe,
                               Values captured)
    : builder_(builder),
      parameters_(std::move(parameters)),
      captured_(std::move(captured)),
      graph_(Trace(recipe)) {
  for (const Edge result : graph_->results)
    Require(graph_->type(result).shape.rank() == 0, "its body must give scalars");
}

std::shared_ptr<const Graph> ScalarFunction::Trace(const Recipe& recipe) const {
  std::vector<TensorType> types;
  for (const DType dtype : parameters_) types.push_back({dtype, Shape()});
  for (const Value value : captured_) types.push_back(value.type());
  const auto within_origin = [&](Builder& builder, const Values& args) {
    const Builder::OriginScope origin(builder, builder_.origin());
    return recipe(builder, args);
  };
  return OrThrow(BuildGraph(builder_.context(), types, within_origin, {}));
}

Values ScalarFunction::operator()(const Values& tensors) const {
  RequireLength(parameters_.size(), std::ssize(tensors), "its body's parameters");
  Values args;
  for (size_t i = 0; i < tensors.size(); ++i) args.push_back(Convert(tensors[i], parameters_[i]));
  if (!HoldsOnlyElementwiseOps(*graph_)) return ApplyToEach(args);
  args.insert(args.end(), captured_.begin(), captured_.end());
  Values results = builder_.Inline(*graph_, args);
  for (Value& result : results) {
    if (result.rank() == 0 && tensors.at(0).rank() != 0) result = BroadcastTo(result, ShapeOf(tensors[0]));
  }
  return results;
}

Values ScalarFunction::ApplyToEach(const Values& tensors) const {
  Values flat, results;
  for (const Value tensor : tensors) flat.push_back(Flatten(tensor));
  for (const Edge result : graph_->results)
    results.push_back(Zeros(ShapeOf(flat.at(0)), graph_->type(result).dtype));
  if (results.empty()) return {};
  results = Repeat(Size(DimOf(flat[0], 0)), results, [&](const Size& k, Values so_far) {
    Values args;
    for (const Value tensor : flat) args.push_back(Gather(tensor, k.In(builder_)));
    args.insert(args.end(), captured_.begin(), captured_.end());
    const Values scalars = builder_.Inline(*graph_, args);
    for (size_t i = 0; i < so_far.size(); ++i)
      so_far[i] = UpdateSlice(so_far[i], ExpandDims(scalars[i], 0), JoinSizes(builder_, {k}));
    return so_far;
  });
  for (Value& result : results) result = Reshape(result, ShapeOf(tensors[0]));
  return results;
}

bool ScalarFunction::Is(const Recipe& recipe) const {
  const std::shared_ptr<const Graph> expected = Trace(recipe);
  return std::equal(graph_->results.begin(), graph_->results.end(), expected->results.begin(),
                    expected->results.end(),
                    [&](Edge a, Edge b) { return ComputeTheSame(*graph_, a, *expected, b); });
}

std::optional<ReduceKind> ScalarFunction::AsReduction() const {
  if (parameters_.size() != 2 || parameters_[0] != parameters_[1]) return std::nullopt;
  // On booleans a sum is a maximum, and the core ops know it only as that. They do not order complex numbers.
  for (const ReduceKind kind : {ReduceKind::kMax, ReduceKind::kMin, ReduceKind::kSum, ReduceKind::kProd}) {
    if (kComplex.contains(parameters_[0]) && (kind == ReduceKind::kMax || kind == ReduceKind::kMin)) continue;
    if (Is([kind](Builder& /*builder*/, const Values& x) { return Values{Combine(kind, x[0], x[1])}; }))
      return kind;
  }
  return std::nullopt;
}

}  // namespace runnel::stablehlo
