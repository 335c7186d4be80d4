// The vector loops that turn weights into codes.
#pragma once

#include "devices/cpu/dense/byte_weights.h"

namespace runnel::cpu::dense {

// How far from a multiple of a step a float32 may lie and still count as one: a few roundings.
inline constexpr float kGridTolerance = 0x1p-22F;

// One group of the columns of a ByteWeights.
struct CodedGroup {
  float *scales, *offsets, *sums;
  int8_t* codes;
};

// Adds each row's sum and sum of squares.
void AddRowMoments(const FloatGroup& group, double* sums, double* squares);
// Takes away each row's mean, and divides by its factor.
void EvenOut(const FloatGroup& group, const float* factors, const float* means);
// For each column, the square of the error that bytes would have, over the square of its length.
double SumOfRelativeErrors(const FloatGroup& group);
// Replaces weights that have no means by what EvenOut and Encode would lose of them, as bytes.
void KeepRoundingErrors(const FloatGroup& group, const float* factors, int64_t taps);
// Writes the codes and the sums; and the scales, unless the coding is exact, which reads them and the
// offsets.
void Encode(const FloatGroup& group, const ByteWeights& layout, const CodedGroup& coded);

}  // namespace runnel::cpu::dense
