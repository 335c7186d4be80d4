// The hash functions whose values models depend on, and which therefore never change.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace runnel {

// FarmHash's.
uint64_t Fingerprint64(std::string_view bytes);
// One fingerprint from two, as feature crosses compute it.
uint64_t JoinFingerprints(uint64_t first, uint64_t second);
// MurmurHash64A with TensorFlow's seed.
uint64_t MurmurHash64(std::string_view bytes);
// SipHash-2-4.
uint64_t SipHash(const std::array<uint64_t, 2>& key, std::string_view bytes);

}  // namespace runnel
