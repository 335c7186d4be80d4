// TF1's Switch and Merge as If and Case: steps with a arm in their guards are built inside that arm's
// branch.
#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "core/elements.h"
#include "core/hash_map.h"
#include "frontends/tensorflow/importer.h"
#include "graph/core_ops.h"
#include "ops/host/signature.h"

namespace runnel {
namespace {

using Kind = Step::Kind;

// The outermost arm of `guard` that is not yet taken, or null.
const SwitchArm* NextArm(const Guard& guard, const Guard& taken) {
  for (const SwitchArm& arm : guard) {
    if (std::find(taken.begin(), taken.end(), arm) == taken.end()) return &arm;
  }
  return nullptr;
}

bool IsConstantly(Value flag, bool value) {
  return flag.constant() != nullptr && flag.constant()->size() == 1 &&
         (IntAt(*flag.constant(), 0) != 0) == value;
}

Value IsTaken(const SwitchArm& arm, Value choice) {
  if (arm.ways == 0) return arm.way == 1 ? choice : Not(choice);
  const Value way = ScalarLike(choice, arm.way);
  if (arm.way < arm.ways - 1) return Equal(choice, way);
  return Or(Less(choice, ScalarLike(choice, 0)), GreaterEqual(choice, way));
}

}  // namespace

std::vector<Edge> Importer::Reads(const Step& step) const {
  std::vector<Edge> reads = step.inputs;
  for (const SwitchArm& arm : step.guard) reads.push_back(arm.choice);
  if (step.kind != Kind::kMerge) return reads;
  for (Edge input : step.inputs) {
    for (const SwitchArm& arm : outline_.GuardOf(input)) reads.push_back(arm.choice);
  }
  return reads;
}

Value Importer::IsAlive(const Guard& guard, const Guard& taken) {
  Value alive = builder_.Const(Tensor::Scalar(true));
  for (const SwitchArm& arm : guard) {
    if (std::find(taken.begin(), taken.end(), arm) != taken.end()) continue;
    const Value choice = At(arm.choice);
    if (!choice) return builder_.Const(Tensor::Scalar(false));
    const Value is_taken = IsTaken(arm, Dereference(choice, arm.ways == 0 ? DType::kBool : DType::kInt32));
    if (IsConstantly(is_taken, false)) return is_taken;
    alive = IsConstantly(alive, true) ? is_taken : And(alive, is_taken);
  }
  return alive;
}

Values Importer::BuildSwitch(const Step& step) {
  const DType dtype = step.fork.ways == 0 ? DType::kBool : DType::kInt32;
  const Value choice = Dereference(At(step.inputs[1]), dtype);
  Require(choice.dtype() == dtype, "its second input must be ", dtype, ", but is ", choice.dtype());
  if (choice.rank() != 0) builder_.KeepErrors(EnsureShape(choice, {}));
  Values outputs(step.fork.way_count(), PassedTo(step, step.inputs[0]));
  return outputs;
}

Values Importer::BuildMerge(const Step& step) {
  Value position;
  Value any_alive = builder_.Const(Tensor::Scalar(false));
  int last = -1;
  Value merged;
  for (int i = static_cast<int>(step.inputs.size()) - 1; i >= 0; --i) {
    const Edge input = step.inputs[i];
    if (!At(input)) continue;
    const bool is_local = outline_.steps[input.node].frame == step.frame;
    const Value alive = IsAlive(is_local ? outline_.GuardOf(input) : Guard(), step.guard);
    if (IsConstantly(alive, false)) continue;
    const Value own_position = IntScalar(builder_, i, DType::kInt32);
    if (last < 0) {
      last = i;
      position = own_position;
      any_alive = alive;
      continue;
    }
    // A reference is read inside its branch, as a dead one may hold no variable.
    merged = builder_.If(
        alive, [&] { return Values{PassedTo(step, input)}; },
        [&] { return Values{merged ? merged : PassedTo(step, step.inputs[last])}; })[0];
    position = Select(alive, own_position, position);
    any_alive = Or(alive, any_alive);
  }
  if (last >= 0 && !merged) merged = PassedTo(step, step.inputs[last]);
  return {merged, position, any_alive};
}

void Importer::BuildGuarded(const std::vector<int>& steps, const Guard& taken, const Uses& uses) {
  const auto next_turn = [&](int id) { return NextArm(outline_.steps[id].guard, taken); };
  if (std::none_of(steps.begin(), steps.end(), next_turn)) {
    for (int id : steps) BuildStep(id);
    return;
  }

  struct Progress {
    int waiting = 0;
    std::vector<int> dependents;
  };
  HashMap<int, Progress> progress;
  for (int id : steps) progress[id];
  // Steps outside any further branch go first, so that each fork gathers as many as it can.
  std::set<std::pair<int, int>> ready;
  std::map<std::tuple<int, int, int>, std::vector<int>> ready_by_fork;
  const auto offer = [&](int id) {
    if (const SwitchArm* arm = next_turn(id)) {
      ready_by_fork[{outline_.steps[arm->choice.node].rank, arm->choice.index, arm->ways}].push_back(id);
    } else {
      ready.emplace(outline_.steps[id].rank, id);
    }
  };
  const auto release = [&](int id) {
    for (int dependent : progress[id].dependents) {
      if (--progress[dependent].waiting == 0) offer(dependent);
    }
  };
  for (int id : steps) {
    const auto depend = [&](int other) {
      if (!progress.contains(other)) return;
      progress[other].dependents.push_back(id);
      ++progress[id].waiting;
    };
    for (Edge input : outline_.steps[id].inputs) depend(input.node);
    for (int control : outline_.steps[id].controls) depend(control);
    if (progress[id].waiting == 0) offer(id);
  }

  while (!ready.empty() || !ready_by_fork.empty()) {
    if (!ready.empty()) {
      const int id = ready.extract(ready.begin()).value().second;
      BuildStep(id);
      release(id);
      continue;
    }
    const auto fork = ready_by_fork.begin();
    std::vector<int>& members = fork->second;
    for (size_t next = 0; next < members.size(); ++next) release(members[next]);  // NOLINT: the list grows.
    std::sort(members.begin(), members.end(),
              [&](int a, int b) { return outline_.steps[a].rank < outline_.steps[b].rank; });
    BuildFork(members, *next_turn(members.front()), taken, uses);
    ready_by_fork.erase(fork);
  }
}

void Importer::BuildFork(const std::vector<int>& steps, const SwitchArm& fork, const Guard& taken,
                         const Uses& uses) {
  if (!At(fork.choice)) return;
  // A tensor that is read outside becomes a result. Those that only one Merge reads share theirs.
  struct Result {
    Edge edge;
    size_t slot = 0;
    const Step* merge = nullptr;
  };
  std::vector<std::vector<int>> members(fork.way_count());
  std::vector<std::vector<Result>> results(fork.way_count());
  const HashSet<int> inside(steps.begin(), steps.end());
  HashMap<int, size_t> slot_of_merge;
  HashSet<std::pair<int, int>> merge_has_way;
  size_t slot_count = 0;
  for (int id : steps) {
    const int way = NextArm(outline_.steps[id].guard, taken)->way;
    members[way].push_back(id);
    std::map<int, std::vector<int>> readers;
    if (const auto found = uses.find(id); found != uses.end()) {
      for (Use use : found->second) {
        if (!inside.contains(use.step)) readers[use.index].push_back(use.step);
      }
    }
    for (const auto& [index, all] : readers) {
      const int reader = all.front();
      Result result{{id, index}, slot_count};
      if (all.size() == 1 && reader != Use::kCaller && outline_.steps[reader].kind == Kind::kMerge) {
        const std::vector<Edge>& merged = outline_.steps[reader].inputs;
        if (std::count(merged.begin(), merged.end(), result.edge) == 1 &&
            merge_has_way.emplace(reader, way).second) {
          result.merge = &outline_.steps[reader];
          result.slot = slot_of_merge.try_emplace(reader, slot_count).first->second;
        }
      }
      if (result.slot == slot_count) ++slot_count;
      results[way].push_back(result);
    }
  }

  std::vector<bool> is_built(fork.way_count());
  const auto build = [&](int way) {
    Guard deeper = taken;
    deeper.push_back({fork.choice, fork.ways, way});
    BuildGuarded(members[way], deeper, uses);
    Values values(slot_count);
    for (const Result& result : results[way]) {
      values[result.slot] = result.merge != nullptr ? PassedTo(*result.merge, result.edge) : At(result.edge);
    }
    for (int id : members[way]) outputs_[id].clear();
    is_built[way] = true;
    return values;
  };
  const Builder::OriginScope origin(builder_, OriginOf(outline_.steps[steps.front()]));
  const Value choice = Dereference(At(fork.choice), fork.ways == 0 ? DType::kBool : DType::kInt32);
  const auto if_true = [&] { return build(1); };
  const auto if_false = [&] { return build(0); };
  const Values values =
      fork.ways == 0 ? builder_.If(choice, if_true, if_false) : builder_.Case(choice, fork.ways, build);
  for (int way = 0; way < fork.way_count(); ++way) {
    if (!is_built[way]) continue;
    for (const Result& result : results[way]) {
      Values& outputs = outputs_[result.edge.node];
      outputs.resize(std::max<size_t>(outputs.size(), result.edge.index + 1));
      outputs[result.edge.index] = values[result.slot];
    }
  }
}

}  // namespace runnel
