// The Builder's branches and loops.
#include <algorithm>

#include "core/elements.h"
#include "core/shapes.h"
#include "graph/core_ops.h"
#include "graph/scope.h"
#include "graph/types.h"

namespace runnel {
namespace {

// A cheap value of that type, for a result that nothing reads.
Value StandIn(Builder& builder, const TensorType& type) {
  std::vector<int64_t> sizes;
  for (int64_t size : type.shape) sizes.push_back(Known(size) ? size : 0);
  const Value zero = builder.Const(OrThrow(Tensor::Zeros(type.dtype, {})));
  return sizes.empty() ? zero : BroadcastTo(zero, IntsConst(builder, sizes));
}

// What is assumed of one value that a loop carries, while its step is built again and again.
struct Carried {
  TensorType type;
  bool is_invariant = false;  // The step passes it through, so the body uses the initial value itself.
  bool is_variant = false;    // It once seemed invariant, and is not.
};

// Weakens the assumptions that this build of the step contradicts, and says whether all held.
bool Settle(std::vector<Carried>& carried, const Values& initial, const Values& current, const Values& next) {
  bool found_invariant = false;
  for (size_t i = 0; i < carried.size(); ++i) {
    Require(next[i].dtype() == initial[i].dtype(), "loop value ", i, " starts as ", initial[i].dtype(),
            " and goes on as ", next[i].dtype());
    const bool unchanged = next[i] == current[i] || next[i] == initial[i];
    if (unchanged && !carried[i].is_invariant && !carried[i].is_variant) {
      carried[i].is_invariant = found_invariant = true;
    }
  }
  // A loop needs an output by which it can be kept, since it may fail or never end.
  const auto is_invariant = [](const Carried& value) { return value.is_invariant; };
  if (found_invariant && std::all_of(carried.begin(), carried.end(), is_invariant))
    carried.front() = {.type = carried.front().type, .is_variant = true};
  // An invariant's value may decide other shapes, so they are judged only once it is in use.
  if (found_invariant) return false;
  bool settled = true;
  for (size_t i = 0; i < carried.size(); ++i) {
    if (carried[i].is_invariant && next[i] != initial[i]) {
      carried[i].is_invariant = settled = false;
      carried[i].is_variant = true;
    }
    TensorType joined = Join(carried[i].type, next[i].type());
    settled &= joined == carried[i].type;
    carried[i].type = std::move(joined);
  }
  return settled;
}

}  // namespace

Values Builder::AppendControl(Node node, Values inputs, std::span<Scope* const> bodies) {
  Captures captures;
  for (Scope* body : bodies) body->MarkLive(captures);
  for (Scope* body : bodies) {
    node.bodies.push_back(body->Finish(captures));
    node.effect = Combine(node.effect, EffectOf(*node.bodies.back()));
  }
  inputs.insert(inputs.end(), captures.values().begin(), captures.values().end());
  return OutputsOf(Append(*open_.back(), std::move(node), inputs));
}

Values Builder::If(Value condition, FunctionRef<Values()> then_branch, FunctionRef<Values()> else_branch) {
  Require(condition.dtype() == DType::kBool, "a condition must be bool, but is ", condition.dtype());
  return Branches(OpId::kIf, condition, 2,
                  [&](int branch) { return branch == 0 ? then_branch() : else_branch(); });
}

Values Builder::Case(Value index, int count, FunctionRef<Values(int)> branch) {
  Require(index.dtype() == DType::kInt32, "a branch index must be int32, but is ", index.dtype());
  Require(count > 0, "there must be a branch");
  return Branches(OpId::kCase, index, count, branch);
}

Values Builder::Branches(OpId op, Value choice, int count, FunctionRef<Values(int)> branch) {
  if (const Tensor* known = choice.constant(); known != nullptr && known->rank() == 0) {
    const int64_t index = op == OpId::kIf ? 1 - IntAt(*known, 0) : IntAt(*known, 0);
    return branch(index >= 0 && index < count ? static_cast<int>(index) : count - 1);
  }

  std::deque<Scope> scopes(count);
  std::vector<Scope*> bodies;
  std::vector<Values> given;
  for (Scope& scope : scopes) {
    const OpenScope open(*this, scope);
    given.push_back(branch(static_cast<int>(bodies.size())));
    bodies.push_back(&scope);
    Require(given.back().size() == given.front().size(), "the branches give ", given.front().size(), " and ",
            given.back().size(), " results");
  }

  Node node{.op = op};
  Values results(given.front().size());
  std::vector<size_t> computed;
  for (size_t i = 0; i < results.size(); ++i) {
    TensorType type;
    bool needs_output = false;
    for (int b = 0; b < count; ++b) {
      const Value value = given[b][i];
      if (!value) continue;
      Require(!results[i] || value.dtype() == type.dtype, "result ", i, " is ", type.dtype,
              " in one branch and ", value.dtype(), " in another");
      type = results[i] ? Join(type, value.type()) : value.type();
      needs_output |= NodeOf(value).scope == bodies[b] || (results[i] && results[i] != value);
      results[i] = value;
    }
    if (!needs_output) continue;
    for (int b = 0; b < count; ++b) {
      const OpenScope open(*this, scopes[b]);
      scopes[b].results.push_back(given[b][i] ? given[b][i] : StandIn(*this, type));
    }
    node.outputs.push_back(std::move(type));
    computed.push_back(i);
  }
  const Values outputs = AppendControl(std::move(node), {choice}, bodies);
  if (computed.size() < results.size()) KeepErrors(choice);
  for (size_t i = 0; i < computed.size(); ++i) results[computed[i]] = outputs[i];
  return results;
}

Values Builder::While(const Values& initial, FunctionRef<Value(const Values&)> condition,
                      FunctionRef<Values(const Values&)> step) {
  std::vector<Carried> carried;
  for (Value value : initial) carried.push_back({value.type()});
  const auto arguments = [&] {
    Values current = initial;
    for (size_t i = 0; i < carried.size(); ++i) {
      if (!carried[i].is_invariant) current[i] = Arg(carried[i].type);
    }
    return current;
  };

  std::optional<Scope> step_scope;
  Values next;
  for (bool settled = false; !settled;) {
    OrThrow(context_.CheckInterrupt());
    step_scope.emplace().is_loop = true;
    const OpenScope open(*this, *step_scope);
    const Values current = arguments();
    next = step(current);
    Require(next.size() == initial.size(), "the loop takes ", initial.size(), " values and gives ",
            next.size());
    settled = Settle(carried, initial, current, next);
  }
  Scope condition_scope{.is_loop = true};
  {
    const OpenScope open(*this, condition_scope);
    const Value goes_on = condition(arguments());
    Require(goes_on.dtype() == DType::kBool, "a condition must be bool, but is ", goes_on.dtype());
    condition_scope.results = {goes_on};
  }

  Node node{.op = OpId::kWhile};
  Values inputs;
  for (size_t i = 0; i < carried.size(); ++i) {
    if (carried[i].is_invariant) continue;
    inputs.push_back(initial[i]);
    step_scope->results.push_back(next[i]);
    node.outputs.push_back(carried[i].type);
  }
  const Values outputs =
      AppendControl(std::move(node), std::move(inputs), std::array{&condition_scope, &*step_scope});
  if (outputs.size() < initial.size()) KeepErrors(outputs.front());
  Values results = initial;
  for (size_t i = 0, output = 0; i < carried.size(); ++i) {
    if (!carried[i].is_invariant) results[i] = outputs[output++];
  }
  return results;
}

}  // namespace runnel
