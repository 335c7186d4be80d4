#include "devices/cpu/dense/bias_correction.h"

#include <cmath>
#include <numbers>

#include "core/status.h"
#include "devices/cpu/dense/byte_codes.h"
#include "devices/cpu/dense/byte_sums.h"
#include "devices/cpu/dense/tasks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/bias_correction.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

// The mean of a sample of the pixels, scaled so that it has length 1 once it is multiplied by the factors.
// Zeros if it has no finite length. Writes whole vectors.
void FindDirection(const float* image, int64_t pixels, int64_t channels, const float* factors, float* mean) {
  constexpr int kSamples = 32;
  const float* samples[kSamples];
  // Steps of the golden ratio spread over the lines and the columns of any image.
  for (int i = 0; i < kSamples; ++i) {
    const double turns = (i + 0.5) * std::numbers::phi;
    samples[i] =
        image + static_cast<int64_t>((turns - std::floor(turns)) * static_cast<double>(pixels)) * channels;
  }
  Vector squares = hn::Zero(kFloats);
  for (int64_t c = 0; c < channels; c += kLanes) {
    Vector sum = hn::Zero(kFloats);
    for (const float* sample : samples) sum = hn::Add(sum, LoadUpTo(sample + c, channels - c));
    hn::StoreU(sum, kFloats, mean + c);
    const Vector scaled = hn::Mul(sum, hn::LoadU(kFloats, factors + c));
    squares = hn::MulAdd(scaled, scaled, squares);
  }
  const float square = hn::GetLane(hn::SumOfLanes(kFloats, squares));
  const bool has_length = std::isnormal(square);
  const float inverse = has_length ? 1 / std::sqrt(square) : 0;
  for (int64_t c = 0; c < channels; ++c) mean[c] = has_length ? mean[c] * inverse : 0;
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

namespace {

// What rounding loses of each channel's weights, over all its taps.
absl::StatusOr<ByteWeights> ErrorsOf(Context& context, const Weights& filter, const Matrix& matrix,
                                     const ByteWeights& b) {
  const auto write = [&](int64_t column, const FloatGroup& group, float* scratch) {
    const FloatGroup errors = ReadGroup(filter, matrix, column, scratch);
    KeepRoundingErrors(errors, b.factors, b.taps);
    std::fill_n(group.data, group.depth * group.stride, 0.0F);
    for (int64_t k = 0; k < errors.depth; ++k) {
      float* const to = group.data + k % group.depth * group.stride;
      for (int64_t j = 0; j < group.width; ++j) to[j] += errors.data[k * errors.stride + j];
    }
  };
  return b.Derive(context, filter, Weights::kErrorsForm, Coding::kNibbles, b.channels(), b.columns,
                  b.depth * kGroupColumns, write);
}

}  // namespace

HWY_EXPORT(FindDirection);

absl::StatusOr<BiasCorrection> BiasCorrection::Of(Context& context, const BoundConv& conv,
                                                  const ByteWeights& b, const Tensor& images) {
  ASSIGN_OR_RETURN(const ByteWeights errors, ErrorsOf(context, *conv.filter, conv.matrix, b));
  const int64_t count = conv.sweep.batch, size = images.size() / count, channels = errors.depth;
  const int64_t stride = b.padded_depth() + b.padded_columns(),
                row_floats = ByteRows::FloatsFor(1, errors.row_bytes());
  ASSIGN_OR_RETURN(Tensor terms, context.Allocate(DType::kFloat32, {count, stride}));
  float* const all_terms = terms.mutable_data<float>();
  const auto find_direction = HWY_DYNAMIC_DISPATCH(FindDirection);
  const auto run = [&](int64_t image, Scratch scratch) {
    float *const means = all_terms + image * stride, *const direction = scratch.memory + row_floats;
    find_direction(images.data<float>() + image * size, size / channels, channels, errors.factors, direction);
    const float share = 1 / static_cast<float>(b.taps);
    for (int64_t c = 0; c < channels; ++c)
      means[c] = direction[c] * errors.factors[c] * errors.factors[c] * share;
    for (int64_t tap = 1; tap < b.taps; ++tap) std::copy_n(means, channels, means + tap * channels);
    std::fill(means + b.depth, means + stride, 0.0F);

    const ByteRows row = ByteRows::In(scratch.memory, 1, errors.row_bytes());
    QuantizeRows(direction, {&Runs::kAtStart, 1}, {.length = channels}, errors, 0,
                 direction + errors.padded_depth(), row);
    const auto multiply = [&](int64_t group) {
      MultiplyGroup(row, 1, errors, group, {}, means + b.padded_depth() + group * kGroupColumns, 0);
    };
    if (count == 1 && errors.ThreadsToMultiply(context, 1) > 1)
      return context.ParallelTasks(errors.groups(), multiply);
    for (int64_t group = 0; group < errors.groups(); ++group) multiply(group);
  };
  RETURN_IF_ERROR(RunTasks(context, b.ThreadsToMultiply(context, conv.sweep.pixels()), count,
                           row_floats + errors.padded_depth() + RowScratch(errors), run));
  return BiasCorrection(b, std::move(terms));
}

ByteWeights BiasCorrection::For(int64_t image) const {
  ByteWeights b = b_;
  b.means = terms_.data<float>() + image * terms_.dim(1);
  b.offsets = b.means + b.padded_depth();
  return b;
}

}  // namespace runnel::cpu::dense
#endif
