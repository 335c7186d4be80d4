// Writing tensors as JSON, in the form that docs/formats.md gives.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/tensor.h"

namespace runnel {

// Appends {"dtype": ..., "shape": [...], "values": [...]}. Fails for resources and variants.
RUNNEL_API absl::Status AppendJson(const Tensor& tensor, std::string& json);
// Appends one element. A float has the fewest digits that read back as the same value.
RUNNEL_API void AppendJsonElement(const Tensor& tensor, int64_t index, std::string& json);
// A JSON string. Bytes that are not UTF-8 become U+FFFD.
RUNNEL_API std::string JsonQuote(std::string_view text);

}  // namespace runnel
