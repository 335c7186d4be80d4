// Layers whose constant weights are 16-bit floats, or integers of 8 or 16 bits. They are packed as they are,
// and each task widens the panel that it multiplies, so a run reads a half or a quarter of the memory.
#include <algorithm>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/gemm.h"
#include "devices/cpu/dense/integer_product.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/vector/convert.h"

namespace runnel::cpu::dense {
namespace {

class NarrowLinear final : public FastPath {
 public:
  // The rows are the one input.
  NarrowLinear(Weights weights, bool transposed) : weights_(std::move(weights)) {
    const Tensor& b = weights_.source({});
    dtype_ = b.dtype();
    matrix_ = Matrix::RowMajor(nullptr, b.size() / b.shape().back(), b.shape().back());
    if (transposed) matrix_ = matrix_.Transposed();
    // Integers are multiplied in pairs of int16.
    wide_ = kHalves.contains(dtype_) ? DType::kFloat32 : DType::kInt16;
    factors_ = wide_ == DType::kFloat32 ? 1 : 2;
    layout_ = Panels::Layout(CeilDiv(matrix_.rows, factors_), matrix_.columns, TilesFor(wide_));
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const Tensor& a = inputs[0];
    if (a.rank() < weights_.source({}).rank() || a.size() == 0 || a.shape().back() != matrix_.rows)
      return absl::OkStatus();
    Shape shape = a.shape();
    shape[a.rank() - 1] = layout_.columns;
    ASSIGN_OR_RETURN(output, context.Allocate(factors_ == 1 ? DType::kFloat32 : DType::kInt32, shape));
    if (dtype_ == DType::kInt8 && a.dtype() == DType::kInt8 && MultipliesInt8())
      return MultiplyInt8(context, a, weights_, matrix_, output.mutable_data<int32_t>());
    Tensor unused;  // The weights hold their packed form.
    const int64_t words = CeilDiv(BytesOf(layout_.size()), sizeof(float));
    ASSIGN_OR_RETURN(const float* packed, weights_.Packed(context, 0, words, unused, [&](float* to) {
      return ElementSize(dtype_) == 1 ? Pack(context, reinterpret_cast<uint8_t*>(to))
                                      : Pack(context, reinterpret_cast<uint16_t*>(to));
    }));
    ASSIGN_OR_RETURN(const Tensor rows, WidenRows(context, a));
    return MultiplyPanels(context, Matrix::RowMajor(WordsOf(rows), rows.dim(0), layout_.depth),
                          reinterpret_cast<const std::byte*>(packed), MutableWordsOf(output));
  }

 private:
  // Of the narrow numbers that fill so many words once they are widened.
  int64_t BytesOf(int64_t words) const {
    return words * factors_ * static_cast<int64_t>(ElementSize(dtype_));
  }

  // Panels as the tiles read them, but for the width of each number. Padding is zeros.
  template <class Bits>
  absl::Status Pack(const Context& context, Bits* packed) const {
    const Bits* const weights = reinterpret_cast<const Bits*>(weights_.source({}).bytes().data());
    const int threads = ThreadsFor(context, kFlopsPerCopy * static_cast<double>(layout_.size()));
    return RunTasks(context, threads, layout_.count, [&](int64_t panel) {
      const int64_t stride = layout_.StrideOf(panel) * factors_, width = layout_.WidthOf(panel);
      Bits* const start = packed + layout_.OffsetOf(panel) * factors_;
      std::fill_n(start, layout_.depth * stride, 0);
      for (int64_t row = 0; row < matrix_.rows; ++row) {
        const Bits* const from =
            weights + row * matrix_.row_stride + panel * layout_.width * matrix_.column_stride;
        Bits* const to = start + row / factors_ * stride + row % factors_;
        for (int64_t column = 0; column < width; ++column)
          to[column * factors_] = from[column * matrix_.column_stride];
      }
    });
  }

  absl::StatusOr<Tensor> WidenRows(const Context& context, const Tensor& a) const {
    constexpr double kNanosecondsEach = 0.1;
    const int64_t depth = matrix_.rows, count = a.size() / depth;
    ASSIGN_OR_RETURN(Tensor rows, context.Allocate(DType::kFloat32, {count, layout_.depth}));
    context.ParallelFor(
        count, kNanosecondsEach * static_cast<double>(depth), [&](int64_t begin, int64_t end) {
          for (int64_t row = begin; row < end; ++row) {
            std::byte* const to = rows.mutable_data<std::byte>() + row * layout_.depth * sizeof(float);
            // An odd depth leaves half of the last word over.
            std::fill_n(to + (layout_.depth - 1) * sizeof(float), sizeof(float), std::byte{0});
            Convert(a.dtype(), a.data<std::byte>() + row * depth * ElementSize(a.dtype()), wide_, to, depth);
          }
        });
    return rows;
  }

  absl::Status MultiplyPanels(const Context& context, const Matrix& a, const std::byte* packed,
                              float* out) const {
    // With few rows, a panel is widened in pieces that stay in the nearest cache.
    constexpr int64_t kTaskRows = 512, kPieceWords = 4096;
    const int threads = ThreadsFor(
        context, 2 * (static_cast<double>(a.rows) + kRowsPerRead) * static_cast<double>(layout_.size()));
    const int64_t parts =
        std::max(CeilDiv(a.rows, kTaskRows), std::min(CeilDiv(threads, layout_.count), a.rows));
    const int64_t piece = a.rows <= TileSet::kMaxRows ? kPieceWords / layout_.width : kBlockDepth;
    const auto run = [&](int64_t task, Scratch scratch) {
      const int64_t panel = task % layout_.count, first = PartStart(a.rows, parts, task / layout_.count);
      const Matrix rows = a.Rows(first, PartStart(a.rows, parts, task / layout_.count + 1) - first);
      float* const to = out + first * layout_.columns + panel * layout_.width;
      Panels b = layout_.Slice(0, 1);
      b.data = scratch.memory;
      b.columns = layout_.WidthOf(panel);
      for (int64_t start = 0; start < layout_.depth; start += piece) {
        b.depth = std::min(piece, layout_.depth - start);
        Convert(dtype_, packed + BytesOf(layout_.OffsetOf(panel) + start * b.StrideOf(0)), wide_,
                scratch.memory, b.size() * factors_);
        Multiply(Product::Of(rows.Columns(start, b.depth), b, to, layout_.columns,
                             {.residual = start > 0 ? to : nullptr}));
      }
    };
    return RunTasks(context, threads, parts * layout_.count, piece * layout_.width, run);
  }

  Weights weights_;
  DType dtype_, wide_;
  int64_t factors_;  // In a word of the wide dtype.
  Matrix matrix_;    // Only its sizes and strides, which count narrow numbers.
  Panels layout_;
};

}  // namespace

void ClaimNarrowLinear(Fusion fusion, WeightCache& cache, int node) {
  const Node& product = fusion.node(node);
  if (!SumsNarrowFactors(*product.As<op::MatMul>(), fusion.graph().type(product.inputs[1]).dtype)) return;
  const bool transposed = product.As<op::MatMul>()->transpose_b;
  fusion.AddInput(product.inputs[0]);
  Weights weights(cache, *fusion.constant(product.inputs[1]), {},
                  transposed ? "narrow, transposed" : "narrow");
  fusion.Commit({node, 0}, std::make_unique<NarrowLinear>(std::move(weights), transposed));
}

}  // namespace runnel::cpu::dense
