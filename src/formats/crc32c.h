// CRC-32C (Castagnoli), the checksum of checkpoints and record files.
#pragma once

#include <cstdint>
#include <string_view>

#include "runnel/export.h"

namespace runnel {

// The checksum of `bytes`, or of what had checksum `before` followed by `bytes`.
uint32_t Crc32c(std::string_view bytes, uint32_t before = 0);
// The same without the processor's instruction for it.
uint32_t PortableCrc32c(std::string_view bytes, uint32_t before = 0);
// The checksum of two runs of bytes, one after the other.
uint32_t JoinCrcs(uint32_t first, uint32_t second, uint64_t second_size);

// The form in which files store a checksum.
constexpr uint32_t MaskCrc(uint32_t crc) { return ((crc >> 15) | (crc << 17)) + 0xa282ead8U; }

}  // namespace runnel
