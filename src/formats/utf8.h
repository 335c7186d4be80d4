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

}  // namespace runnel
