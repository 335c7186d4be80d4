// Help for a name that was mistyped.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "runnel/export.h"

namespace runnel {

// "; did you mean NAME?" for the choice most like `typed`, or "" when none is close.
RUNNEL_API std::string DidYouMean(std::string_view typed, std::span<const std::string_view> choices);

// "a, b, c", ending in "and 7 more" where there are many.
std::string ListSome(std::span<const std::string> items);

}  // namespace runnel
