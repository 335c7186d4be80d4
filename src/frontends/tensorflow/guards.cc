// TF1 marks tensors dead at run time. Here that is worked out beforehand, as a guard for each node.
#include <algorithm>
#include <set>
#include <tuple>

#include "core/limits.h"
#include "frontends/tensorflow/outline.h"
#include "graph/attr_reader.h"

namespace runnel {
namespace {

using Kind = Step::Kind;

bool Contains(const Guard& guard, const SwitchArm& arm) {
  return std::find(guard.begin(), guard.end(), arm) != guard.end();
}

// A choice is computed before the arms that it is guarded by, so this order has outer arms first.
void AddArm(const Outline& outline, Guard& guard, const SwitchArm& arm) {
  if (Contains(guard, arm)) return;
  if (guard.size() == kMaxNesting)
    Throw(Exhausted("a node depends on more than ", kMaxNesting, " conditions"));
  const auto key = [&](const SwitchArm& of) {
    const Step& source = outline.steps[of.choice.node];
    return std::tuple(outline.frames[source.frame].depth, source.rank, of.choice.index, of.ways, of.way);
  };
  guard.insert(
      std::find_if(guard.begin(), guard.end(), [&](const SwitchArm& other) { return key(arm) < key(other); }),
      arm);
}

// tf.cond switches on both its predicate and an Identity of it, and the two are one fork.
Edge SkipIdentities(const Outline& outline, Edge choice) {
  while (true) {
    const Step& step = outline.steps[choice.node];
    if (step.kind != Kind::kOp || step.node->op != "Identity" || step.inputs.size() != 1) return choice;
    const Step& source = outline.steps[step.inputs[0].node];
    // An Identity of a reference is the moment at which the variable is read.
    const bool may_be_reference = source.node != nullptr && (source.node->op.starts_with("Variable") ||
                                                             source.node->op.starts_with("Assign") ||
                                                             source.node->op.starts_with("Ref"));
    if (may_be_reference || source.frame != step.frame) return choice;
    choice = step.inputs[0];
  }
}

void GuardMerge(Outline& outline, int id) {
  Step& merge = outline.steps[id];
  Require(!merge.inputs.empty(), "node ", merge.node->name, " has nothing to merge");
  std::vector<Guard> guards;
  for (Edge input : merge.inputs) {
    guards.push_back(outline.steps[input.node].frame == merge.frame ? outline.GuardOf(input) : Guard());
  }
  merge.guard = guards.front();
  for (const Guard& guard : guards)
    std::erase_if(merge.guard, [&](const SwitchArm& arm) { return !Contains(guard, arm); });

  // Some input is always alive if one needs no further arm, or if they take all the ways of one fork.
  bool always_alive = false;
  std::vector<SwitchArm> lone_arms;
  for (Guard& guard : guards) {
    std::erase_if(guard, [&](const SwitchArm& arm) { return Contains(merge.guard, arm); });
    always_alive |= guard.empty();
    if (guard.size() == 1) lone_arms.push_back(guard.front());
  }
  std::set<int> ways;
  for (const SwitchArm& arm : lone_arms) {
    if (arm.SameFork(lone_arms.front())) ways.insert(arm.way);
  }
  always_alive |= !ways.empty() && static_cast<int>(ways.size()) == lone_arms.front().way_count();
  merge.merged_guard = merge.guard;
  if (!always_alive) AddArm(outline, merge.merged_guard, {.choice = {id, Step::kAnyAlive}, .way = 1});
}

void FindFork(const Outline& outline, Step& step) {
  Require(step.inputs.size() == 2, "node ", step.node->name, " (", step.node->op, ") must have two inputs");
  step.fork.choice = SkipIdentities(outline, step.inputs[1]);
  if (step.node->op != "_SwitchN") return;
  const int64_t ways = AttrReader(TypeAttrs(*step.node->def)).Int("num_outs");
  Require(ways > 0 && ways <= kMaxOutputs, "node ", step.node->name, " has ", ways, " outputs");
  step.fork.ways = static_cast<int>(ways);
}

}  // namespace

Guard Outline::GuardOf(Edge edge) const {
  const Step& step = steps[edge.node];
  if (step.kind == Kind::kMerge) return step.merged_guard;
  Guard guard = step.guard;
  if (step.kind == Kind::kSwitch && edge.index >= 0) {
    Require(edge.index < step.fork.way_count(), "node ", step.node->name, " has no output ", edge.index);
    AddArm(*this, guard, {step.fork.choice, step.fork.ways, edge.index});
  }
  return guard;
}

void AssignGuards(Outline& outline, int frame) {
  for (int id : outline.frames[frame].order) {
    Step& step = outline.steps[id];
    if (step.kind == Kind::kGiven || (step.node != nullptr && step.node->op == "ControlTrigger")) continue;
    if (step.kind == Kind::kMerge) {
      GuardMerge(outline, id);
      continue;
    }
    if (step.kind == Kind::kSwitch) FindFork(outline, step);
    const auto inherit = [&](Edge source) {
      if (outline.steps[source.node].frame != frame) return;
      for (const SwitchArm& arm : outline.GuardOf(source)) AddArm(outline, step.guard, arm);
    };
    for (Edge input : step.inputs) inherit(input);
    for (int control : step.controls) inherit({control, -1});
  }
}

}  // namespace runnel
