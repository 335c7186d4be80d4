// Reading numbers from text.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/dtypes.h"
#include "runnel/tensor.h"

namespace runnel {

inline constexpr DTypeSet kParsable = kFloating | kIndices | DType::kUInt32 | DType::kUInt64;

// Sets one element of a tensor of strings, or of a parsable dtype. False when the text, which may have space
// around it, is not such a number.
bool ParseElement(std::string_view text, Tensor& out, int64_t index);

}  // namespace runnel
