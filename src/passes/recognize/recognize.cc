#include "core/status.h"
#include "graph/replace.h"
#include "passes/passes.h"
#include "passes/recognize/patterns.h"

namespace runnel {
namespace {

// Patterns of one element are left to be scalar code.
bool GivesFloatArray(const Node& node, int output = 0) {
  return output < std::ssize(node.outputs) && node.outputs[output].dtype == DType::kFloat32 &&
         node.outputs[output].shape.num_elements() != 1;
}

std::vector<Replacement> FindComposites(const Graph& graph, FunctionRef<bool(OpId)> wanted) {
  UseIndex uses(graph);
  std::vector<Replacement> found;
  const auto add = [&](const Op& op, const std::vector<int>& nodes, const std::vector<Edge>& inputs,
                       const std::vector<Edge>& outputs) {
    uses.MarkTaken(nodes);
    found.push_back(
        {nodes, outputs, {.op = op, .inputs = inputs, .bodies = {Extract(graph, nodes, inputs, outputs)}}});
  };
  const auto accept = [&](const std::optional<Match>& match) {
    if (!match) return;
    add(match->op, match->nodes, match->inputs, match->outputs);
    for (const NodeGroup& shape : match->inner_shapes) {
      const int id = shape.nodes()[0];
      if (match->op != OpId::kActivation) {
        add(OpId::kInnerShape, shape.nodes(), shape.inputs(), {{id, 0}});
        continue;
      }
      // All its values have the input's shape, and a plain Shape of that leaves the input free to be fused.
      Node of_input = graph.nodes[id];
      of_input.inputs = match->inputs;
      of_input.outputs.clear();
      found.push_back({{id}, {{id, 0}}, std::move(of_input)});
    }
  };
  const auto for_each_node = [&](OpId composite, FunctionRef<void(int id, const Node&)> visit) {
    if (!wanted(composite)) return;
    for (int id = 0; id < uses.size(); ++id) visit(id, uses.node(id));
  };
  // The larger patterns come first, since they may hold the smaller.
  for_each_node(OpId::kRecurrence, [&](int id, const Node& node) {
    if (node.op == OpId::kWhile) accept(MatchRecurrence(uses, id));
  });
  for_each_node(OpId::kAttention, [&](int id, const Node& node) {
    if (node.op == OpId::kSoftmax && node.outputs[0].dtype == DType::kFloat32)
      accept(MatchAttention(uses, id));
  });
  for_each_node(OpId::kNormalization, [&](int id, const Node& node) {
    if ((node.op == OpId::kSqrt || node.op == OpId::kRsqrt) && node.outputs[0].dtype == DType::kFloat32)
      accept(MatchNormalization(uses, id));
  });
  for_each_node(OpId::kActivation, [&](int id, const Node& node) {
    for (int output = 0; output < std::ssize(node.outputs); ++output) {
      if (GivesFloatArray(node, output)) accept(MatchActivation(uses, {id, output}));
    }
  });
  return found;
}

absl::StatusOr<Graph> RecognizeAll(const Graph& graph, FunctionRef<bool(OpId)> wanted);

// A composite's body is no place for another, but that of a loop within it is: a device may decline the
// composite.
absl::Status RecognizeInBodies(Graph& graph, FunctionRef<bool(OpId)> wanted) {
  return RewriteBodies(graph, [&](const Node& owner, const Graph& body) -> absl::StatusOr<Graph> {
    if (!owner.op.traits().composite) return RecognizeAll(body, wanted);
    Graph parts = body;
    RETURN_IF_ERROR(RecognizeInBodies(parts, wanted));
    return parts;
  });
}

absl::StatusOr<Graph> RecognizeAll(const Graph& graph, FunctionRef<bool(OpId)> wanted) {
  ASSIGN_OR_RETURN(Graph recognized, Replace(graph, FindComposites(graph, wanted)));
  RETURN_IF_ERROR(RecognizeInBodies(recognized, wanted));
  return recognized;
}

}  // namespace

absl::StatusOr<GraphPtr> Recognize(const GraphPtr& graph, FunctionRef<bool(OpId)> wanted) {
  ASSIGN_OR_RETURN(Graph recognized, RecognizeAll(*graph, wanted));
  return std::make_shared<const Graph>(std::move(recognized));
}

}  // namespace runnel
