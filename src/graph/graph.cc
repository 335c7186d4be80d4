#include "runnel/extend/graph.h"

#include "core/shapes.h"
#include "core/status.h"
#include "core/variable.h"
#include "graph/types.h"

namespace runnel {
namespace {

std::string EdgesText(const std::vector<Edge>& edges) {
  std::string text;
  for (Edge edge : edges) {
    text += Cat(text.empty() ? "%" : ", %", edge.node);
    if (edge.index > 0) text += Cat(':', edge.index);
  }
  return text;
}

void Print(const Graph& graph, const std::string& indent, std::string& text) {
  for (const Node& node : graph.nodes) {
    text += Cat(indent, '%', &node - graph.nodes.data(), " = ", node.op.name(), '(', EdgesText(node.inputs),
                ')', node.op.ParametersText());
    text += " ->";
    for (const TensorType& type : node.outputs) text += Cat(' ', type.dtype, type.shape);
    if (node.origin && !node.origin->name.empty() && node.op != OpId::kConst)
      text += Cat("  # ", node.origin->name);
    text += '\n';
    for (const auto& body : node.bodies) Print(*body, indent + "    ", text);
  }
  text += Cat(indent, "return ", EdgesText(graph.results), '\n');
}

}  // namespace

bool TensorType::operator==(const TensorType& other) const {
  if (dtype != other.dtype || shape != other.shape) return false;
  return contents && other.contents ? *contents == *other.contents : contents == other.contents;
}

const Tensor* Graph::constant(Edge edge) const {
  const auto* constant = nodes[edge.node].As<op::Const>();
  return constant == nullptr ? nullptr : &constant->value;
}

std::string Graph::ToString() const {
  std::string text;
  Print(*this, "", text);
  return text;
}

TensorType TypeOf(const Tensor& tensor) {
  TensorType type{tensor.dtype(), tensor.shape()};
  if (tensor.dtype() != DType::kResource || tensor.size() != 1) return type;
  if (const auto* variable = dynamic_cast<const Variable*>(tensor.data<Handle>()->get())) {
    type.contents = std::make_shared<TensorType>(TensorType{variable->dtype(), variable->static_shape()});
  }
  return type;
}

TensorType Join(const TensorType& a, const TensorType& b) {
  if (a.dtype == DType::kInvalid || b.dtype == DType::kInvalid) return a.dtype == DType::kInvalid ? b : a;
  TensorType joined{a.dtype, Relax(a.shape, b.shape)};
  if (!a.contents || !b.contents) return joined;
  const DType held = a.contents->dtype;
  if (held == b.contents->dtype || held == DType::kInvalid || b.contents->dtype == DType::kInvalid) {
    joined.contents = std::make_shared<TensorType>(Join(*a.contents, *b.contents));
  }
  return joined;
}

Effect Combine(Effect a, Effect b) {
  if (a == Effect::kNone || a == b) return b;
  // A check with a read must both run and keep its place, which is what a write does.
  return b == Effect::kNone ? a : Effect::kWrites;
}

Effect EffectOf(const Graph& graph) {
  Effect effect = Effect::kNone;
  for (const Node& node : graph.nodes) effect = Combine(effect, node.effect);
  return effect;
}

}  // namespace runnel
