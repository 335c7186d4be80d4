// The gradients that tf.custom_gradient leaves in a SavedModel.
#pragma once

#include "absl/status/status.h"
#include "formats/model_file.h"

namespace runnel {

// What such a gradient needs is spread over the library and the object graph. This gathers it on its
// IdentityN node, whose inputs gain the tensors that the gradient captures, and which gets the attributes
//   _gradient_function  from a cotangent for each original input, and then the captures, to the gradients;
//   _gradient_counts    how many results each original input has: 0, 1, or more for values, indices and a
//   shape;
// or else _gradient_error. It edits the graph in place, so nothing may have read that yet.
absl::Status AttachCustomGradients(ModelFile& file);

}  // namespace runnel
