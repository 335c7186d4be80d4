// Text from users' files, made safe to show in a terminal.
#pragma once

#include <string>
#include <string_view>

#include "runnel/export.h"

namespace runnel {

// Spells control characters and those that change the direction of text as \uXXXX, which JSON reads too, and
// bytes that are not UTF-8 as \xXX. Tabs stay, and so do line feeds if `keeps_lines`.
RUNNEL_API std::string Printable(std::string_view text, bool keeps_lines = false);

}  // namespace runnel
