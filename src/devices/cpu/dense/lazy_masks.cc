#include "devices/cpu/dense/lazy_masks.h"

#include <algorithm>
#include <set>

#include "core/elements.h"
#include "core/shapes.h"
#include "core/status.h"

namespace runnel::cpu::dense {
namespace {

// A smaller mask is better computed once for all layers.
constexpr int64_t kLeastMaskSize = 8 << 20;
constexpr size_t kMostMaskNodes = 32;

bool HasRows(const Shape& shape) { return shape.rank() >= 2 && shape.end()[-2] != 1; }

// Such a node changes nothing for ops that broadcast.
bool OnlyBroadcasts(const Graph& graph, const Node& node) {
  if (node.op != OpId::kBroadcastTo && !node.op.traits().view) return false;
  const Shape &from = graph.type(node.inputs[0]).shape, &to = node.outputs[0].shape;
  return (node.inputs.size() == 1 || graph.constant(node.inputs[1]) != nullptr) && from.is_static() &&
         from.rank() <= to.rank() &&
         (node.op == OpId::kBroadcastTo || SubShape(to, to.rank() - from.rank()) == from);
}

bool IsPartOfMask(const Graph& graph, const Node& node) {
  const auto is_static = [&](Edge input) { return graph.type(input).shape.is_static(); };
  return ((node.op.traits().elementwise && node.op.traits().numeric) || OnlyBroadcasts(graph, node)) &&
         node.outputs[0].shape.num_elements() >= kLeastMaskSize / 4 && HasRows(node.outputs[0].shape) &&
         std::all_of(node.inputs.begin(), node.inputs.end(), is_static);
}

// Its sizes must be the scores' own, or dropping its broadcasts could hide that it widens them.
bool IsLazy(const UseIndex& uses, Edge mask, const Node& attention) {
  const std::vector<Node>& parts = attention.bodies[0]->nodes;
  const auto scores =
      std::find_if(parts.begin(), parts.end(), [](const Node& part) { return part.op == OpId::kMatMul; });
  const Shape& shape = scores->outputs[0].shape;
  if (!shape.is_static() || !HasRows(shape) ||
      Broadcast(shape, uses.graph().type(mask).shape).value_or(Shape()) != shape)
    return false;
  const std::vector<int>& users = uses.users(mask);
  const auto attends = [&](int user) {
    return user != UseIndex::kResult && uses.node(user).op == OpId::kAttention;
  };
  return uses.graph().type(mask).shape.num_elements() >= kLeastMaskSize &&
         IsPartOfMask(uses.graph(), uses.node(mask.node)) && std::all_of(users.begin(), users.end(), attends);
}

void Collect(const Graph& graph, Edge edge, std::set<int>& nodes, std::vector<Edge>& sources) {
  const Node& node = graph.nodes[edge.node];
  if (nodes.contains(edge.node) || std::find(sources.begin(), sources.end(), edge) != sources.end()) return;
  if (nodes.size() < kMostMaskNodes && IsPartOfMask(graph, node)) {
    nodes.insert(edge.node);
    for (const Edge input : node.inputs) Collect(graph, input, nodes, sources);
  } else if (node.op != OpId::kConst || HasRows(graph.type(edge).shape)) {
    sources.push_back(edge);
  }
}

// What is left has no size in it but its arguments'.
std::shared_ptr<const Graph> WithoutBroadcasts(const Graph& whole) {
  auto graph = std::make_shared<Graph>(whole);
  const auto bypass = [&](Edge& edge) {
    if (OnlyBroadcasts(whole, whole.nodes[edge.node])) edge = graph->nodes[edge.node].inputs[0];
  };
  for (Node& node : graph->nodes) std::for_each(node.inputs.begin(), node.inputs.end(), bypass);
  std::for_each(graph->results.begin(), graph->results.end(), bypass);
  return graph;
}

absl::StatusOr<Tensor> SomeRows(const Context& context, const Tensor& x, int64_t first, int64_t count) {
  const int64_t rows = x.shape().end()[-2], columns = x.shape().back();
  Shape shape = x.shape();
  shape[x.rank() - 2] = count;
  ASSIGN_OR_RETURN(Tensor part, context.Allocate(x.dtype(), shape));
  for (int64_t matrix = 0; matrix * rows * columns < x.size(); ++matrix)
    CopyElements(x, (matrix * rows + first) * columns, part, matrix * count * columns, count * columns);
  return part;
}

}  // namespace

std::unique_ptr<LazyMasks> LazyMasks::Match(Fusion& fusion, const Node& attention) {
  constexpr int kFirstStepInput = 3;
  auto lazy = std::make_unique<LazyMasks>();
  std::set<int> nodes;
  std::vector<Edge> sources, masks;
  for (int position = 0; position < std::ssize(attention.inputs); ++position) {
    const Edge input = attention.inputs[position];
    const bool is_lazy = position >= kFirstStepInput && IsLazy(fusion.uses(), input, attention);
    // The queries hold a mask's place.
    fusion.AddInput(is_lazy ? attention.inputs[0] : input);
    if (!is_lazy) continue;
    lazy->masks_.push_back(position);
    masks.push_back(input);
    Collect(fusion.graph(), input, nodes, sources);
  }
  if (masks.empty()) return nullptr;
  lazy->first_source_ = static_cast<int>(attention.inputs.size());
  for (const int id : nodes) fusion.Take(id);
  for (const Edge source : sources) fusion.AddInput(source);
  lazy->formula_ = WithoutBroadcasts(*Extract(fusion.graph(), {nodes.begin(), nodes.end()}, sources, masks));
  fusion.AddLabel("mask");
  return lazy;
}

bool LazyMasks::Has(int input) const {
  return std::find(masks_.begin(), masks_.end(), input) != masks_.end();
}

absl::StatusOr<const Kernel*> LazyMasks::Compiled(Context& context) const {
  const std::lock_guard lock(mutex_);
  if (kernel_ != nullptr) return kernel_.get();
  std::vector<TensorType> types;
  for (int arg = 0; arg < formula_->arg_count; ++arg) {
    Shape& shape = types.emplace_back(formula_->type({arg, 0})).shape;
    if (HasRows(shape)) shape[shape.rank() - 2] = Shape::kUnknown;
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> for_any_rows,
                   Specialize(*formula_, types, {}, context));
  ASSIGN_OR_RETURN(kernel_, context.Compile(*for_any_rows));
  return kernel_.get();
}

absl::Status LazyMasks::Compute(Context& context, int64_t first, int64_t count,
                                std::span<Tensor> inputs) const {
  ASSIGN_OR_RETURN(const Kernel* kernel, Compiled(context));
  std::vector<Tensor> sources, masks(masks_.size());
  for (const Tensor& source : inputs.subspan(first_source_, formula_->arg_count)) {
    ASSIGN_OR_RETURN(sources.emplace_back(),
                     HasRows(source.shape()) ? SomeRows(context, source, first, count) : source);
  }
  for (const int position : masks_) inputs[position] = Tensor();
  RETURN_IF_ERROR(kernel->Run(context, sources, masks));
  for (size_t i = 0; i < masks.size(); ++i) inputs[masks_[i]] = std::move(masks[i]);
  return absl::OkStatus();
}

}  // namespace runnel::cpu::dense
