// Variables, and the host ops that can be spelled as core ops.
#include <algorithm>
#include <set>

#include "devices/tpu/eligibility.h"
#include "devices/tpu/rules.h"
#include "runnel/extend/device.h"

namespace runnel::tpu {
namespace {

void FindWritten(Emitter& emit, const Node& owner, Values& handles) {
  for (const auto& body : owner.bodies) {
    for (const Node& node : body->nodes) {
      if (node.effect != Effect::kWrites) continue;
      for (const Edge input : node.inputs) handles.push_back(LowerHandle(emit, *body, input));
      FindWritten(emit, node, handles);
    }
  }
}

Values AssignVariable(const Site& site) {
  site.emit.Write(site[0], site[1]);
  return {};
}

Values Decomposed(const Site& site) {
  constexpr int64_t kLongestSetting = 8;
  std::vector<TensorType> types;
  std::vector<Tensor> constants;
  std::set<int> variables;
  for (const Value& input : site.inputs) {
    const bool is_handle = input.dtype == DType::kResource;
    Need(!is_handle || variables.insert(input.variable).second, "it is given one variable twice");
    types.push_back(is_handle ? site.emit.HandleType(input) : input.type());
    const bool is_setting = input.constant != nullptr && input.constant->size() <= kLongestSetting;
    constants.push_back(is_setting ? *input.constant : Tensor());
  }
  const auto body = Decompose(site.node, types, constants, site.emit.context());
  Need(body.ok(), body.status().message());
  for (const Node& node : (*body)->nodes) RequireForm(**body, node, /*has_deadline=*/false);
  Values outputs = LowerBody(site.emit, **body, site.inputs);
  for (Value& output : outputs) output.constant = nullptr;  // Those go with the body.
  return outputs;
}

}  // namespace

Value LowerHandle(Emitter& emit, const Graph& graph, Edge edge) {
  const Node& node = graph.nodes[edge.node];
  const TensorType& type = graph.type(edge);
  const Value unknown{"", type.dtype, type.shape};
  if (type.dtype != DType::kResource || type.contents == nullptr) return unknown;
  std::vector<Tensor> handles;
  for (const Edge source : node.op == OpId::kReplicatedInput ? node.inputs : std::vector{edge}) {
    if (graph.constant(source) == nullptr || graph.constant(source)->rank() != 0) return unknown;
    handles.push_back(*graph.constant(source));
  }
  return emit.VariableHandle(handles, *type.contents);
}

Values WrittenVariables(const Site& site) {
  if (site.node.effect != Effect::kWrites) return {};
  Values handles = site.inputs;
  FindWritten(site.emit, site.node, handles);
  std::set<int> seen = {-1};
  std::erase_if(handles, [&](const Value& handle) { return !seen.insert(handle.variable).second; });
  return handles;
}

void AddStateRules(Rules& rules) {
  rules.Add(OpId::kReadVariable, [](const Site& site) { return site.emit.Read(site[0]); }).runs_when_empty =
      true;
  rules.Add(OpId::kAssignVariable, AssignVariable);
  rules.Add(OpId::kHost, Decomposed).runs_when_empty = true;
}

}  // namespace runnel::tpu
