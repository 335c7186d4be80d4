// What the TPUReplicateMetadata nodes of a body say about its other nodes.
#pragma once

#include <optional>
#include <string_view>

#include "frontends/tensorflow/source_body.h"

namespace runnel {

// Of a TPUReplicatedOutput: its computation's `device_assignment`.
inline constexpr const char* kReplicaCores = "_replica_cores";

class Replication {
 public:
  explicit Replication(const SourceBody& body) : body_(body) {}

  // `bound`, with kReplicas for a node that several replicas run.
  Attrs Bind(const BodyNode& node, const Attrs& bound);
  // `attrs`, with kReplicaCores where that applies.
  Attrs WithCores(const BodyNode& node, const Attrs& attrs);

 private:
  // Null for a node outside every computation.
  const proto::NodeDef* MetadataOf(const BodyNode& node);

  const SourceBody& body_;
  std::optional<HashMap<std::string_view, const proto::NodeDef*>> metadata_;  // By computation, once needed.
};

}  // namespace runnel
