// The passes that rewrite a whole graph, beyond what the Builder does node by node. executor/compile.cc has
// their order. Each returns its argument when it has nothing to do.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "runnel/extend/context.h"
#include "runnel/extend/graph.h"

namespace runnel {

using GraphPtr = std::shared_ptr<const Graph>;

// Drops the gradient marks and, if asked to, makes constants of the variables that the graph only reads.
// Whoever asks must check the session's epoch before each run.
absl::StatusOr<GraphPtr> Freeze(const GraphPtr& graph, bool variables, Context& context);

// A channels-first op is lowered between two transposes. This moves the second one past the nodes that work
// in either layout, so that it meets and cancels the next op's first: a whole region is then converted once.
absl::StatusOr<GraphPtr> ConvertLayout(const GraphPtr& graph, Context& context);

// Removes the results of branches, and the values of loops, that nothing needs, with what computed them.
// Models saved for training carry many: everything that a gradient might have wanted.
GraphPtr PruneBodies(GraphPtr graph);

// Makes a composite of each pattern that is `wanted`.
absl::StatusOr<GraphPtr> Recognize(const GraphPtr& graph, FunctionRef<bool(OpId composite)> wanted);

// Puts casts around each node that computes in a wider dtype than its inputs have.
absl::StatusOr<GraphPtr> Widen(const GraphPtr& graph, Context& context);

}  // namespace runnel
