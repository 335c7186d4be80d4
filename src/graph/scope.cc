#include "graph/scope.h"

#include <algorithm>

#include "core/limits.h"
#include "graph/failures.h"
#include "graph/marks.h"
#include "graph/types.h"

namespace runnel {
namespace {

bool MayFail(const PendingNode& entry) {
  // A node with a partial value has been run already.
  if (entry.node.op == OpId::kArg || !entry.partials.empty()) return false;
  return !entry.is_valid || !CannotFail(entry.node.op, entry.inputs);
}

}  // namespace

Builder& Value::builder() const { return *node_->builder; }
const TensorType& Value::type() const { return node_->node.outputs[index_]; }
const Tensor* Value::constant() const { return node_->constant; }
const Op& Value::op() const { return node_->node.op; }
const Values& Value::inputs() const { return node_->inputs; }

int Captures::IndexOf(Value value) {
  const auto [entry, is_new] = indices_.try_emplace(&value.type(), static_cast<int>(values_.size()));
  if (is_new) values_.push_back(value);
  return entry->second;
}

void Scope::MarkLive(Captures& captures) {
  live.assign(entries.size(), false);
  // A heap with the latest node on top, so that one Keep also serves for the nodes that lead to it.
  const auto is_earlier = [](Value a, Value b) { return Builder::NodeOf(a).id < Builder::NodeOf(b).id; };
  std::make_heap(checked.begin(), checked.end(), is_earlier);
  const auto check = [&](const Values& values) {
    for (Value value : values) {
      if (value.constant() != nullptr) continue;
      Scope& home = *Builder::NodeOf(value).scope;
      home.checked.push_back(value);
      if (&home == this) std::push_heap(checked.begin(), checked.end(), is_earlier);
    }
  };
  std::vector<int> pending;
  const auto use = [&](const Values& values) {
    for (Value value : values) {
      const PendingNode& entry = Builder::NodeOf(value);
      if (entry.scope == this) {
        pending.push_back(entry.id);
      } else if (entry.constant == nullptr) {
        captures.IndexOf(value);
      }
    }
  };
  const auto spread = [&] {
    while (!pending.empty()) {
      const PendingNode& entry = entries[pending.back()];
      pending.pop_back();
      if (live[entry.id]) continue;
      live[entry.id] = true;
      use(entry.inputs);
      check(entry.bypassed);
    }
  };
  use(results);
  for (const PendingNode& entry : entries) {
    if (MustRun(entry.node.effect)) pending.push_back(entry.id);
  }
  spread();

  std::vector<bool> is_checked(entries.size());
  while (!checked.empty()) {
    std::pop_heap(checked.begin(), checked.end(), is_earlier);
    const Value value = checked.back();
    checked.pop_back();
    const PendingNode& entry = Builder::NodeOf(value);
    if (live[entry.id] || is_checked[entry.id]) continue;
    is_checked[entry.id] = true;
    if (MayFail(entry)) {
      entries[entry.id].kept_output = value.index();
      pending.push_back(entry.id);
      spread();
    } else {
      check(entry.inputs);
      check(entry.bypassed);
    }
  }
}

std::shared_ptr<const Graph> Scope::Finish(Captures& captures) {
  auto graph = std::make_shared<Graph>();
  std::vector<Node>& nodes = graph->nodes;
  nodes.reserve(entries.size() + captures.values().size());
  std::vector<int> positions(entries.size());
  for (int i = 0; i < arg_count; ++i) {
    positions[i] = i;
    nodes.push_back(entries[i].node);
  }
  for (Value captured : captures.values()) nodes.push_back({.op = OpId::kArg, .outputs = {captured.type()}});
  graph->arg_count = static_cast<int>(nodes.size());

  HashMap<const PendingNode*, int> constants;
  const auto edge_of = [&](Value value) -> Edge {
    const PendingNode& entry = Builder::NodeOf(value);
    if (entry.scope == this) return {positions[entry.id], value.index()};
    if (entry.constant == nullptr) return {arg_count + captures.IndexOf(value), 0};
    const auto [copy, is_new] = constants.try_emplace(&entry, static_cast<int>(nodes.size()));
    if (is_new) nodes.push_back(entry.node);
    return {copy->second, 0};
  };
  for (PendingNode& entry : entries) {
    if (entry.id < arg_count || !live[entry.id]) continue;
    for (Value input : entry.inputs) entry.node.inputs.push_back(edge_of(input));
    positions[entry.id] = static_cast<int>(nodes.size());
    nodes.push_back(std::move(entry.node));
    // At once, so that the value is not held for longer.
    if (entry.kept_output >= 0)
      nodes.push_back(KeepOfErrors({positions[entry.id], entry.kept_output}, nodes.back().origin));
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
