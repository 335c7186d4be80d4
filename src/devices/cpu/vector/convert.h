// Between tensors' elements and the lanes of instructions.h, on the calling thread.
#pragma once

#include <cstdint>

#include "core/dtypes.h"

namespace runnel::cpu {

// The dtypes that a lane can hold.
inline constexpr DTypeSet kInLanes =
    kFloating | kHalves | kSigned | DType::kUInt8 | DType::kUInt16 | DType::kBool;

// Whether Convert takes that pair, which has a lane's dtype (float32, float64, int32 or int64) on one side,
// or widens integers to int16. It converts no float to an integer. It rounds no float to 16 bits, so they
// must fit already.
constexpr bool Converts(DType from, DType to) {
  if (!kInLanes.contains(from) || !kInLanes.contains(to)) return false;
  if (kHalves.contains(from)) return to == DType::kFloat32;
  if (kHalves.contains(to)) return from == DType::kFloat32;
  if (to == DType::kBool) return kFloating.contains(from);
  if (kFloating.contains(to)) return true;
  return !kFloating.contains(from) && (kIndices.contains(to) || from == DType::kInt32 || to == DType::kInt16);
}

void Convert(DType from, const void* source, DType to, void* target, int64_t count);

// As exact as hypot.
void Magnitudes(const std::complex<float>* from, int64_t count, float* to);

// Copies `bytes`, which are whole words and at most `padded`, and zeros after them to make up that many.
// `padded` is a multiple of kVectorBytes.
void CopyPadded(const void* from, int64_t bytes, int64_t padded, void* to);

// Writes `rows` runs of `length` elements of 4 or 8 bytes. Run r starts at element r * row_step; it copies
// from there on, or repeats that one value. May write kVectorBytes past the end.
void ExpandRows(int64_t element_bytes, const void* from, int64_t row_step, bool repeat, int64_t rows,
                int64_t length, void* to);

}  // namespace runnel::cpu
