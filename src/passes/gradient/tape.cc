#include "passes/gradient/tape.h"

#include <algorithm>

#include "graph/core_ops.h"

namespace runnel {
namespace {

std::shared_ptr<const Origin> GradientOrigin(const Node& node) {
  if (node.origin == nullptr) return std::make_shared<Origin>();
  return std::make_shared<Origin>(Origin{Cat("gradients/", node.origin->name), node.origin->op});
}

}  // namespace

Value Cotangent::Dense(Value primal) const {
  Value sum = dense ? dense : ZerosLike(primal);
  for (const Rows& update : rows)
    sum = ScatterNd(ScatterKind::kAdd, sum, ExpandDims(update.indices, -1), update.values);
  return sum;
}

Tape::Tape(Builder& builder, const Graph& graph, const Values& args, const std::vector<Edge>& sources,
           const Mask& outputs)
    : builder_(builder), graph_(graph), activity_(graph, sources, outputs) {
  for (int id = 0; id < static_cast<int>(graph.nodes.size()); ++id) {
    const Node& node = graph.nodes[id];
    cotangents_.emplace_back(node.outputs.size());
    const Builder::OriginScope origin(builder, node.origin ? node.origin : builder.origin());
    const Values inputs = ValuesOf(node.inputs);
    bool is_active = false;
    for (int i = 0; i < static_cast<int>(node.outputs.size()); ++i) is_active |= activity_.is_active({id, i});
    if (id < graph.arg_count) {
      values_.push_back({args[id]});
    } else if (node.op == OpId::kWatch) {
      values_.push_back(inputs);
    } else if (node.bodies.empty() || !is_active) {
      values_.push_back(builder.Replay(node, inputs));
    } else {
      values_.push_back(node.op == OpId::kWhile ? ForwardLoop(id, inputs) : ForwardBranches(id, inputs));
    }
  }
}

Values Tape::ValuesOf(const std::vector<Edge>& edges) const {
  Values values;
  for (Edge edge : edges) values.push_back(value(edge));
  return values;
}

Value Tape::DenseCotangent(Edge edge) { return cotangent(edge).Dense(value(edge)); }

void Tape::Accumulate(Edge edge, Value addend) {
  if (!addend || !activity_.is_active(edge)) return;
  const Value primal = value(edge);
  Require(addend.dtype() == primal.dtype(), "the cotangent of a ", primal.dtype(), " tensor is ",
          addend.dtype());
  // What is known of the primal's shape is true of its cotangent, and later rules may need it.
  cotangent(edge).Add(primal.dtype() == DType::kVariant ? addend : EnsureShape(addend, primal.shape()));
}

void Tape::Reverse(const Values& seeds) {
  for (size_t i = 0; i < seeds.size(); ++i) Accumulate(graph_.results[i], seeds[i]);
  for (int id = static_cast<int>(graph_.nodes.size()) - 1; id >= graph_.arg_count; --id) {
    const Node& node = graph_.nodes[id];
    const auto is_zero = [](const Cotangent& cotangent) { return cotangent.is_zero(); };
    if (std::all_of(cotangents_[id].begin(), cotangents_[id].end(), is_zero)) continue;
    const Builder::OriginScope origin(builder_, GradientOrigin(node));
    try {
      OrThrow(builder_.context().CheckInterrupt());
      if (node.bodies.empty()) {
        ReverseOp(id);
      } else if (node.op == OpId::kWhile) {
        ReverseLoop(id);
      } else {
        ReverseBranches(id);
      }
    } catch (const StatusError& error) {
      if (node.origin == nullptr || node.origin->op.empty()) throw;
      Throw(AtNode(node.origin->name, node.origin->op, error.status()));
    }
  }
}

void Tape::ReverseOp(int id) {
  const Node& node = graph_.nodes[id];
  Mask wanted;
  for (Edge input : node.inputs) wanted.push_back(activity_.is_active(input));
  if (std::find(wanted.begin(), wanted.end(), true) == wanted.end()) return;

  std::vector<Cotangent> results(node.inputs.size());
  if (node.op == OpId::kWatch || node.op == OpId::kAlias) {
    // Rows stay rows on their way to a variable.
    results.back() = cotangents_[id][0];
  } else {
    Values given(node.outputs.size());
    for (int i = 0; i < static_cast<int>(given.size()); ++i) {
      if (!cotangent({id, i}).is_zero()) given[i] = DenseCotangent({id, i});
    }
    results = ApplyRule(node, ValuesOf(node.inputs), values_[id], given, wanted);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!wanted[i]) continue;
    Accumulate(node.inputs[i], results[i].dense);
    std::vector<Cotangent::Rows>& rows = cotangent(node.inputs[i]).rows;
    rows.insert(rows.end(), results[i].rows.begin(), results[i].rows.end());
  }
}

}  // namespace runnel
