// Portable rewrites of a whole graph, beyond those that the Builder makes node by node.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runnel/extend/graph.h"

namespace runnel {

struct OptimizeOptions {
  // Treats variables that the graph only reads as constants. Whoever asks for this must check the session's
  // epoch before each run.
  bool freeze_variables = false;
};

// Also drops gradient marks, moves channels-first transposes until they cancel, and prunes unused loop
// values.
absl::StatusOr<std::shared_ptr<const Graph>> Optimize(const Graph& graph, const OptimizeOptions& options,
                                                      Context& context);

}  // namespace runnel
