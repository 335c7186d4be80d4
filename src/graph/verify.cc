#include "graph/verify.h"

#include "core/shapes.h"
#include "graph/op_kernel.h"
#include "graph/types.h"

namespace runnel {
namespace {

using Types = std::vector<TensorType>;

absl::StatusOr<Types> TypesAt(const Graph& graph, std::span<const Edge> edges, size_t earlier_nodes) {
  Types types;
  for (const Edge edge : edges) {
    if (edge.node < 0 || static_cast<size_t>(edge.node) >= earlier_nodes || edge.index < 0 ||
        edge.index >= std::ssize(graph.nodes[edge.node].outputs)) {
      return Internal("%", edge.node, ":", edge.index, " is no output of an earlier node");
    }
    types.push_back(graph.type(edge));
  }
  return types;
}

absl::Status CheckAgree(std::span<const TensorType> declared, std::span<const TensorType> found,
                        std::string_view what) {
  if (declared.size() != found.size())
    return Internal("there are ", found.size(), " ", what, "s, and not ", declared.size());
  for (size_t i = 0; i < found.size(); ++i) {
    if (declared[i].dtype != found[i].dtype || !Compatible(declared[i].shape, found[i].shape))
      return Internal(what, " ", i, " is declared as ", declared[i].dtype, declared[i].shape, ", but is ",
                      found[i].dtype, found[i].shape);
  }
  return absl::OkStatus();
}

absl::Status CheckBodies(const Node& node, std::span<const TensorType> inputs) {
  const bool branches = node.op == OpId::kIf || node.op == OpId::kCase;
  const size_t count = node.op == OpId::kCase ? node.bodies.size() : node.op.traits().composite ? 1 : 2;
  if (node.bodies.size() != count || count == 0) return Internal("it has ", node.bodies.size(), " bodies");
  if (branches && inputs.empty()) return Internal("it has nothing to choose by");
  for (const auto& body : node.bodies) {
    RETURN_IF_ERROR(Within("in a body", Verify(*body)));
    Types arguments;
    for (int i = 0; i < body->arg_count; ++i) arguments.push_back(body->type({i, 0}));
    RETURN_IF_ERROR(CheckAgree(arguments, inputs.subspan(branches ? 1 : 0), "argument"));
    ASSIGN_OR_RETURN(const Types results, TypesAt(*body, body->results, body->nodes.size()));
    const bool is_condition = node.op == OpId::kWhile && &body == node.bodies.data();
    RETURN_IF_ERROR(CheckAgree(is_condition ? Types{{DType::kBool}} : node.outputs, results, "result"));
    if (Combine(node.effect, EffectOf(*body)) != node.effect)
      return Internal("it hides an effect of its body");
  }
  return absl::OkStatus();
}

absl::Status CheckShapeRule(const Graph& graph, const Node& node, const OpKernel& kernel) {
  std::vector<Operand> operands;
  for (const Edge input : node.inputs)
    operands.emplace_back(graph.type(input), graph.constant(input), nullptr);
  Types inferred;
  for (const DType dtype : kernel.output_dtypes) inferred.push_back({dtype});
  // A node that will fail has only its dtypes.
  if (!kernel.Infer(operands, inferred).ok()) {
    for (TensorType& type : inferred) type = {type.dtype};
  }
  return CheckAgree(node.outputs, inferred, "output");
}

absl::Status CheckNode(const Graph& graph, int id) {
  const Node& node = graph.nodes[id];
  if (!node.op.is_complete()) return Internal("it lacks its parameters");
  if ((node.op == OpId::kArg) != (id < graph.arg_count))
    return Internal("the arguments must be the first nodes");
  ASSIGN_OR_RETURN(const Types inputs, TypesAt(graph, node.inputs, id));
  if (node.op == OpId::kArg) return CheckAgree({}, inputs, "input");
  if (const auto* constant = node.As<op::Const>())
    return CheckAgree(node.outputs, Types{TypeOf(constant->value)}, "output");
  if (node.op == OpId::kIf || node.op == OpId::kCase || node.op == OpId::kWhile || node.op.traits().composite)
    return CheckBodies(node, inputs);
  if (node.kernel == nullptr) return Internal("it has no kernel");
  if (Combine(node.effect, node.op.traits().effect) != node.effect)
    return Internal("it hides its op's effect");
  const OpKernel* kernel = KernelOf(node);
  return kernel == nullptr ? absl::OkStatus() : CheckShapeRule(graph, node, *kernel);
}

}  // namespace

absl::Status Verify(const Graph& graph) {
  if (graph.arg_count > std::ssize(graph.nodes)) return Internal("it has more arguments than nodes");
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    if (const absl::Status status = CheckNode(graph, id); !status.ok())
      return Within(Cat('%', id, " (", graph.nodes[id].op.name(), ')'), status);
  }
  return TypesAt(graph, graph.results, graph.nodes.size()).status();
}

}  // namespace runnel
