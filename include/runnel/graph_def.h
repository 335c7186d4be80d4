// Saving a graph that was built in C++.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/graph_builder.h"
#include "runnel/model.h"

namespace runnel {

// The bytes of a GraphDef that TensorFlow and Model::Parse read. Each input, which needs a name and a dtype,
// is a placeholder, and each result a node with the name that `outputs` gives it. The function may use
// CallOp, Expr's operators and constants, but not CallPlan. A pullback of its own is not saved.
RUNNEL_API absl::StatusOr<std::string> ToGraphDef(GraphFunction function,
                                                  const std::vector<TensorInfo>& inputs,
                                                  const std::vector<std::string>& outputs);

}  // namespace runnel
