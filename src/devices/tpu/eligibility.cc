#include "devices/tpu/eligibility.h"

#include <algorithm>

#include "devices/tpu/rules.h"

namespace runnel::tpu {
namespace {

using Kind = Eligibility::Kind;

bool IsOpen(const TensorType& type) { return !BufferType(type).shape.is_static() && !IsBlankList(type); }

// Whether `condition` holds only while a counter, which each step raises by one, is below a fixed limit.
bool CountsUp(const Node& loop, Edge condition, int depth = 0) {
  constexpr int kDeepestConjunction = 4;
  const Graph& test = *loop.bodies[0];
  const Graph& step = *loop.bodies[1];
  const Node& node = test.nodes[condition.node];
  if (node.op == OpId::kAnd && depth < kDeepestConjunction)
    return CountsUp(loop, node.inputs[0], depth + 1) || CountsUp(loop, node.inputs[1], depth + 1);
  const int carried = static_cast<int>(loop.outputs.size());
  if (node.op != OpId::kLess || node.inputs[0].node >= carried) return false;
  const Edge counter = node.inputs[0], limit = node.inputs[1];
  const bool is_fixed =
      test.constant(limit) != nullptr || (limit.node >= carried && limit.node < test.arg_count);
  const Node& next = step.nodes[step.results[counter.node].node];
  if (!is_fixed || next.op != OpId::kAdd || next.inputs[0] != counter) return false;
  const Tensor* increment = step.constant(next.inputs[1]);
  return increment != nullptr && increment->dtype() == DType::kInt32 && increment->size() == 1 &&
         *increment->data<int32_t>() == 1;
}

// What can be told without shapes.
void RequireForm(const Graph& graph, const Node& node, bool has_deadline) {
  if (node.op == OpId::kArg || node.op == OpId::kConst) return;
  const Rule* rule = AllRules().Find(node.op.id());
  Need(rule != nullptr || (node.effect != Effect::kReads && node.effect != Effect::kWrites), node.op.name(),
       " uses the host's state");
  Need(node.op != OpId::kDeferred, "it is built at run time, and offered to the TPU then");
  const auto require_dtype = [](const TensorType& type) {
    const DType dtype = BufferType(type).dtype;
    Need(kDeviceTypes.contains(dtype), "a TPU has no ", dtype);
  };
  for (const TensorType& output : node.outputs) require_dtype(output);
  for (const Edge input : node.inputs) {
    require_dtype(graph.type(input));
    if (node.op == OpId::kAssert) break;  // Its data only words its error, which the host does.
  }
  Need(rule != nullptr && !node.inputs.empty(), node.op.name(), " has no StableHLO form");
  DType first =
      node.op.traits().product ? node.outputs[0].dtype : BufferType(graph.type(node.inputs.front())).dtype;
  if (node.op.traits().widens && kHalves.contains(first)) first = DType::kFloat32;
  Need(rule->types.contains(first), node.op.name(), " of ", first, " has no exact StableHLO form");
  for (const auto& body : node.bodies) {
    for (const Node& inner : body->nodes) RequireForm(*body, inner, has_deadline);
  }
  Need(!has_deadline || node.op != OpId::kWhile || CountsUp(node, node.bodies[0]->results[0]),
       "the run has a deadline, and the loop may never end");
}

// Lowers the node by itself, and keeps nothing.
void TryLowering(const Graph& graph, const Node& node) {
  Emitter emit("DEFAULT");
  Values inputs;
  for (const Edge input : node.inputs) {
    const TensorType buffer = BufferType(graph.type(input));
    inputs.push_back(
        {IsBlankList(graph.type(input)) ? "" : "%x", buffer.dtype, buffer.shape, graph.constant(input)});
  }
  LowerNode(emit, node, std::move(inputs));
}

Eligibility EligibilityOf(const Graph& graph, const Node& node, bool has_deadline) {
  if (node.op == OpId::kArg || node.op == OpId::kConst) return {};
  bool lacks_values = false;
  try {
    RequireForm(graph, node, has_deadline);
    const auto is_open = [&](Edge input) { return IsOpen(graph.type(input)); };
    if (std::any_of(node.inputs.begin(), node.inputs.end(), is_open)) return {Kind::kNeedsShapes};
    for (const size_t input : AllRules().Find(node.op.id())->deciding)
      lacks_values |= input < node.inputs.size() && graph.constant(node.inputs[input]) == nullptr;
    TryLowering(graph, node);
    return {Kind::kReady};
  } catch (const StatusError& refusal) {
    return lacks_values ? Eligibility{Kind::kNeedsValues}
                        : Eligibility{Kind::kHost, std::string(refusal.status().message())};
  }
}

bool FollowsShapes(const Graph& graph, const Node& node, const std::vector<Eligibility>& verdicts) {
  constexpr int64_t kLongestList = 64;
  if (node.op == OpId::kShape) return true;
  const auto is_short = [](const TensorType& type) {
    return (kIndices | DType::kBool).contains(type.dtype) && type.shape.is_static() &&
           type.shape.num_elements() <= kLongestList;
  };
  const auto follows = [&](Edge input) { return verdicts[input.node].follows_shapes; };
  const auto is_known = [&](Edge input) { return follows(input) || graph.constant(input) != nullptr; };
  return node.effect == Effect::kNone && !node.op.traits().replicated && node.bodies.empty() &&
         std::all_of(node.outputs.begin(), node.outputs.end(), is_short) &&
         std::any_of(node.inputs.begin(), node.inputs.end(), follows) &&
         std::all_of(node.inputs.begin(), node.inputs.end(), is_known);
}

}  // namespace

std::vector<Eligibility> JudgeNodes(const Graph& graph, bool has_deadline) {
  std::vector<Eligibility> verdicts;
  for (const Node& node : graph.nodes) {
    Eligibility verdict = EligibilityOf(graph, node, has_deadline);
    verdict.follows_shapes = FollowsShapes(graph, node, verdicts);
    verdicts.push_back(std::move(verdict));
  }
  return verdicts;
}

}  // namespace runnel::tpu
