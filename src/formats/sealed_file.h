// The envelope of Runnel's own small files, such as an iterator's state: eight bytes that name the format, a
// uint32 version, the payload, and a CRC-32C of all that.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace runnel {

struct Unsealed {
  uint32_t version;
  std::string_view payload;
};

struct SealedFormat {
  std::string_view magic;
  uint32_t version;       // Written, and the newest that is read.
  std::string_view what;  // For errors.

  std::string Seal(std::string_view payload) const;
  // Damage is DATA_LOSS, and a newer version UNIMPLEMENTED.
  absl::StatusOr<Unsealed> Unseal(std::string_view bytes) const;
};

inline constexpr SealedFormat kIteratorStateFormat = {"RNLSTATE", 2, "an iterator's state"};
inline constexpr SealedFormat kCacheIndexFormat = {"RNLCACHE", 1, "a cache's index"};

}  // namespace runnel
