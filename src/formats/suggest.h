// Help for a name that was mistyped.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "runnel/export.h"

namespace runnel {

// "a, b, c", ending in "and 7 more" where there are many.
std::string ListSome(std::span<const std::string> items);

}  // namespace runnel
