// Tensors as text, exactly as TensorFlow's ops write them.
#pragma once

#include <string>

#include "ops/text/text.h"

namespace runnel {

// Appends a tensor in NumPy's style, with only `edge` items at either end of each axis, or all if that is
// negative. StringFormat and tf.print use this.
absl::Status PrintEdges(const Tensor& tensor, int64_t edge, TextBudget& budget, std::string& out);
// Appends the first `limit` elements, or all if that is negative: "[0 1 2][3...]...". Assert and Print use
// this.
absl::Status PrintFirst(const Tensor& tensor, int64_t limit, TextBudget& budget, std::string& out);

// An element of a tensor of integers or bools.
std::string Decimal(const Tensor& integers, int64_t index);

}  // namespace runnel
