#pragma once

#include <unicode/utf8.h>

#include <cstdint>
#include <string_view>

namespace runnel {

// Reads the character at `position`, which lies within the text, and moves past it. A broken one is negative,
// and as long as the bytes that could have begun a character.
inline int32_t NextCharacter(std::string_view text, size_t& position) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  UChar32 letter = 0;
  U8_NEXT(bytes, position, text.size(), letter);
  return letter;
}

inline bool IsUtf8(std::string_view text) {
  for (size_t position = 0; position < text.size();) {
    if (NextCharacter(text, position) < 0) return false;
  }
  return true;
}

// The bytes of the first character, or 1 if there is no valid one.
inline size_t CharacterLength(std::string_view text) {
  size_t length = 0;
  return text.empty() || NextCharacter(text, length) < 0 ? 1 : length;
}

}  // namespace runnel
