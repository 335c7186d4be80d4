// Float32 products that are computed on codes: under --precision, or where the model is quantised already.
// docs/precision.md has the method.
#pragma once

#include <optional>

#include "devices/cpu/dense/bias_correction.h"
#include "devices/cpu/dense/byte_weights.h"
#include "devices/cpu/dense/gemm.h"

namespace runnel::cpu::dense {

// Rounding a row costs as much as a few dozen float32 columns, and finishing a column as much as a few dozen
// terms.
inline constexpr int64_t kLeastCodedSize = 64;
// Fewer terms leave the errors of bytes little chance to cancel.
inline constexpr int64_t kLeastByteDepth = 128;

// A layer with constant weights. How it runs never depends on the number of its rows.
struct ByteLayer {
  enum class Kind : uint8_t {
    kDense,
    kHead,   // A dense layer after pooling. It is little of the work, and nothing averages its errors.
    kImage,  // A convolution with many results in each image, which repay a BiasCorrection.
    kOtherConv,
  };

  // Null for nearly all layers of a float32 run, and cheap. `step` is that of the rows' grid, or 0.
  static const ByteTiles* TilesFor(const Context& context, const Weights& weights, const Matrix& matrix,
                                   float step);
  // Nothing where float32 is faster. `matrix` is a view of `weights`.
  static std::optional<Coding> CodingFor(const Context& context, const Weights& weights, const Matrix& matrix,
                                         Kind kind, float step);
  // Nor where the weights would lose too much.
  static absl::StatusOr<std::optional<ByteLayer>> For(Context& context, const Weights& weights,
                                                      const Matrix& matrix, Kind kind, float step);

  // The product's `b` is not used, and its results are row-major. Gives false, having written nothing, for
  // rows that turn out not to lie on their grid.
  absl::StatusOr<bool> Multiply(const Context& context, const Product& product,
                                const BiasCorrection* correction = nullptr) const;

  ByteWeights b;
  float step;  // 0 unless the coding is exact.
};

}  // namespace runnel::cpu::dense
