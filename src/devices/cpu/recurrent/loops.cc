// Recognises the counters and tensor lists that make a While a scan.
#include <algorithm>
#include <set>

#include "core/elements.h"
#include "core/shapes.h"
#include "devices/cpu/recurrent/cell.h"
#include "devices/cpu/vector/rows.h"

namespace runnel::cpu::recurrent {
namespace {

bool IsIndex(const TensorType& type) { return kIndices.contains(type.dtype) && type.shape.rank() == 0; }

bool IsScalarConstant(const Graph& graph, Edge edge, int64_t value) {
  return IsIndex(graph.type(edge)) && graph.constant(edge) != nullptr &&
         IntAt(*graph.constant(edge), 0) == value;
}

// One attempt. Its methods give false when the loop is not a scan.
class LoopMatcher {
 public:
  LoopMatcher(const Claims& claims, dense::WeightCache& cache, int id)
      : claims_(claims),
        graph_(claims.graph()),
        id_(id),
        loop_(claims.node(id)),
        step_(*loop_.bodies[1]),
        carried_(static_cast<int>(loop_.outputs.size())),
        body_(step_, claims.context()),
        cell_(body_, cache, scan_),
        cluster_{.nodes = {id}} {}

  std::optional<Layer> Match() {
    if (!MatchCounters() || !MatchCondition() || !MatchValues() || !MatchLists()) return std::nullopt;
    if (!cell_.Compile() || !FinishStates() || !FinishLists() || scan_.feeds.empty()) return std::nullopt;
    // Records a multiple of 4 KiB apart would compete for the same lines of the cache.
    scan_.record_size = (scan_.record_size + kGranule) | kGranule;

    // The unfused form reads every input of every node.
    std::sort(cluster_.nodes.begin() + 1, cluster_.nodes.end());
    cluster_.nodes.erase(std::unique(cluster_.nodes.begin() + 1, cluster_.nodes.end()), cluster_.nodes.end());
    const std::set<int> inside(cluster_.nodes.begin(), cluster_.nodes.end());
    for (int id : cluster_.nodes) {
      for (Edge input : graph_.nodes[id].inputs) {
        if (!inside.contains(input.node)) SourceOf(input);
      }
    }
    return Layer{std::move(scan_), std::move(cluster_)};
  }

 private:
  struct WrittenList {
    const Node* reserve;
    const Node* write;
    int stack;  // Negative when nothing reads the list.
  };

  Source SourceOf(Edge edge) {
    if (const Tensor* constant = graph_.constant(edge)) return {.constant = *constant};
    const auto [entry, is_new] = input_of_.try_emplace(KeyOf(edge), cluster_.inputs.size());
    if (is_new) cluster_.inputs.push_back(edge);
    return {.input = entry->second};
  }

  // Keeps a node of the step from the cell's compiler.
  void Consume(int id) { body_.Add({.nodes = {id}}); }

  void AddResult(Edge edge, Result result) {
    if (claims_.users(edge).empty()) return;
    cluster_.outputs.push_back(edge);
    scan_.results.push_back(std::move(result));
  }

  bool IsCounter(Edge edge) const { return edge.node < carried_ && IsIndex(loop_.outputs[edge.node]); }

  bool MatchCounters() {
    for (int arg = 0; arg < carried_; ++arg) {
      if (!IsCounter({arg, 0})) continue;
      const Node& next = step_.nodes[step_.results[arg].node];
      if (next.op != "Add") return false;
      const int side = next.inputs[0].node == arg ? 0 : 1;
      if (next.inputs[side].node != arg || !IsScalarConstant(step_, next.inputs[1 - side], 1)) return false;
      Consume(step_.results[arg].node);
      AddResult({id_, arg}, {Result::Kind::kCounter, {}, SourceOf(loop_.inputs[arg])});
    }
    return true;
  }

  // A conjunction of `counter < limit`.
  bool MatchCondition() {
    const Graph& condition = *loop_.bodies[0];
    for (const Node& node : std::span(condition.nodes).subspan(condition.arg_count)) {
      if (node.op == "Const") continue;
      const auto is_computed = [&](Edge edge) { return !condition.nodes[edge.node].inputs.empty(); };
      if (node.op == "And" && is_computed(node.inputs[0]) && is_computed(node.inputs[1])) continue;
      if (node.op != "Less" || !IsCounter(node.inputs[0]) || !IsIndex(condition.type(node.inputs[1])))
        return false;
      const Edge limit = node.inputs[1];
      const Tensor* constant = condition.constant(limit);
      if (constant == nullptr && (limit.node < carried_ || limit.node >= condition.arg_count)) return false;
      scan_.bounds.push_back(
          {SourceOf(loop_.inputs[node.inputs[0].node]),
           constant != nullptr ? Source{.constant = *constant} : SourceOf(loop_.inputs[limit.node])});
    }
    return !scan_.bounds.empty();
  }

  bool MatchValues() {
    for (int arg = 0; arg < step_.arg_count; ++arg) {
      const DType dtype = step_.type({arg, 0}).dtype;
      if (dtype == DType::kVariant || IsCounter({arg, 0})) continue;
      if (arg >= carried_) {
        cell_.DefineInvariant({arg, 0}, SourceOf(loop_.inputs[arg]));
        continue;
      }
      const std::optional<Field> field = cell_.DefineState({arg, 0}, SourceOf(loop_.inputs[arg]));
      if (!field) return false;
      states_[arg] = *field;
    }
    return true;
  }

  bool MatchLists() {
    for (int arg = 0; arg < step_.arg_count; ++arg) {
      if (step_.type({arg, 0}).dtype != DType::kVariant) continue;
      if (!(arg < carried_ ? MatchWrittenList(arg) : MatchReadList(arg))) return false;
      cluster_.nodes.push_back(loop_.inputs[arg].node);
    }
    return true;
  }

  bool MatchIndex(Edge index) {
    if (!IsCounter(index)) return false;
    scan_.index_starts.push_back(SourceOf(loop_.inputs[index.node]));
    return true;
  }

  // Whether the "element_shape" input of a list op allows [batch, width].
  bool AllowsItems(const Graph& graph, Edge element_shape, int64_t width) {
    const Tensor* shape = graph.constant(element_shape);
    if (shape == nullptr) return false;
    if (shape->rank() == 0) return IntAt(*shape, 0) == Shape::kUnknown;
    return shape->shape() == Shape{2} && (IntAt(*shape, 1) == width || IntAt(*shape, 1) == Shape::kUnknown) &&
           cell_.RequireBatch(IntAt(*shape, 0));
  }

  bool MatchReadList(int arg) {
    const Node& list = graph_.nodes[loop_.inputs[arg].node];
    if (list.op != "TensorListFromTensor") return false;
    const TensorType& sequence = graph_.type(list.inputs[0]);
    if (!kWidenable.contains(sequence.dtype) || sequence.shape.rank() != 3) return false;
    for (int user : body_.users({arg, 0})) {
      if (user == Claims::kResult || step_.nodes[user].op != "TensorListGetItem") return false;
      const Node& read = step_.nodes[user];
      const int64_t width = MergeDims(sequence.shape[2], DimOrUnknown(read.outputs[0].shape, 1));
      if (read.outputs[0].dtype != sequence.dtype || !MatchIndex(read.inputs[1]) ||
          !AllowsItems(graph_, list.inputs[1], width) || !AllowsItems(step_, read.inputs[2], width) ||
          !cell_.DefineItem({user, 0}, SourceOf(list.inputs[0]), width)) {
        return false;
      }
      Consume(user);
    }
    return !body_.users({arg, 0}).empty();
  }

  bool MatchWrittenList(int arg) {
    const Node& reserve = graph_.nodes[loop_.inputs[arg].node];
    const Edge next = step_.results[arg];
    const Node& write = step_.nodes[next.node];
    if (reserve.op != "TensorListReserve" || !IsIndex(graph_.type(reserve.inputs[1])) ||
        *reserve.attrs.Get<DType>("element_dtype") != DType::kFloat32 || write.op != "TensorListSetItem" ||
        write.inputs[0].node != arg || step_.type(write.inputs[2]).dtype != DType::kFloat32) {
      return false;
    }
    const std::vector<int>& users = claims_.users({id_, arg});
    if (users.size() > 1 || (users.size() == 1 && users[0] == Claims::kResult)) return false;
    const int stack = users.empty() ? -1 : users[0];
    if (stack >= 0 && (graph_.nodes[stack].op != "TensorListStack" ||
                       graph_.nodes[stack].outputs[0].dtype != DType::kFloat32)) {
      return false;
    }
    Consume(next.node);
    written_.push_back({&reserve, &write, stack});
    return true;
  }

  bool FinishStates() {
    for (const auto& [arg, field] : states_) {
      if (!cell_.Carry(step_.results[arg], field)) return false;
      AddResult({id_, arg}, {Result::Kind::kState, field});
    }
    return true;
  }

  bool FinishLists() {
    for (const WrittenList& list : written_) {
      const std::optional<Field> field = cell_.BatchField(list.write->inputs[2]);
      const bool replaces = IsScalarConstant(step_, list.write->inputs[1], 0);
      if (!field || (!replaces && !MatchIndex(list.write->inputs[1])) ||
          !AllowsItems(graph_, list.reserve->inputs[0], field->width)) {
        return false;
      }
      if (list.stack < 0) continue;
      const Node& stack = graph_.nodes[list.stack];
      const int64_t* declared = stack.attrs.Get<int64_t>("num_elements");
      const Edge length = list.reserve->inputs[1];
      if ((declared != nullptr && *declared != -1 && !IsScalarConstant(graph_, length, *declared)) ||
          !AllowsItems(graph_, stack.inputs[1], field->width)) {
        return false;
      }
      cluster_.nodes.push_back(list.stack);
      AddResult({list.stack, 0},
                {replaces ? Result::Kind::kLastStep : Result::Kind::kEveryStep, *field, SourceOf(length)});
    }
    return true;
  }

  const Claims& claims_;
  const Graph& graph_;
  const int id_;
  const Node& loop_;
  const Graph& step_;
  const int carried_;
  Claims body_;
  Scan scan_;
  CellCompiler cell_;
  Cluster cluster_;
  std::map<int64_t, int> input_of_;
  std::map<int, Field> states_;  // By argument.
  std::vector<WrittenList> written_;
};

}  // namespace

std::optional<Layer> MatchLoop(const Claims& claims, dense::WeightCache& cache, int loop) {
  return LoopMatcher(claims, cache, loop).Match();
}

}  // namespace runnel::cpu::recurrent
