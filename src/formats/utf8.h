#pragma once

#include <unicode/utf8.h>

#include <cstdint>
#include <string_view>

namespace runnel {

inline bool IsUtf8(std::string_view text) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  for (size_t position = 0; position < text.size();) {
    UChar32 letter = 0;
    U8_NEXT(bytes, position, text.size(), letter);
    if (letter < 0) return false;
  }
  return true;
}

// The bytes of the first character, or 1 if there is no valid one.
inline size_t CharacterLength(std::string_view text) {
  if (text.empty()) return 1;
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  size_t length = 0;
  UChar32 letter = 0;
  U8_NEXT(bytes, length, text.size(), letter);
  return letter < 0 ? 1 : length;
}

}  // namespace runnel
