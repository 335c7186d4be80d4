// Telling files apart by their first bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace runnel {

class InputFile;

// For bytes that start with a byte-order mark, as Windows saves text, that text in plain UTF-8.
std::optional<std::string> DecodeMarkedText(std::string_view bytes);

// Whether the first bytes hold no control character that text would not.
bool LooksLikeText(std::string_view bytes);

// For a file that a user may have given by mistake, what it is and what to do: "a zip archive, ...".
std::optional<std::string_view> DescribeForeignFile(std::string_view bytes);
std::optional<std::string_view> DescribeForeignFile(const InputFile& file);

}  // namespace runnel
