#include "devices/tpu/libtpu.h"

#include <cstdlib>
#include <optional>

#include "core/status.h"

namespace runnel::tpu {
namespace {

constexpr const char* kSkipQuery = "TPU_SKIP_MDS_QUERY";

// Changing the environment races with threads that read it, so a variable that is already right is left
// alone.
void SetVariable(const char* name, const std::string& value) {
  const char* present = std::getenv(name);
  if (present == nullptr || present != value) setenv(name, value.c_str(), /*overwrite=*/1);
}

}  // namespace

bool IsLibtpu(const std::string& file) {
  if (std::filesystem::path(file).filename().string().starts_with("libtpu")) return true;
  constexpr std::streamsize kBlock = 1 << 20, kOverlap = 64;
  std::ifstream in(file, std::ios::binary);
  std::string block(kBlock, '\0');
  for (; in.read(block.data(), kBlock).gcount() > 0; in.seekg(-kOverlap, std::ios::cur)) {
    if (block.find(kSkipQuery) != std::string::npos) return true;
  }
  return false;
}

absl::Status PrepareForLibtpu(int chip) {
  static std::optional<int> chosen;
  if (chosen) {
    return *chosen == chip
               ? absl::OkStatus()
               : FailedPrecondition("a process cannot change its TPU chips once it has chosen them");
  }
  chosen = chip;
  // It asks the cloud's metadata server about its chips, and off the cloud keeps asking without end.
  if (!HasTpuChip()) SetVariable(kSkipQuery, "1");
  if (chip < 0) return absl::OkStatus();
  SetVariable("TPU_VISIBLE_CHIPS", Cat(chip));
  SetVariable("TPU_CHIPS_PER_PROCESS_BOUNDS", "1,1,1");
  SetVariable("TPU_PROCESS_BOUNDS", "1,1,1");
  return absl::OkStatus();
}

}  // namespace runnel::tpu
