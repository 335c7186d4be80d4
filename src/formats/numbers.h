// Storing the numbers of users' files in a tensor of the dtype that a model wants.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "runnel/tensor.h"

namespace runnel {

// Holds every int64, uint64 and double exactly, on the processors that Runnel is built for.
using WideNumber = long double;

// A decimal number, an infinity, NaN, true or false, in any letter case.
std::optional<WideNumber> ParseWideNumber(std::string_view text);

// Sets an element of a numeric or bool tensor. Floats round, but not to an infinity. An integer or bool must
// hold the value exactly.
absl::Status StoreNumber(Tensor& tensor, int64_t index, WideNumber real, WideNumber imaginary = 0);

// The same values as another dtype, under StoreNumber's rule.
absl::StatusOr<Tensor> ConvertTensor(const Tensor& tensor, DType dtype, Allocator* allocator = nullptr);

}  // namespace runnel
