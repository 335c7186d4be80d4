#include "graph/scope.h"

#include "core/limits.h"
#include "graph/types.h"

namespace runnel {

Builder& Value::builder() const { return *draft_->builder; }
const TensorType& Value::type() const { return draft_->node.outputs[index_]; }
const Tensor* Value::constant() const { return draft_->constant; }
std::string_view Value::op() const { return draft_->node.op; }
const Attrs& Value::attrs() const { return draft_->node.attrs; }
const Values& Value::inputs() const { return draft_->inputs; }

int Captures::IndexOf(Value value) {
  const auto [entry, is_new] = indices_.try_emplace(&value.type(), static_cast<int>(values_.size()));
  if (is_new) values_.push_back(value);
  return entry->second;
}

void Scope::MarkLive(Captures& captures) {
  live.assign(drafts.size(), false);
  const auto use = [&](Value value) {
    const Draft& draft = Builder::DraftOf(value);
    if (draft.scope == this) {
      live[draft.id] = true;
    } else if (draft.constant == nullptr) {
      captures.IndexOf(value);
    }
  };
  for (Value result : results) use(result);
  for (size_t id = drafts.size(); id-- > 0;) {
    if (!live[id] && !MustRun(drafts[id].node.effect)) continue;
    live[id] = true;
    for (Value input : drafts[id].inputs) use(input);
  }
}

std::shared_ptr<const Graph> Scope::Finish(Captures& captures) {
  auto graph = std::make_shared<Graph>();
  std::vector<Node>& nodes = graph->nodes;
  nodes.reserve(drafts.size() + captures.values().size());
  std::vector<int> positions(drafts.size());
  for (int i = 0; i < arg_count; ++i) {
    positions[i] = i;
    nodes.push_back(drafts[i].node);
  }
  for (Value captured : captures.values()) nodes.push_back({.op = "Arg", .outputs = {captured.type()}});
  graph->arg_count = static_cast<int>(nodes.size());

  absl::flat_hash_map<const Draft*, int> constants;
  const auto edge_of = [&](Value value) -> Edge {
    const Draft& draft = Builder::DraftOf(value);
    if (draft.scope == this) return {positions[draft.id], value.index()};
    if (draft.constant == nullptr) return {arg_count + captures.IndexOf(value), 0};
    const auto [entry, is_new] = constants.try_emplace(&draft, static_cast<int>(nodes.size()));
    if (is_new) nodes.push_back(draft.node);
    return {entry->second, 0};
  };
  for (Draft& draft : drafts) {
    if (draft.id < arg_count || !live[draft.id]) continue;
    for (Value input : draft.inputs) draft.node.inputs.push_back(edge_of(input));
    positions[draft.id] = static_cast<int>(nodes.size());
    nodes.push_back(std::move(draft.node));
  }
  for (Value result : results) graph->results.push_back(edge_of(result));
  return graph;
}

Builder::OpenScope::OpenScope(Builder& builder, Scope& scope) : builder_(builder) {
  scope.depth = static_cast<int>(builder.open_.size());
  if (scope.depth > kMaxNesting) Throw(Exhausted("branches and loops nest deeper than ", kMaxNesting));
  builder.open_.push_back(&scope);
}

}  // namespace runnel
