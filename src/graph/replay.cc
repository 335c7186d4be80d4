// Building a finished graph again, which is how every pass rewrites one.
#include "core/environment.h"
#include "graph/builder.h"
#include "graph/marks.h"
#include "graph/op_kernel.h"
#include "runnel/extend/device.h"

namespace runnel {
namespace {

constexpr auto kNoRewrite = [](const Node& /*node*/, const Values& /*inputs*/) {
  return std::optional<Values>();
};

Values WithConstants(Builder& builder, Values args, std::span<const Tensor> constants) {
  for (size_t i = 0; i < constants.size() && i < args.size(); ++i) {
    if (constants[i].has_value()) args[i] = builder.Const(constants[i]);
  }
  return args;
}

}  // namespace

Values Builder::Inline(const Graph& graph, const Values& args) { return Inline(graph, args, kNoRewrite); }

Values Builder::Replay(const Node& node, const Values& inputs) { return Replay(node, inputs, kNoRewrite); }

Values Builder::Inline(const Graph& graph, const Values& args, Rewrite rewrite) {
  Require(static_cast<int>(args.size()) == graph.arg_count, "the graph takes ", graph.arg_count,
          " arguments, but got ", args.size());
  std::vector<Values> outputs;
  outputs.reserve(graph.nodes.size());
  for (Value arg : args) {
    const DType expected = graph.nodes[outputs.size()].outputs[0].dtype;
    Require(arg.dtype() == expected, "argument ", outputs.size(), " must be ", expected, ", but is ",
            arg.dtype());
    outputs.push_back({arg});
  }
  const auto values_of = [&](const std::vector<Edge>& edges) {
    Values values;
    values.reserve(edges.size());
    for (Edge edge : edges) values.push_back(outputs[edge.node][edge.index]);
    return values;
  };
  for (const Node& node : std::span(graph.nodes).subspan(args.size())) {
    OrThrow(context_.CheckInterrupt());
    const OriginScope origin(*this, node.origin ? node.origin : origin_);
    const Values inputs = values_of(node.inputs);
    std::optional<Values> rewritten = rewrite(node, inputs);
    outputs.push_back(rewritten ? *std::move(rewritten) : Replay(node, inputs, rewrite));
  }
  return values_of(graph.results);
}

Values Builder::Replay(const Node& node, const Values& inputs, Rewrite rewrite) {
  if (node.op == OpId::kConst) return {Const(node.As<op::Const>()->value)};
  if (node.op.traits().composite) return Inline(*node.bodies[0], inputs, rewrite);
  if (node.op == OpId::kCluster) {
    return OutputsOf(Append(
        *open_.back(), {.op = node.op, .outputs = node.outputs, .effect = node.effect, .kernel = node.kernel},
        inputs));
  }
  if (node.op == OpId::kIf || node.op == OpId::kCase) {
    const Values args(inputs.begin() + 1, inputs.end());
    return Branches(node.op.id(), inputs[0], static_cast<int>(node.bodies.size()),
                    [&](int branch) { return Inline(*node.bodies[branch], args, rewrite); });
  }
  if (node.op == OpId::kWhile) {
    const auto invariants = inputs.begin() + static_cast<int64_t>(node.outputs.size());
    const auto run = [&](int body, Values args) {
      args.insert(args.end(), invariants, inputs.end());
      return Inline(*node.bodies[body], args, rewrite);
    };
    return While(
        Values(inputs.begin(), invariants), [&](const Values& carried) { return run(0, carried).front(); },
        [&](const Values& carried) { return run(1, carried); });
  }

  auto kernel = std::static_pointer_cast<const OpKernel>(node.kernel);
  if (node.op == OpId::kCustomGradient && !options_.keep_gradient_marks) {
    return {inputs.begin(), inputs.begin() + static_cast<int64_t>(node.outputs.size())};
  }
  if (const auto* keep = node.As<op::Keep>(); keep != nullptr && keep->only_errors) {
    KeepErrors(inputs[0]);  // More may be known of it now.
    return {};
  }
  if (node.op == OpId::kDeferred) {
    const auto& deferred = static_cast<const DeferredOp&>(*kernel);
    return Defer(inputs, deferred.needs(), kernel->output_dtypes, deferred.recipe(), node.effect);
  }
  return AddNode(node.op, std::move(kernel), inputs);
}

absl::StatusOr<std::shared_ptr<const Graph>> Rebuild(const Graph& graph, Context& context,
                                                     Builder::Rewrite rewrite) {
  std::vector<TensorType> types(graph.arg_count);
  for (int i = 0; i < graph.arg_count; ++i) types[i] = graph.type({i, 0});
  return BuildGraph(
      context, types,
      [&](Builder& builder, const Values& args) { return builder.Inline(graph, args, rewrite); }, {});
}

absl::StatusOr<std::shared_ptr<const Graph>> Specialize(const Graph& graph, std::span<const TensorType> types,
                                                        std::span<const Tensor> constants, Context& context) {
  const auto recipe = [&](Builder& builder, Values args) {
    return builder.Inline(graph, WithConstants(builder, std::move(args), constants));
  };
  return BuildGraph(context, types, recipe, {});
}

bool HasDecomposition(const Node& node) {
  return node.op == OpId::kHost && KernelOf(node) != nullptr && KernelOf(node)->has_decomposition();
}

absl::StatusOr<std::shared_ptr<const Graph>> Decompose(const Node& node, std::span<const TensorType> types,
                                                       std::span<const Tensor> constants, Context& context) {
  const auto recipe = [&](Builder& builder, Values args) {
    const Builder::OriginScope origin(builder, node.origin ? node.origin : builder.origin());
    std::optional<Values> results;
    if (HasDecomposition(node))
      results = KernelOf(node)->Decompose(WithConstants(builder, std::move(args), constants));
    if (!results) Throw(Unimplemented("only the host runs this form of ", node.op.name()));
    return *results;
  };
  // Folding would turn what a device can count out into large constants.
  return BuildGraph(context, types, recipe, {.optimize = false});
}

}  // namespace runnel
