#include "devices/cpu/vector/reducer.h"

#include <algorithm>

#include "core/parallel.h"
#include "core/shapes.h"
#include "core/status.h"

namespace runnel::cpu {
namespace {

constexpr double kNanosecondsToReadAByte = 0.02;  // From the second-level cache.
// A task reads at most so many adjacent elements; or so many rows of a strip, whose sums fit in the
// registers.
constexpr int64_t kLongestRun = 8192, kStripRows = 128, kWidestStrip = 256;

}  // namespace

// Neighbouring axes that are reduced together, in a tensor seen as [outer, length, inner].
struct Reducer::Extent {
  int64_t outer;
  int64_t length;
  int64_t inner;

  // How much of the length one task takes. It does not depend on the threads, and so neither does the result.
  int64_t piece() const { return std::min(length, inner == 1 ? kLongestRun : kStripRows); }
  int64_t pieces() const { return CeilDiv(length, piece()); }
};

std::optional<Reducer> Reducer::Of(const Graph& graph, const Node& node) {
  const auto& [kind, axes, keep_dims] = *node.As<op::Reduce>();
  const TensorType& x = graph.type(node.inputs[0]);
  const int rank = x.shape.rank();
  if (kind == ReduceKind::kProd || rank < 0 || !kFloating.contains(x.dtype)) return std::nullopt;
  Reducer reducer;
  reducer.dtype_ = x.dtype;
  reducer.combiner_ = kind == ReduceKind::kMax   ? Combiner::kMax
                      : kind == ReduceKind::kMin ? Combiner::kMin
                                                 : Combiner::kSum;
  reducer.averages_ = kind == ReduceKind::kMean;
  reducer.keep_dims_ = keep_dims;
  reducer.reduced_.resize(rank);
  for (int64_t axis : axes) {
    if (axis < -rank || axis >= rank || reducer.reduced_[(axis + rank) % rank]) return std::nullopt;
    reducer.reduced_[(axis + rank) % rank] = true;
  }
  return reducer;
}

absl::StatusOr<Tensor> Reducer::Run(Context& context, Tensor x) const {
  const Shape shape = x.shape();
  return Run(context, shape, std::move(x), nullptr);
}

absl::StatusOr<Tensor> Reducer::Run(Context& context, const Shape& shape, const Source& source) const {
  return Run(context, shape, Tensor(), &source);
}

absl::StatusOr<Tensor> Reducer::Run(Context& context, const Shape& shape, Tensor x,
                                    const Source* source) const {
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!reduced_[axis] || keep_dims_) result.push_back(reduced_[axis] ? 1 : shape[axis]);
  }
  const int64_t result_size = result.num_elements();
  int64_t size = shape.num_elements();
  const int64_t count = size / result_size;

  // Each run of reduced axes in turn, and each as a tree, which keeps a sum's error small.
  int64_t inner = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    int64_t length = 1;
    for (; axis >= 0 && (reduced_[axis] || shape[axis] == 1); --axis) length *= shape[axis];
    while (length > 1) {
      // A source gives adjacent elements, which a strip's are not.
      if (source != nullptr && inner > kWidestStrip) {
        ASSIGN_OR_RETURN(x, Store(context, size, *std::exchange(source, nullptr)));
      }
      const Extent extent{size / length / inner, length, inner};
      length = extent.pieces();
      size = extent.outer * length * inner;
      ASSIGN_OR_RETURN(Tensor y, context.Allocate(dtype_, {size}));
      RETURN_IF_ERROR(ReducePieces(context, extent, averages_ && size == result_size ? count : 1, x,
                                   std::exchange(source, nullptr), y));
      x = std::move(y);
    }
    if (axis >= 0) inner *= shape[axis];
  }
  if (source != nullptr) {
    ASSIGN_OR_RETURN(x, Store(context, size, *source));
  }
  return x.View(std::move(result));
}

absl::StatusOr<Tensor> Reducer::Store(Context& context, int64_t size, const Source& source) const {
  ASSIGN_OR_RETURN(Tensor x, context.Allocate(dtype_, {size}));
  context.ParallelFor(size, source.nanoseconds_each, [&](int64_t begin, int64_t end) {
    source.compute(begin, end, x.mutable_data<std::byte>() + begin * ElementSize(dtype_));
  });
  return x;
}

// Reduces each piece, into [outer, pieces, inner].
absl::Status Reducer::ReducePieces(Context& context, const Extent& extent, int64_t divisor, const Tensor& x,
                                   const Source* source, Tensor& y) const {
  const int64_t piece = extent.piece(), pieces = extent.pieces(), inner = extent.inner;
  const auto bytes = static_cast<int64_t>(ElementSize(dtype_));
  const int64_t strip = std::min(inner, kWidestStrip), strips = CeilDiv(inner, strip);
  // Pieces that are a whole length lie side by side, and several are taken at once.
  const int64_t together = pieces == 1 && strips == 1 ? CeilDiv(kLongestRun, piece * inner) : 1;
  const double each =
      kNanosecondsToReadAByte * static_cast<double>(bytes) + (source ? source->nanoseconds_each : 0);
  const auto run = [&](int64_t begin, int64_t end) -> absl::Status {
    Tensor buffer;
    if (source != nullptr) {
      ASSIGN_OR_RETURN(buffer, context.Allocate(dtype_, {std::min(together, end - begin) * piece * inner}));
    }
    for (int64_t task = begin; task < end; task += together) {
      const int64_t result = task / strips, column = task % strips * strip, first = result % pieces * piece;
      const int64_t length = std::min(piece, extent.length - first), count = std::min(together, end - task);
      const int64_t start = (result / pieces * extent.length + first) * inner + column;
      if (source != nullptr)
        source->compute(start, start + count * length * inner, buffer.mutable_data<std::byte>());
      const std::byte* from =
          source != nullptr ? buffer.data<std::byte>() : x.data<std::byte>() + start * bytes;
      std::byte* to = y.mutable_data<std::byte>() + (result * inner + column) * bytes;
      if (inner == 1) {
        ReduceEachRow({combiner_, from, count, length, length, divisor, dtype_}, to);
        continue;
      }
      for (int64_t i = 0; i < count; ++i, from += length * inner * bytes, to += inner * bytes)
        ReduceEachColumn({combiner_, from, length, std::min(strip, inner - column), inner, divisor, dtype_},
                         to);
    }
    return absl::OkStatus();
  };
  constexpr double kNanosecondsForAPiece = 3;
  return TryParallelFor(context, extent.outer * pieces * strips,
                        kNanosecondsForAPiece + each * static_cast<double>(piece * strip), run);
}

}  // namespace runnel::cpu
