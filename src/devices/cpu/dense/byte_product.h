// Float32 products that are computed on bytes: under --precision, or where the model is quantised already.
// docs/precision.md has the method.
#pragma once

#include <optional>

#include "devices/cpu/dense/byte_weights.h"
#include "devices/cpu/dense/gemm.h"

namespace runnel::cpu::dense {

// A layer with constant weights. How it runs never depends on the number of its rows.
struct ByteLayer {
  enum class Kind : uint8_t { kDense, kConv, kWinogradConv };

  // False for nearly all layers of a float32 run, and cheap.
  static bool IsWanted(const Context& context, float step);
  // Nothing for a layer that stays float32. `matrix` is a view of `weights`, and `step` is that of the rows'
  // grid.
  static absl::StatusOr<std::optional<ByteLayer>> For(Context& context, const Weights& weights,
                                                      const Matrix& matrix, Kind kind, float step);

  // The product's `b` is not used, and its results are row-major. Gives false, having written nothing, for
  // rows that turn out not to lie on their grid.
  absl::StatusOr<bool> Multiply(const Context& context, const Product& product) const;

  ByteWeights b;
  float step;  // 0 unless the coding is exact.
};

}  // namespace runnel::cpu::dense
