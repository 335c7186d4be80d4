// From cells to numbers, text and Examples.
#pragma once

#include <optional>
#include <string>

#include "core/allocator.h"
#include "rows/reader.h"

namespace runnel::rows {

// Whether a cell says nothing to an input of that dtype.
bool IsEmpty(const Cell& cell, DType dtype);
// The bytes of a cell that may be a picture or a sound.
std::optional<std::string> EncodedFile(const Cell& cell);

// Sets one element, from a cell that must hold one value.
absl::Status StoreCell(const Cell& cell, bool has_decimal_commas, Tensor& tensor, int64_t index);
// All of a cell's values, in the shape that it gives them.
absl::StatusOr<Tensor> ValuesOf(const Cell& cell, bool has_decimal_commas, DType dtype, Allocator* allocator);
// The cell as it was typed; or as JSON, if the format `is_typed`.
std::string KeptText(const Cell& cell, bool is_typed);

// A value of shape `given` as one of shape `wanted`, if they differ only in axes of size 1, or the first is
// flat.
std::optional<Shape> FitShape(const Shape& given, const Shape& wanted);

// An entry of an Example's map. `values` are string, float32 or int64.
void AppendFeature(std::string_view key, const Tensor& values, std::string& entries);
std::string ExampleOf(std::string_view entries);

}  // namespace runnel::rows
