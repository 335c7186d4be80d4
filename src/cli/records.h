#pragma once

#include <string>

#include "cli/command.h"

namespace runnel::cli {

// `data` for a TFRecord file: its features and its first `shown` records, or else only their number.
absl::Status ShowRecords(const std::string& path, int64_t shown, bool only_counts, const Settings& settings);

}  // namespace runnel::cli
