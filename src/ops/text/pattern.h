// Regular expressions, in RE2's syntax.
#pragma once

#include <re2/re2.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "graph/value.h"

namespace runnel {

using Pattern = std::shared_ptr<const RE2>;

absl::StatusOr<Pattern> CompilePattern(std::string_view text);
absl::StatusOr<Pattern> CompilePattern(const Tensor& scalar);

// The text of an operand that is known to be a valid pattern, or any scalar; otherwise null.
const std::string* ConstantText(Value value, bool is_pattern);

}  // namespace runnel
