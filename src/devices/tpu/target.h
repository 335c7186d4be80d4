// Which library and chips a session asks for, and what each vendor's library must be told.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/options.h"

namespace runnel::tpu {

struct Target {
  static constexpr int kEveryChip = -1;

  bool is_gpu = false;
  std::string library;       // A path.
  std::string topology;      // Empty for the chips of this machine.
  int chip = kEveryChip;     // A position among those.
  std::string cache_folder;  // Empty for none.

  // NOLINTNEXTLINE(modernize-use-nullptr): it misreads the comparison with 0 that this generates.
  auto operator<=>(const Target&) const = default;
};

absl::StatusOr<Target> TargetOf(std::string_view device, const SessionOptions& options);

// An option of a PJRT client or topology.
struct Setting {
  std::string_view name;
  std::variant<std::string, std::vector<int64_t>, bool> value;
};

std::vector<Setting> ClientSettings(const Target& target);
absl::StatusOr<std::vector<Setting>> TopologySettings(const Target& target);

}  // namespace runnel::tpu
