// The Builder's working form of a graph or a body.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "core/hash_map.h"
#include "graph/builder.h"

namespace runnel {

struct PendingNode {
  Builder* builder = nullptr;
  Scope* scope = nullptr;
  int id = 0;
  Node node;  // Its edges are set when the scope is finished.
  Values inputs;
  // The inputs of nodes that this one stands for. It needs their errors, but not their values.
  Values bypassed;
  bool is_valid = false;  // It has a shape rule, which passed.
  int kept_output = -1;   // One that is computed for its errors alone.
  const Tensor* constant = nullptr;
  const PendingNode* same_hash = nullptr;  // The one before it in Scope::by_hash.
  std::vector<Tensor> partials;            // See folding.h. Empty, or one for each output.
};

// The values that the bodies of one node use from around it.
class Captures {
 public:
  int IndexOf(Value value);
  const Values& values() const { return values_; }

 private:
  Values values_;
  HashMap<const TensorType*, int> indices_;  // A Value's type has an address of its own.
};

// Constants all lie in the outermost scope, and each body that uses one gets a copy.
struct Scope {
  // Decides which nodes stay, and records what they capture.
  void MarkLive(Captures& captures);
  // After MarkLive on every scope that shares `captures`, which become its last arguments.
  std::shared_ptr<const Graph> Finish(Captures& captures);

  bool is_loop = false;
  int depth = 0;
  int arg_count = 0;
  std::deque<PendingNode> entries;  // Arguments first.
  Values results;
  Values checked;                               // See Builder::KeepErrors.
  HashMap<size_t, const PendingNode*> by_hash;  // The latest node of each that a duplicate may merge into.
  std::vector<bool> live;
};

// While one lives, nodes go into its scope.
class Builder::OpenScope {
 public:
  OpenScope(Builder& builder, Scope& scope);
  ~OpenScope() { builder_.open_.pop_back(); }

 private:
  Builder& builder_;
};

}  // namespace runnel
