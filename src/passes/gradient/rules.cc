// Calling one op's gradient rule.
#include <algorithm>

#include "graph/core_ops.h"
#include "graph/marks.h"
#include "graph/types.h"
#include "passes/gradient/tape.h"

namespace runnel {
namespace {

class RuleCall final : public Backward {
 public:
  RuleCall(Values inputs, Values outputs, Values cotangents, Mask wanted)
      : inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        cotangents_(std::move(cotangents)),
        wanted_(std::move(wanted)),
        results_(inputs_.size()) {}

  std::vector<Cotangent> Run(const OpKernel& op) {
    op.Grad(*this);
    return std::move(results_);
  }

  const Values& inputs() const override { return inputs_; }
  const Values& outputs() const override { return outputs_; }
  bool has_cotangent(int output) const override { return static_cast<bool>(cotangents_[output]); }
  Value cotangent(int output) override {
    return cotangents_[output] ? cotangents_[output] : ZerosLike(outputs_[output]);
  }
  bool wants(int input) const override { return wanted_[input]; }
  void Add(int input, Value cotangent) override {
    if (wants(input)) results_[input].Add(cotangent);
  }
  void AddRows(int input, Value indices, Value rows) override {
    results_[input].rows.push_back({indices, rows});
  }

 private:
  const Values inputs_;
  const Values outputs_;
  const Values cotangents_;
  const Mask wanted_;
  std::vector<Cotangent> results_;
};

// Takes the node's inputs, its outputs and their cotangents, and gives the cotangents of the wanted inputs.
using LateRule = std::function<std::vector<Cotangent>(const Values&, const Values&, const Values&)>;

std::vector<Cotangent> ApplyLater(const Node& node, const Values& inputs, const Values& outputs,
                                  const Values& cotangents, const Mask& wanted, const Needs& needs,
                                  LateRule rule) {
  Values operands = inputs;
  operands.insert(operands.end(), outputs.begin(), outputs.end());
  Mask given;
  for (Value cotangent : cotangents) {
    given.push_back(static_cast<bool>(cotangent));
    if (cotangent) operands.push_back(cotangent);
  }
  std::vector<DType> dtypes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (wanted[i]) dtypes.push_back(inputs[i].dtype());
  }
  const auto recipe = [given, wanted, rule = std::move(rule)](Builder& /*builder*/, const Values& args) {
    const auto first_output = args.begin() + static_cast<int64_t>(wanted.size());
    auto next = first_output + static_cast<int64_t>(given.size());
    const Values own_outputs(first_output, next);
    Values seeds;
    for (bool is_given : given) seeds.push_back(is_given ? *next++ : Value());
    const std::vector<Cotangent> all = rule(Values(args.begin(), first_output), own_outputs, seeds);
    Values dense;
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) dense.push_back(all[i].Dense(args[i]));
    }
    return dense;
  };
  const Values dense = inputs.front().builder().Defer(operands, needs, dtypes, recipe,
                                                      IsPure(node.effect) ? Effect::kNone : Effect::kWrites);
  std::vector<Cotangent> results(inputs.size());
  for (size_t i = 0, next = 0; i < inputs.size(); ++i) {
    if (wanted[i]) results[i].dense = dense[next++];
  }
  return results;
}

std::vector<Cotangent> ReverseDeferred(const Node& node, const Values& inputs, const Values& outputs,
                                       const Values& cotangents, const Mask& wanted) {
  if (!IsPure(node.effect)) Throw(Unimplemented("it has no gradient while its inputs' shapes are unknown"));
  const auto& deferred = static_cast<const DeferredOp&>(*KernelOf(node));
  Needs needs = deferred.needs();
  needs.ranks = true;
  for (int& position : needs.constants) position += position < 0 ? static_cast<int>(inputs.size()) : 0;
  std::vector<int> wrt;
  for (int i = 0; i < static_cast<int>(wanted.size()); ++i) {
    if (wanted[i]) wrt.push_back(i);
  }
  const auto rule = [recipe = deferred.recipe(), wrt](const Values& args, const Values& /*outputs*/,
                                                      const Values& seeds) {
    Differentiated found =
        Vjp(args.front().builder(), recipe, args, wrt, [&](const Values& /*outputs*/) { return seeds; });
    std::vector<Cotangent> all(args.size());
    for (size_t i = 0; i < wrt.size(); ++i) all[wrt[i]] = std::move(found.cotangents[i]);
    return all;
  };
  return ApplyLater(node, inputs, outputs, cotangents, wanted, needs, rule);
}

}  // namespace

std::vector<Cotangent> ApplyRule(const Node& node, const Values& inputs, const Values& outputs,
                                 const Values& cotangents, const Mask& wanted) {
  if (node.op == OpId::kDeferred) return ReverseDeferred(node, inputs, outputs, cotangents, wanted);
  const auto op = std::static_pointer_cast<const OpKernel>(node.kernel);
  if (!op->has_gradient) Throw(NotFound("the op ", node.op.name(), " has no gradient"));
  const auto rule = [op, wanted](const Values& own_inputs, const Values& own_outputs, const Values& seeds) {
    return RuleCall(own_inputs, own_outputs, seeds, wanted).Run(*op);
  };
  const auto lacks_rank = [](Value value) { return value && value.rank() < 0; };
  for (const Values* values : {&inputs, &outputs, &cotangents}) {
    if (std::any_of(values->begin(), values->end(), lacks_rank)) {
      return ApplyLater(node, inputs, outputs, cotangents, wanted, {.ranks = true}, rule);
    }
  }
  return rule(inputs, outputs, cotangents);
}

}  // namespace runnel
