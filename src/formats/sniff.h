// Telling files apart by their first bytes.
#pragma once

#include <optional>
#include <string_view>

namespace runnel {

class InputFile;

// `text` without the mark that some editors put before UTF-8.
std::string_view WithoutByteOrderMark(std::string_view text);

// Whether the first bytes hold no control character that text would not.
bool LooksLikeText(std::string_view bytes);

// For a file that a user may have given by mistake, what it is and what to do: "a zip archive, ...".
std::optional<std::string_view> DescribeForeignFile(std::string_view bytes);
std::optional<std::string_view> DescribeForeignFile(const InputFile& file);

}  // namespace runnel
