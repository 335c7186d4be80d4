#include "frontends/tensorflow/replication.h"

#include "ops/host/attr_proto.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

std::string_view ComputationOf(const BodyNode& node) {
  return node.def == nullptr ? std::string_view() : AttrOf(*node.def, "_tpu_replicate").s();
}

}  // namespace

const proto::NodeDef* Replication::MetadataOf(const BodyNode& node) {
  const std::string_view computation = ComputationOf(node);
  if (computation.empty()) return nullptr;
  if (!metadata_) {
    metadata_.emplace();
    for (const BodyNode& each : body_.nodes()) {
      if (each.op == "TPUReplicateMetadata") metadata_->emplace(ComputationOf(each), each.def);
    }
  }
  const auto found = metadata_->find(computation);
  return found == metadata_->end() ? nullptr : found->second;
}

Attrs Replication::Bind(const BodyNode& node, const Attrs& bound) {
  const proto::NodeDef* metadata = MetadataOf(node);
  const int64_t replicas = metadata == nullptr ? 1 : AttrOf(*metadata, "num_replicas").i();
  return replicas > 1 ? bound.With(kReplicas, replicas) : bound;
}

Attrs Replication::WithCores(const BodyNode& node, const Attrs& attrs) {
  if (node.op != "TPUReplicatedOutput" || node.inputs.empty()) return attrs;
  const proto::NodeDef* metadata = MetadataOf(body_.nodes()[node.inputs[0].node]);
  if (metadata == nullptr) return attrs;
  const auto& cores = AttrOf(*metadata, "device_assignment").list().i();
  return attrs.With(kReplicaCores, std::vector<int64_t>(cores.begin(), cores.end()));
}

}  // namespace runnel
