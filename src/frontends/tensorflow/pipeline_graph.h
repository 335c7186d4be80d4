// Reading the GraphDef of a tf.data pipeline.
#pragma once

#include <optional>
#include <string>

#include "frontends/tensorflow/source_graph.h"
#include "graph/registry.h"
#include "ops/data/dataset.h"

namespace runnel {

// The name of the _Retval node that makes a graph a pipeline.
std::optional<std::string> PipelineResult(const SourceGraph& source);
// Runs the graph for the dataset that this node gives.
absl::StatusOr<data::DatasetPtr> DatasetFromGraph(Context& context, const SourceGraph& source);

void RegisterPipelineGraphOps(OpRegistry& ops);

}  // namespace runnel
