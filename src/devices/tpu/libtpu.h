// What Google's libtpu needs of the environment. It reads nothing else, and no other library is given any.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <string>

#include "absl/status/status.h"

namespace runnel::tpu {

inline bool HasTpuChip(const std::filesystem::path& pci_devices = "/sys/bus/pci/devices") {
  // Google also makes network cards and disks. These are v3, v4, v5p, v5e, v6e, 7x and the eighth generation.
  constexpr std::array kChips = {"0x0027", "0x005e", "0x0062", "0x0063", "0x006f",
                                 "0x0076", "0x0056", "0x007c", "0x0083"};
  std::error_code error;
  for (std::filesystem::directory_iterator entry(pci_devices, error), end; !error && entry != end;
       entry.increment(error)) {
    std::string vendor, device;
    std::ifstream(entry->path() / "vendor") >> vendor;
    std::ifstream(entry->path() / "device") >> device;
    if (vendor == "0x1ae0" && std::count(kChips.begin(), kChips.end(), device) > 0) return true;
  }
  return false;
}

// By its name or, whatever that is, by a variable that it reads.
bool IsLibtpu(const std::string& file);

// `chip` is negative for all of them. It is chosen once in a process.
absl::Status PrepareForLibtpu(int chip);

}  // namespace runnel::tpu
