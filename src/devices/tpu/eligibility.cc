#include "devices/tpu/eligibility.h"

#include <algorithm>

#include "devices/tpu/rules.h"
#include "runnel/extend/device.h"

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

bool IsListVariable(const TensorType& handle) { return handle.contents->dtype == DType::kVariant; }

bool TakesHandles(const Node& node) {
  return node.effect == Effect::kReads || node.effect == Effect::kWrites || node.op == OpId::kReplicatedInput;
}

// Lowers the node by itself, and keeps nothing.
void TryLowering(const Graph& graph, const Node& node, Context& context) {
  Emitter emit("DEFAULT", context);
  Values inputs;
  for (const Edge input : node.inputs) {
    const TensorType buffer = BufferType(graph.type(input));
    inputs.push_back(buffer.dtype == DType::kResource
                         ? LowerHandle(emit, graph, input)
                         : Value{IsBlankList(graph.type(input)) ? "" : "%x", buffer.dtype, buffer.shape,
                                 graph.constant(input)});
  }
  if (node.op != OpId::kReplicatedInput || node.outputs[0].dtype != DType::kResource)
    LowerNode(emit, node, std::move(inputs));
}

Eligibility EligibilityOf(const Graph& graph, const Node& node, Context& context) {
  if (node.op == OpId::kArg || node.op == OpId::kConst) return {};
  bool lacks_values = false;
  try {
    RequireForm(graph, node, context.run_options().deadline.has_value());
    const auto is_open = [&](Edge input) { return IsOpen(graph.type(input)); };
    if (std::any_of(node.inputs.begin(), node.inputs.end(), is_open)) return {Kind::kNeedsShapes};
    for (const size_t input : DecidingInputs(node))
      lacks_values |= input < node.inputs.size() && graph.constant(node.inputs[input]) == nullptr;
    TryLowering(graph, node, context);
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

void RequireForm(const Graph& graph, const Node& node, bool has_deadline) {
  if (node.op == OpId::kArg || node.op == OpId::kConst) return;
  const Rule* rule =
      node.op != OpId::kHost || HasDecomposition(node) ? AllRules().Find(node.op.id()) : nullptr;
  Need(rule != nullptr || (node.effect != Effect::kReads && node.effect != Effect::kWrites), node.op.name(),
       " uses the host's state");
  Need(node.op != OpId::kDeferred, "it is built at run time, and offered to the device then");
  const auto require_dtype = [](const TensorType& type) {
    const DType dtype = BufferType(type).dtype;
    Need(kDeviceTypes.contains(dtype), "the device has no ", dtype);
  };
  for (const TensorType& output : node.outputs) {
    if (node.op != OpId::kReplicatedInput || output.dtype != DType::kResource) require_dtype(output);
  }
  for (const Edge input : node.inputs) {
    const TensorType& type = graph.type(input);
    require_dtype(type.dtype == DType::kResource && type.contents != nullptr && !IsListVariable(type)
                      ? *type.contents
                      : type);
    if (node.op == OpId::kAssert) break;  // Its data only words its error, which the host does.
  }
  Need(rule != nullptr && !node.inputs.empty(), node.op.name(), " has no StableHLO form");
  DType first =
      node.op.traits().product ? node.outputs[0].dtype : BufferType(graph.type(node.inputs.front())).dtype;
  if (node.op.traits().widens && kHalves.contains(first)) first = DType::kFloat32;
  Need(rule->types.contains(first) || (first == DType::kResource && TakesHandles(node)), node.op.name(),
       " of ", first, " has no exact StableHLO form");
  for (const auto& body : node.bodies) {
    for (const Node& inner : body->nodes) RequireForm(*body, inner, has_deadline);
  }
  Need(!has_deadline || node.op != OpId::kWhile || CountsUp(node, node.bodies[0]->results[0]),
       "the run has a deadline, and the loop may never end");
}

std::vector<int> DecidingInputs(const Node& node) {
  if (node.op != OpId::kHost) return AllRules().Find(node.op.id())->deciding;
  // Those that have a decomposition take their result's size second.
  return std::any_of(node.outputs.begin(), node.outputs.end(), IsOpen) ? std::vector{1} : std::vector<int>();
}

std::vector<Eligibility> JudgeNodes(const Graph& graph, Context& context) {
  std::vector<Eligibility> verdicts;
  for (const Node& node : graph.nodes) {
    Eligibility verdict = EligibilityOf(graph, node, context);
    verdict.follows_shapes = FollowsShapes(graph, node, verdicts);
    verdicts.push_back(std::move(verdict));
  }
  return verdicts;
}

}  // namespace runnel::tpu
