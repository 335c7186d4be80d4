// The Python functions that tf.saved_model.save keeps beside the signatures, such as a model's __call__.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/model.h"

namespace runnel {

// One trace of a function. Python's values are JSON: {"tensor": {"dtype": NAME, "shape": [...]}}, {"list":
// [...]},
// {"tuple": [...]}, {"dict": {...}}, {"value": SCALAR}, or {} for what has no such form.
struct SavedFunction {
  std::string name;        // The model's attribute.
  std::string trace;       // The name in the graph's library.
  std::string parameters;  // inspect.getfullargspec, as a dict.
  bool is_method = false;  // Then the first parameter is `self`.
  std::string arguments;   // A tuple of the positional ones and a dict of the others.
  std::string results;
};

RUNNEL_API std::vector<SavedFunction> ListFunctions(const Model& model);

struct CompiledFunction {
  // It takes the tensors among the arguments, and gives those among the results; both depth first, and with a
  // dict's in the order of their keys.
  Plan plan;
  bool may_keep_feeds;  // As in RequestInfo.
};

RUNNEL_API absl::StatusOr<CompiledFunction> CompileFunction(const Model& model, const std::string& trace,
                                                            const RunOptions& run = {});

}  // namespace runnel
