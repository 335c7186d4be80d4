#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include "absl/strings/str_format.h"
#include "runnel/tensor_io.h"

namespace runnel {

std::string Printable(std::string_view text, bool keeps_lines) {
  const auto is_harmless = [&](UChar32 letter) {
    if ((letter >= ' ' && letter <= '~') || letter == '\t' || (letter == '\n' && keeps_lines)) return true;
    return letter >= 0 && u_charType(letter) != U_CONTROL_CHAR &&
           u_hasBinaryProperty(letter, UCHAR_BIDI_CONTROL) == 0;
  };
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  std::string shown;
  size_t copied = 0;
  for (size_t next = 0; next < text.size();) {
    const size_t start = next;
    UChar32 letter = 0;
    U8_NEXT(bytes, next, text.size(), letter);
    if (is_harmless(letter)) continue;
    shown += text.substr(copied, start - copied);
    if (letter >= 0) absl::StrAppendFormat(&shown, "\\u%04x", letter);
    for (size_t i = start; letter < 0 && i < next; ++i) absl::StrAppendFormat(&shown, "\\x%02x", bytes[i]);
    copied = next;
  }
  return shown += text.substr(copied);
}

}  // namespace runnel
