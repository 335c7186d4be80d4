// Telling files apart by their first bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace runnel {

class Allocator;
class InputFile;

// Turns bytes that start with a byte-order mark, as Windows saves text, into plain UTF-8. Others stay.
absl::Status DecodeMarkedText(std::string& bytes, const Allocator* budget = nullptr);

// Whether the first bytes hold no control character that text would not.
bool LooksLikeText(std::string_view bytes);

// For a file that a user may have given by mistake, what it is and what to do: "a zip archive, ...".
std::optional<std::string_view> DescribeForeignFile(std::string_view bytes);
std::optional<std::string_view> DescribeForeignFile(const InputFile& file);

}  // namespace runnel
