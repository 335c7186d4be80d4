#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/tensor.h"

namespace runnel {

// A table as spreadsheets, pandas and numpy.savetxt write it, as a [rows, columns] tensor. If a header names
// a column `column`, only that one is read; `required` makes it an error if none does. docs/formats.md has
// the rules.
absl::StatusOr<Tensor> TensorFromCsv(std::string_view text, DType dtype, std::string_view column,
                                     bool required);

}  // namespace runnel
