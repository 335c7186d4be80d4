// Recognises the counters and tensor lists that make a While a recurrent layer.
#include <algorithm>
#include <set>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/shapes.h"
#include "passes/recognize/patterns.h"

namespace runnel {
namespace {

bool IsIndex(const TensorType& type) { return kIndices.contains(type.dtype) && type.shape.rank() == 0; }

bool IsScalarConstant(const Graph& graph, Edge edge, int64_t value) {
  return IsIndex(graph.type(edge)) && graph.constant(edge) != nullptr &&
         IntAt(*graph.constant(edge), 0) == value;
}

// One attempt. Its methods give false when the loop is not of that form.
class RecurrenceMatcher {
 public:
  RecurrenceMatcher(const UseIndex& uses, int id)
      : uses_(uses),
        graph_(uses.graph()),
        id_(id),
        loop_(uses.node(id)),
        step_(*loop_.bodies[1]),
        carried_(static_cast<int>(loop_.outputs.size())),
        step_uses_(step_) {}

  std::optional<Match> Run() {
    if (!MatchCounters() || !MatchCondition() || !MatchValues() || !MatchLists() || !ExtractCell())
      return std::nullopt;
    std::vector<int> nodes = {id_};
    nodes.insert(nodes.end(), lists_.begin(), lists_.end());
    for (const int id : nodes) {
      for (const Edge input : graph_.nodes[id].inputs) {
        if (input.node != id_ && !lists_.contains(input.node) && graph_.constant(input) == nullptr)
          InputOf(input);
      }
    }
    return Match{std::move(recurrence_), std::move(nodes), std::move(inputs_), std::move(outputs_)};
  }

 private:
  using Argument = op::Recurrence::Argument;
  using Output = op::Recurrence::Output;

  int InputOf(Edge edge) {
    const auto found = std::find(inputs_.begin(), inputs_.end(), edge);
    if (found != inputs_.end()) return static_cast<int>(found - inputs_.begin());
    inputs_.push_back(edge);
    return static_cast<int>(inputs_.size()) - 1;
  }
  void LeaveOutOfCell(int id) { step_uses_.MarkTaken({&id, 1}); }
  void AddArgument(Edge in_step, Argument::Kind kind, Edge source) {
    cell_inputs_.push_back(in_step);
    recurrence_.arguments.push_back({kind, InputOf(source)});
  }
  int AddCellResult(Edge in_step) {
    cell_results_.push_back(in_step);
    return static_cast<int>(cell_results_.size()) - 1;
  }
  void AddOutput(Edge edge, const Output& output) {
    if (uses_.users(edge).empty()) return;
    outputs_.push_back(edge);
    recurrence_.outputs.push_back(output);
  }

  // `edge` is in a body, whose first nodes are the carried values.
  bool IsCounter(Edge edge) const { return edge.node < carried_ && IsIndex(loop_.outputs[edge.node]); }

  bool MatchCounters() {
    for (int arg = 0; arg < carried_; ++arg) {
      if (!IsCounter({arg, 0})) continue;
      const Node& next = step_.nodes[step_.results[arg].node];
      if (next.op != OpId::kAdd) return false;
      const int side = next.inputs[0].node == arg ? 0 : 1;
      if (next.inputs[side].node != arg || !IsScalarConstant(step_, next.inputs[1 - side], 1)) return false;
      LeaveOutOfCell(step_.results[arg].node);
      AddOutput({id_, arg}, {.kind = Output::Kind::kCounter, .input = InputOf(loop_.inputs[arg])});
    }
    return true;
  }

  // A conjunction of `counter < limit`.
  bool MatchCondition() {
    const Graph& condition = *loop_.bodies[0];
    for (const Node& node : std::span(condition.nodes).subspan(condition.arg_count)) {
      if (node.op == OpId::kConst) continue;
      const auto is_computed = [&](Edge edge) { return !condition.nodes[edge.node].inputs.empty(); };
      if (node.op == OpId::kAnd && is_computed(node.inputs[0]) && is_computed(node.inputs[1])) continue;
      if (node.op != OpId::kLess || !IsCounter(node.inputs[0]) || !IsIndex(condition.type(node.inputs[1])))
        return false;
      op::Recurrence::Counter counter{.start = InputOf(loop_.inputs[node.inputs[0].node])};
      const Edge limit = node.inputs[1];
      if (const Tensor* constant = condition.constant(limit)) {
        counter.fixed_limit = IntAt(*constant, 0);
      } else if (limit.node >= carried_ && limit.node < condition.arg_count) {
        counter.limit = InputOf(loop_.inputs[limit.node]);
      } else {
        return false;
      }
      recurrence_.counters.push_back(counter);
    }
    return !recurrence_.counters.empty();
  }

  bool MatchValues() {
    for (int arg = 0; arg < step_.arg_count; ++arg) {
      const TensorType& type = step_.type({arg, 0});
      if (type.dtype == DType::kVariant || IsCounter({arg, 0})) continue;
      if (arg >= carried_) {
        if (!step_uses_.users({arg, 0}).empty())
          AddArgument({arg, 0}, Argument::Kind::kInvariant, loop_.inputs[arg]);
        continue;
      }
      if (type.dtype != DType::kFloat32 || type.shape.rank() != 2) return false;
      AddArgument({arg, 0}, Argument::Kind::kState, loop_.inputs[arg]);
      AddOutput({id_, arg}, {.kind = Output::Kind::kState, .result = AddCellResult(step_.results[arg])});
    }
    return true;
  }

  bool MatchLists() {
    bool reads = false;
    for (int arg = 0; arg < step_.arg_count; ++arg) {
      if (step_.type({arg, 0}).dtype != DType::kVariant) continue;
      if (!(arg < carried_ ? MatchWrittenList(arg) : MatchReadList(arg))) return false;
      reads |= arg >= carried_;
      lists_.insert(loop_.inputs[arg].node);
    }
    return reads;
  }

  bool MatchIndex(Edge index) {
    if (!IsCounter(index)) return false;
    recurrence_.index_starts.push_back(InputOf(loop_.inputs[index.node]));
    return true;
  }

  // Whether the item shape that a list op is given allows [batch, width]. It may fix the batch.
  bool AllowsItems(const Graph& graph, Edge item_shape, int64_t width) {
    const Tensor* shape = graph.constant(item_shape);
    if (shape == nullptr || width <= 0) return false;
    if (shape->rank() == 0) return IntAt(*shape, 0) == Shape::kUnknown;
    if (shape->shape() != Shape{2} || (IntAt(*shape, 1) != width && IntAt(*shape, 1) != Shape::kUnknown))
      return false;
    const int64_t batch = IntAt(*shape, 0);
    if (batch < Shape::kUnknown || !Compatible(recurrence_.batch, batch)) return false;
    recurrence_.batch = MergeDims(recurrence_.batch, batch);
    return true;
  }

  bool MatchReadList(int arg) {
    const Node& list = graph_.nodes[loop_.inputs[arg].node];
    if (list.op != OpId::kListFromTensor) return false;
    const TensorType& sequence = graph_.type(list.inputs[0]);
    if (sequence.shape.rank() != 3) return false;
    for (const int user : step_uses_.users({arg, 0})) {
      if (user == UseIndex::kResult || step_.nodes[user].op != OpId::kListGetItem) return false;
      const Node& read = step_.nodes[user];
      const int64_t width = MergeDims(sequence.shape[2], DimOrUnknown(read.outputs[0].shape, 1));
      if (read.outputs[0].dtype != sequence.dtype || !MatchIndex(read.inputs[1]) ||
          !AllowsItems(graph_, list.inputs[1], width) || !AllowsItems(step_, read.inputs[2], width)) {
        return false;
      }
      AddArgument({user, 0}, Argument::Kind::kItem, list.inputs[0]);
      LeaveOutOfCell(user);
    }
    return !step_uses_.users({arg, 0}).empty();
  }

  bool MatchWrittenList(int arg) {
    const Node& reserve = graph_.nodes[loop_.inputs[arg].node];
    const Node& write = step_.nodes[step_.results[arg].node];
    if (reserve.op != OpId::kListReserve || !IsIndex(graph_.type(reserve.inputs[1])) ||
        reserve.As<op::ListReserve>()->dtype != DType::kFloat32 || write.op != OpId::kListSetItem ||
        write.inputs[0].node != arg) {
      return false;
    }
    const TensorType& item = step_.type(write.inputs[2]);
    const int64_t width = item.dtype == DType::kFloat32 && item.shape.rank() == 2 ? item.shape[1] : 0;
    const bool replaces = IsScalarConstant(step_, write.inputs[1], 0);
    if ((!replaces && !MatchIndex(write.inputs[1])) || !AllowsItems(graph_, reserve.inputs[0], width))
      return false;
    LeaveOutOfCell(step_.results[arg].node);

    const std::vector<int>& users = uses_.users({id_, arg});
    if (users.empty()) return true;
    const auto* stack = users.size() == 1 && users[0] != UseIndex::kResult
                            ? graph_.nodes[users[0]].As<op::ListStack>()
                            : nullptr;
    const Edge length = reserve.inputs[1];
    if (stack == nullptr || stack->dtype != DType::kFloat32 ||
        (stack->length != -1 && !IsScalarConstant(graph_, length, stack->length)) ||
        !AllowsItems(graph_, graph_.nodes[users[0]].inputs[1], width)) {
      return false;
    }
    lists_.insert(users[0]);
    AddOutput({users[0], 0}, {replaces ? Output::Kind::kLastStep : Output::Kind::kEveryStep,
                              AddCellResult(write.inputs[2]), InputOf(length)});
    return true;
  }

  // The rest of the step must need neither a counter nor a list.
  bool ExtractCell() {
    const auto is_available = [&](Edge edge) {
      return (edge.node >= step_.arg_count && !step_uses_.is_taken(edge.node)) ||
             std::find(cell_inputs_.begin(), cell_inputs_.end(), edge) != cell_inputs_.end();
    };
    std::vector<int> nodes;
    for (int id = step_.arg_count; id < step_uses_.size(); ++id) {
      const Node& node = step_.nodes[id];
      if (step_uses_.is_taken(id) || node.op == OpId::kConst) continue;
      if (!std::all_of(node.inputs.begin(), node.inputs.end(), is_available)) return false;
      nodes.push_back(id);
    }
    if (!std::all_of(cell_results_.begin(), cell_results_.end(), is_available)) return false;
    recurrence_.cell = Extract(step_, std::move(nodes), cell_inputs_, cell_results_);
    return true;
  }

  const UseIndex& uses_;
  const Graph& graph_;
  const int id_;
  const Node& loop_;
  const Graph& step_;
  const int carried_;
  UseIndex step_uses_;  // Its taken nodes are the counters and the list ops.

  op::Recurrence recurrence_;
  std::set<int> lists_;  // The nodes around the loop that make and stack its lists.
  std::vector<Edge> inputs_;
  std::vector<Edge> outputs_;
  std::vector<Edge> cell_inputs_;  // These two are edges of the step.
  std::vector<Edge> cell_results_;
};

}  // namespace

std::optional<Match> MatchRecurrence(const UseIndex& uses, int loop) {
  // Inputs are found by a linear search, and no recurrent layer has so many.
  constexpr size_t kMostInputs = 1000;
  const Node& node = uses.node(loop);
  if (uses.is_taken(loop) || node.effect != Effect::kNone || node.inputs.size() > kMostInputs)
    return std::nullopt;
  return RecurrenceMatcher(uses, loop).Run();
}

}  // namespace runnel
