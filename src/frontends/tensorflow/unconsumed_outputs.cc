#include "frontends/tensorflow/unconsumed_outputs.h"

#include <algorithm>

#include "core/hash_map.h"
#include "core/status.h"
#include "frontends/tensorflow/request.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

bool IsFlowOp(const proto::NodeDef& node, std::string_view op) {
  const std::string_view own = node.op();
  return own == op || (own.starts_with("Ref") && own.substr(3) == op);
}

const proto::NodeDef* ProducerOf(const SourceGraph& source, std::string_view input) {
  if (input.starts_with('^')) input.remove_prefix(1);
  return source.FindNode(input.substr(0, input.find(':')));
}

// How many loops surround the outputs of each node that is in one.
HashMap<const proto::NodeDef*, int> LoopDepths(const SourceGraph& source) {
  const auto& nodes = source.proto().node();
  const auto enters = [](const proto::NodeDef& node) { return IsFlowOp(node, "Enter"); };
  if (std::none_of(nodes.begin(), nodes.end(), enters)) return {};
  HashMap<const proto::NodeDef*, std::vector<const proto::NodeDef*>> readers;
  HashMap<const proto::NodeDef*, int> depths;
  std::vector<const proto::NodeDef*> reached;
  for (const proto::NodeDef& node : nodes) {
    for (const std::string& input : node.input()) readers[ProducerOf(source, input)].push_back(&node);
    if (node.input_size() == 0) reached.push_back(&node);
  }
  while (!reached.empty()) {
    const proto::NodeDef* node = reached.back();
    reached.pop_back();
    const int depth = depths[node];
    for (const proto::NodeDef* reader : readers[node]) {
      const int change = enters(*reader) ? 1 : IsFlowOp(*reader, "Exit") ? -1 : 0;
      if (depths.try_emplace(reader, depth + change).second) reached.push_back(reader);
    }
  }
  return depths;
}

// tf.cond leaves such a copy of its predicate in each branch, whether or not the branch needs it.
bool IsPivot(const SourceGraph& source, const proto::NodeDef& node) {
  if (node.op() != "Identity" || node.input_size() == 0) return false;
  const proto::NodeDef* from = ProducerOf(source, node.input(0));
  return from != nullptr && IsFlowOp(*from, "Switch") && from->input_size() >= 2 &&
         from->input(0) == from->input(1);
}

}  // namespace

std::vector<std::string> UnconsumedOutputs(const SourceGraph& source) {
  HashSet<std::string> consumed;
  for (const proto::NodeDef& node : source.proto().node()) {
    for (const std::string& input : node.input()) consumed.insert(WithOutputIndex(input));
  }
  const HashMap<const proto::NodeDef*, int> depths = LoopDepths(source);
  std::vector<std::string> outputs;
  for (const proto::NodeDef& node : source.proto().node()) {
    if (const auto depth = depths.find(&node); depth != depths.end() && depth->second > 0) continue;
    if (IsFlowOp(node, "Switch") || IsPivot(source, node)) continue;
    // An unknown op is taken to have one, so that the request fails for lack of it.
    const int count = IsFlowOp(node, "Merge") ? 1 : OutputCount(source, node.name()).value_or(1);
    for (int index = 0; index < count; ++index) {
      std::string tensor = Cat(node.name(), ":", index);
      if (!consumed.contains(tensor)) outputs.push_back(std::move(tensor));
    }
  }
  return outputs;
}

}  // namespace runnel
