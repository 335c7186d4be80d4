// The fuzz targets. Each must return for any input, and may use the working folder.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "fuzz/mutations.h"

namespace runnel::fuzz {

// An input that is several files, such as a checkpoint's index and data, has this between them.
inline constexpr std::string_view kNextFile = "\n--next file--\n";

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  void (*mutate)(std::string& input, Random& random) = MutateBytes;
};

std::span<const Target> Targets();

// Reads what `check --dump` printed from the standard input, and writes inputs to `corpus`/TARGET/.
void WriteSeeds(const std::string& corpus);

}  // namespace runnel::fuzz
