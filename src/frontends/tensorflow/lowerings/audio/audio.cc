// The short lowerings onto the ops of ops/audio/.
#include <bit>
#include <numbers>

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/audio/features.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// From [samples, channels] to [channels, frames, bins].
Value LowerSpectrogram(SourceNode& node) {
  Builder& builder = node.builder();
  const int64_t size = SizeAttr(node, "window_size", 2), stride = SizeAttr(node, "stride", 1);
  const Value audio = Cast(Transpose(EnsureRank(node.input(0), 2), {1, 0}), DType::kFloat64);
  const auto count_up = [&](Value limit, int64_t step) {
    return Range(IntScalar(builder, 0), limit, IntScalar(builder, step));
  };
  const Value within = count_up(IntScalar(builder, size), 1);
  const Value starts = count_up(Maximum(DimOf(audio, 1) - IntScalar(builder, size - 1), 0), stride);
  const Value hann =
      0.5 - 0.5 * Cos(Cast(within, DType::kFloat64) * (2 * std::numbers::pi / static_cast<double>(size)));
  const Value frames = Gather(audio, ExpandDims(starts, 1) + within, 1) * hann;

  const auto length = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
  const Value padded =
      Pad(frames, Reshape(IntsConst(builder, {0, 0, 0, 0, 0, length - size}), {3, 2}), ScalarLike(frames, 0));
  const Value spectrum = builder.Lower("RFFT", {padded, IntsConst(builder, {length}, DType::kInt32)},
                                       {{"Tcomplex", DType::kComplex128}})[0];
  const Value real = Real(spectrum), imaginary = Imag(spectrum);
  const Value power = Cast(real * real + imaginary * imaginary, DType::kFloat32);
  return node.Bool("magnitude_squared") ? power : Sqrt(power);
}

}  // namespace

void AddAudioLowerings(Lowerings& ops) { ops.Lower("AudioSpectrogram", LowerSpectrogram); }

}  // namespace runnel
