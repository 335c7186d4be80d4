#include "graph/scope.h"

#include <algorithm>

#include "core/limits.h"
#include "graph/failures.h"
#include "graph/marks.h"
#include "graph/types.h"

namespace runnel {
namespace {

bool MayFail(const Draft& draft) {
  // A node with a partial value has been run already.
  if (draft.node.op == OpId::kArg || !draft.partials.empty()) return false;
  return !draft.is_valid || !CannotFail(draft.node.op, draft.inputs);
}

}  // namespace

Builder& Value::builder() const { return *draft_->builder; }
const TensorType& Value::type() const { return draft_->node.outputs[index_]; }
const Tensor* Value::constant() const { return draft_->constant; }
const Op& Value::op() const { return draft_->node.op; }
const Values& Value::inputs() const { return draft_->inputs; }

int Captures::IndexOf(Value value) {
  const auto [entry, is_new] = indices_.try_emplace(&value.type(), static_cast<int>(values_.size()));
  if (is_new) values_.push_back(value);
  return entry->second;
}

void Scope::MarkLive(Captures& captures) {
  live.assign(drafts.size(), false);
  // A heap with the latest node on top, so that one Keep also serves for the nodes that lead to it.
  const auto is_earlier = [](Value a, Value b) { return Builder::DraftOf(a).id < Builder::DraftOf(b).id; };
  std::make_heap(checked.begin(), checked.end(), is_earlier);
  const auto check = [&](const Values& values) {
    for (Value value : values) {
      if (value.constant() != nullptr) continue;
      Scope& home = *Builder::DraftOf(value).scope;
      home.checked.push_back(value);
      if (&home == this) std::push_heap(checked.begin(), checked.end(), is_earlier);
    }
  };
  std::vector<int> pending;
  const auto use = [&](const Values& values) {
    for (Value value : values) {
      const Draft& draft = Builder::DraftOf(value);
      if (draft.scope == this) {
        pending.push_back(draft.id);
      } else if (draft.constant == nullptr) {
        captures.IndexOf(value);
      }
    }
  };
  const auto spread = [&] {
    while (!pending.empty()) {
      const Draft& draft = drafts[pending.back()];
      pending.pop_back();
      if (live[draft.id]) continue;
      live[draft.id] = true;
      use(draft.inputs);
      check(draft.bypassed);
    }
  };
  use(results);
  for (const Draft& draft : drafts) {
    if (MustRun(draft.node.effect)) pending.push_back(draft.id);
  }
  spread();

  std::vector<bool> is_checked(drafts.size());
  while (!checked.empty()) {
    std::pop_heap(checked.begin(), checked.end(), is_earlier);
    const Value value = checked.back();
    checked.pop_back();
    const Draft& draft = Builder::DraftOf(value);
    if (live[draft.id] || is_checked[draft.id]) continue;
    is_checked[draft.id] = true;
    if (MayFail(draft)) {
      drafts[draft.id].kept_output = value.index();
      pending.push_back(draft.id);
      spread();
    } else {
      check(draft.inputs);
      check(draft.bypassed);
    }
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
  for (Value captured : captures.values()) nodes.push_back({.op = OpId::kArg, .outputs = {captured.type()}});
  graph->arg_count = static_cast<int>(nodes.size());

  HashMap<const Draft*, int> constants;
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
    // At once, so that the value is not held for longer.
    if (draft.kept_output >= 0)
      nodes.push_back(KeepOfErrors({positions[draft.id], draft.kept_output}, nodes.back().origin));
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
