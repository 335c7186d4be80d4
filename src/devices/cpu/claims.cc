#include "devices/cpu/claims.h"

namespace runnel::cpu {

Claims::Claims(const Graph& graph, Context& context)
    : graph_(graph), context_(context), users_(graph.nodes.size()), taken_(graph.nodes.size()) {
  for (int id = 0; id < static_cast<int>(graph.nodes.size()); ++id) {
    users_[id].resize(node(id).outputs.size());
    for (Edge input : node(id).inputs) users_[input.node][input.index].push_back(id);
  }
  for (Edge result : graph.results) users_[result.node][result.index].push_back(kResult);
}

void Claims::Add(Cluster cluster) {
  for (int id : cluster.nodes) taken_[id] = true;
  clusters_.push_back(std::move(cluster));
}

}  // namespace runnel::cpu
