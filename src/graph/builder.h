// Building graphs of core ops. Each node is typed, simplified, folded and merged as it is added, so a pass
// over a graph is a replay of it into a new Builder.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/status.h"
#include "graph/backward.h"
#include "graph/value.h"
#include "runnel/extend/context.h"
#include "runnel/extend/function_ref.h"

namespace runnel {

class OpKernel;
struct Scope;

struct BuildOptions {
  // False makes no rewrite that is there only for speed: only arithmetic on shapes is folded.
  bool optimize = true;
  // Keeps StopGradient and custom gradients, for a graph that will be differentiated.
  bool keep_gradient_marks = false;
};

// Computes results from arguments. It may be called several times, and must keep no Value between calls.
using Recipe = std::function<Values(Builder&, const Values& args)>;

// Runs `recipe` on arguments of those types. Pure nodes that no result needs are left out.
absl::StatusOr<std::shared_ptr<const Graph>> BuildGraph(Context& context, std::span<const TensorType> args,
                                                        const Recipe& recipe, const BuildOptions& options);

// What a piece of graph must know of its inputs before it can be built.
struct Needs {
  std::vector<int> constants = {};  // The values of these inputs; negative positions count from the end.
  bool ranks = false;               // Every input's rank.
  bool shapes = false;              // Every input's whole shape. Slow where shapes keep changing.
};

// Methods throw StatusError. Nodes go into the innermost body being built, and may use any Value from around
// it. Effects happen in the order in which their nodes were added.
class Builder {
 public:
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  Context& context() const { return context_; }
  const BuildOptions& options() const { return options_; }

  Value Const(Tensor value);
  // Wrong dtypes or parameters throw; wrong shapes fail when the node runs.
  Values Add(const Op& op, const Values& inputs);
  // A host op. Attributes that follow from the inputs, and defaults, may be left out.
  Values AddHost(std::string_view name, const Values& inputs, const Attrs& attrs = {});
  // The portable kernel that Add would give a node, on dtypes that need no widening.
  std::shared_ptr<const OpKernel> MakeKernel(const Op& op, std::vector<DType> inputs,
                                             const std::vector<DType>* declared_outputs = nullptr) const;
  // One of the front end's ops, by name. Attributes that follow from the inputs, and defaults, may be left
  // out.
  Values Lower(std::string_view op, const Values& inputs, const Attrs& attrs = {});

  // Branches give values of the same dtypes. A constant choice builds only its branch, in line.
  // A branch may give a null Value for a result that nothing reads when that branch runs.
  Values If(Value condition, FunctionRef<Values()> then_branch, FunctionRef<Values()> else_branch);
  Values Case(Value index, int count, FunctionRef<Values(int branch)> branch);
  // `condition` gives a bool scalar. Both are called again until the types of the carried values settle.
  Values While(const Values& initial, FunctionRef<Value(const Values&)> condition,
               FunctionRef<Values(const Values&)> step);

  // Builds `recipe` now if enough is known of the inputs. Otherwise adds a node that builds it as soon as
  // that is so, at the latest when it runs. The recipe's own errors then surface when it runs.
  Values Defer(const Values& inputs, const Needs& needs, const std::vector<DType>& outputs, Recipe recipe,
               Effect effect = Effect::kNone);
  // Values whose computation is that error.
  Values Fail(const absl::Status& error, const std::vector<DType>& outputs);
  // `outputs`, but differentiated by `rule` as if one node computed them from `inputs`.
  Values WithGradient(const Values& inputs, const Values& outputs, GradientRule rule);
  // Has a value computed although no result needs it.
  void Keep(Value value);
  // The same, but only as far as computing it could fail. Folding and simplifying do this for the inputs that
  // they leave unused, so no error is optimised away.
  void KeepErrors(Value value);
  // Returns `results`, which take the place of a node on `inputs`, and so must fail when those do.
  Values StandingFor(const Values& inputs, Values results);

  // Replays a graph, or one of its nodes, on these inputs.
  Values Inline(const Graph& graph, const Values& args);
  Values Replay(const Node& node, const Values& inputs);
  // The same, but each node, those of bodies too, is first offered to `rewrite`, which may stand in for it.
  using Rewrite = FunctionRef<std::optional<Values>(const Node&, const Values& inputs)>;
  Values Inline(const Graph& graph, const Values& args, Rewrite rewrite);

  // While one lives, new nodes come from `origin`.
  class OriginScope {
   public:
    OriginScope(Builder& builder, std::shared_ptr<const Origin> origin)
        : builder_(builder), outer_(std::exchange(builder.origin_, std::move(origin))) {}
    ~OriginScope() { builder_.origin_ = std::move(outer_); }

   private:
    Builder& builder_;
    std::shared_ptr<const Origin> outer_;
  };
  const std::shared_ptr<const Origin>& origin() const { return origin_; }

  // While one lives with `unneeded` set, no result is meant to depend on new nodes, so their errors are not
  // kept.
  class UnneededScope {
   public:
    UnneededScope(Builder& builder, bool unneeded)
        : builder_(builder),
          outer_(std::exchange(builder.keeps_errors_, builder.keeps_errors_ && !unneeded)) {}
    ~UnneededScope() { builder_.keeps_errors_ = outer_; }

   private:
    Builder& builder_;
    bool outer_;
  };

  // Whether new nodes go into a branch or a loop, and so may never run.
  bool in_body() const { return open_.size() > 1; }
  // Whether `value` was computed outside the innermost body.
  bool IsOuter(Value value) const;

 private:
  friend absl::StatusOr<std::shared_ptr<const Graph>> BuildGraph(Context&, std::span<const TensorType>,
                                                                 const Recipe&, const BuildOptions&);
  friend struct Scope;
  class OpenScope;

  Builder(Context& context, const BuildOptions& options);
  static const PendingNode& NodeOf(Value value) { return *value.node_; }
  static Values OutputsOf(const PendingNode& entry);
  Values AddHost(const Op& op, const Values& inputs, std::optional<std::vector<DType>> declared_outputs);
  Values AddNode(const Op& op, std::shared_ptr<const OpKernel> kernel, const Values& inputs, Effect effect);
  Values AddNode(const Op& op, std::shared_ptr<const OpKernel> kernel, const Values& inputs) {
    return AddNode(op, std::move(kernel), inputs, op.traits().effect);
  }
  void CountNode();
  PendingNode& Append(Scope& scope, Node node, const Values& inputs);
  Value Arg(const TensorType& type);
  Values Branches(OpId op, Value choice, int count, FunctionRef<Values(int)> branch);
  // Adds a node that runs closed scopes, with the values that they capture after `inputs`.
  Values AppendControl(Node node, Values inputs, std::span<Scope* const> bodies);
  Values Replay(const Node& node, const Values& inputs, Rewrite rewrite);

  Context& context_;
  const BuildOptions options_;
  std::shared_ptr<const Origin> origin_;
  std::vector<Scope*> open_;  // The innermost last.
  int64_t node_count_ = 0;
  int lowering_depth_ = 0;
  bool keeps_errors_ = true;
};

// Replays a whole graph through `rewrite`, which is how a pass changes one.
absl::StatusOr<std::shared_ptr<const Graph>> Rebuild(const Graph& graph, Context& context,
                                                     Builder::Rewrite rewrite);

}  // namespace runnel
