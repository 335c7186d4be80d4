#include "devices/tpu/variable_sides.h"

#include <algorithm>
#include <set>

#include "core/object.h"

namespace runnel::tpu {
namespace {

using Variables = std::set<const Object*>;

// Those that the node, or a body of it, has as constants.
void AddVariables(const Graph& graph, const Node& node, Variables& variables) {
  for (const Edge input : node.inputs) {
    const Tensor* handle = graph.constant(input);
    if (handle != nullptr && handle->dtype() == DType::kResource && handle->size() == 1)
      variables.insert(handle->data<runnel::Handle>()->get());
  }
  for (const auto& body : node.bodies) {
    for (const Node& inner : body->nodes) AddVariables(*body, inner, variables);
  }
}

}  // namespace

void LeaveIdleVariablesOnHost(const Graph& graph, bool has_replicas, std::vector<Eligibility>& verdicts) {
  const int count = static_cast<int>(graph.nodes.size());
  std::vector<Variables> touched(count);
  Variables busy;
  const auto computes = [&](int id) {
    const Node& node = graph.nodes[id];
    const bool only_accesses = node.op == OpId::kReadVariable || node.op.traits().updates_variable;
    return verdicts[id].on_device() && !only_accesses && node.op != OpId::kKeep;
  };
  for (int id = 0; id < count; ++id) {
    const Node& node = graph.nodes[id];
    if (!verdicts[id].on_device() || node.op == OpId::kReplicatedInput) continue;
    AddVariables(graph, node, touched[id]);
    if (computes(id) ||
        std::any_of(node.inputs.begin(), node.inputs.end(), [&](Edge input) { return computes(input.node); }))
      busy.insert(touched[id].begin(), touched[id].end());
    for (const Edge input : computes(id) ? node.inputs : std::vector<Edge>())
      busy.insert(touched[input.node].begin(), touched[input.node].end());
  }
  for (int id = 0; id < count; ++id) {
    const auto is_busy = [&](const Object* variable) { return busy.contains(variable); };
    if (touched[id].empty() ||
        (!has_replicas && std::any_of(touched[id].begin(), touched[id].end(), is_busy)))
      continue;
    verdicts[id].kind = Eligibility::Kind::kHost;
    verdicts[id].reason = has_replicas ? "the host keeps a variable that replicas may share"
                                       : "the device does not compute with its variable";
  }
}

}  // namespace runnel::tpu
