// The command's output, for programs and for people.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "cli/json.h"
#include "runnel/model.h"

namespace runnel::cli {

// Writes `line` and a newline to the standard output, and flushes it. Control characters are spelt out.
absl::Status PrintLine(std::string_view line);

absl::Status PrintJson(const Json& json);

// {"outputs": {...}}, or each tensor under its name.
absl::Status PrintOutputs(const NamedTensors& outputs, bool json);

// {"error": {...}} on the standard output, or one line on the standard error stream.
void PrintError(const absl::Status& error, bool json);

// Nested lists, as NumPy shows them. A large tensor shows only the ends of each axis.
std::string FormatValues(const Tensor& tensor, int indent = 0);

// Rows whose columns are padded to line up.
std::string FormatTable(std::vector<std::vector<std::string>> rows, int indent = 0);

// "1.25 ms".
std::string FormatSeconds(double seconds);

}  // namespace runnel::cli
