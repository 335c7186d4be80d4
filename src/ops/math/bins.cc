// Sorting values into bins, and counting them.
#include "ops/math/map_elements.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

constexpr DTypeSet kBinTypes = kFloating | kIndices;

absl::StatusOr<int64_t> BinCount(const Operand& size) {
  if (size.value == nullptr) return Shape::kUnknown;
  ASSIGN_OR_RETURN(const int64_t count, ScalarInt(*size.value, "size"));
  if (count < 0) return Invalid("size must not be negative, but it is ", count);
  return count;
}

// What the bincount ops share. Each value adds its weight, or 1 if there are no weights, to the bin of that
// number in its row. Values past the last bin are left out.
struct Counting {
  static constexpr bool kMakesOwnOutputs = true;
  bool binary;  // A bin says only whether any value fell into it.

  template <class Derived>
  static Derived ParseAs(NodeSpec& node) {
    node.Expect(node.input_count() - 1, kBinTypes);
    return {{node.GetOr("binary_output", false)}};
  }

  absl::Status Count(Context& context, const Tensor& values, const Tensor& weights,
                     absl::StatusOr<Shape> shape, FunctionRef<int64_t(int64_t)> row_of, Tensor& out) const {
    RETURN_IF_ERROR(shape.status());
    if (weights.size() != 0 && weights.shape() != values.shape()) {
      return Invalid("weights ", weights.shape(), " must be empty or have the values' shape, ",
                     values.shape());
    }
    ASSIGN_OR_RETURN(out, context.Zeros(weights.dtype(), *std::move(shape)));
    const int64_t bins = out.shape().back();
    const int64_t rows = out.rank() == 1 ? 1 : out.dim(0);
    ASSIGN_OR_RETURN(Tensor places, context.Allocate(DType::kInt64, {values.size()}));
    for (int64_t i = 0; i < values.size(); ++i) {
      const int64_t value = IntAt(values, i);
      if (value < 0) return Invalid("values must not be negative, but one is ", value);
      const int64_t row = out.rank() == 1 ? 0 : row_of(i);
      if (row < 0 || row >= rows)
        return Invalid("value ", i, " lies in row ", row, ", which is not in [0, ", rows, ")");
      places.mutable_data<int64_t>()[i] = value < bins ? row * bins + value : -1;
    }
    return Dispatch<kBinTypes>(out.dtype(), [&]<class T>() {
      for (int64_t i = 0; i < places.size(); ++i) {
        const int64_t place = places.data<int64_t>()[i];
        if (place < 0) continue;
        T& bin = out.mutable_data<T>()[place];
        const T weight = weights.size() == 0 ? T(1) : weights.data<T>()[i];
        bin = binary ? T(1) : static_cast<T>(Wrapping(bin) + Wrapping(weight));
      }
    });
  }
};

struct DenseBincount : Counting {
  bool flattens = false;  // Bincount counts a tensor of any rank as one row.

  static DenseBincount Parse(NodeSpec& node) {
    auto op = ParseAs<DenseBincount>(node);
    op.flattens = node.op() == "Bincount";
    return op;
  }

  absl::StatusOr<Shape> Infer(const Shape& values, const Operand& size, const Shape& /*weights*/) const {
    ASSIGN_OR_RETURN(const int64_t bins, BinCount(size));
    if (flattens || values.rank() == 0 || values.rank() == 1) return Shape{bins};
    if (values.rank() > 2) return Invalid("the input must have rank 2 or less, but its shape is ", values);
    return values.has_rank() ? Shape{values[0], bins} : values;
  }

  absl::Status Run(Context& context, const Tensor& values, const Tensor& size, const Tensor& weights,
                   Tensor& out) const {
    return Count(
        context, values, weights, Infer(values.shape(), size, weights.shape()),
        [&](int64_t i) { return i / values.dim(1); }, out);
  }
};

struct SparseBincount : Counting {
  static SparseBincount Parse(NodeSpec& node) { return ParseAs<SparseBincount>(node); }

  static absl::StatusOr<Shape> Infer(const Shape& indices, const Shape& values, const Operand& dense_shape,
                                     const Operand& size, const Shape& /*weights*/) {
    ASSIGN_OR_RETURN(const int64_t bins, BinCount(size));
    ASSIGN_OR_RETURN(const Shape dense, dense_shape.AsShape());
    RETURN_IF_ERROR(WithRank(values, 1, "values").status());
    if (!dense.has_rank()) return dense;
    if (dense.rank() == 0 || !Compatible(indices, {DimOrUnknown(values, 0), dense.rank()})) {
      return Invalid("indices ", indices, " do not suit values ", values, " and the dense shape ", dense);
    }
    return dense.rank() == 1 ? Shape{bins} : Shape{dense[0], bins};
  }

  absl::Status Run(Context& context, const Tensor& indices, const Tensor& values, const Tensor& dense_shape,
                   const Tensor& size, const Tensor& weights, Tensor& out) const {
    return Count(
        context, values, weights, Infer(indices.shape(), values.shape(), dense_shape, size, weights.shape()),
        [&](int64_t i) { return IntAt(indices, i * indices.dim(1)); }, out);
  }
};

struct RaggedBincount : Counting {
  static RaggedBincount Parse(NodeSpec& node) { return ParseAs<RaggedBincount>(node); }

  static absl::StatusOr<Shape> Infer(const Shape& given_splits, const Shape& /*values*/, const Operand& size,
                                     const Shape& /*weights*/) {
    ASSIGN_OR_RETURN(const int64_t bins, BinCount(size));
    ASSIGN_OR_RETURN(const Shape splits, WithRank(given_splits, 1, "splits"));
    if (splits[0] == 0) return Invalid("splits must not be empty");
    return Shape{Known(splits[0]) ? splits[0] - 1 : Shape::kUnknown, bins};
  }

  absl::Status Run(Context& context, const Tensor& splits, const Tensor& values, const Tensor& size,
                   const Tensor& weights, Tensor& out) const {
    ASSIGN_OR_RETURN(const Shape shape, Infer(splits.shape(), values.shape(), size, weights.shape()));
    const std::span<const int64_t> starts = splits.values<int64_t>();
    if (starts.front() != 0 || starts.back() != values.size() ||
        !std::is_sorted(starts.begin(), starts.end())) {
      return Invalid("splits must ascend from 0 to ", values.size(), ", but they are ",
                     Summarize(splits, 10));
    }
    return Count(
        context, values, weights, shape,
        [&](int64_t i) { return std::upper_bound(starts.begin(), starts.end(), i) - starts.begin() - 1; },
        out);
  }
};

struct Bucketize {
  std::vector<float> boundaries;

  static Bucketize Parse(NodeSpec& node) {
    node.Expect(0, kBinTypes);
    const auto& boundaries = node.Get<std::vector<float>>("boundaries");
    Require(std::is_sorted(boundaries.begin(), boundaries.end()), "the boundaries must be sorted");
    return {boundaries};
  }

  static absl::StatusOr<Shape> Infer(const Shape& x) { return x; }

  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    return Dispatch<kBinTypes>(x.dtype(), [&]<class T>() {
      context.ParallelFor(x.size(), 10, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const auto above = std::upper_bound(boundaries.begin(), boundaries.end(), x.data<T>()[i]);
          out.mutable_data<int32_t>()[i] = static_cast<int32_t>(above - boundaries.begin());
        }
      });
    });
  }
};

}  // namespace

void RegisterBinOps(OpRegistry& ops) {
  ops.Host<DenseBincount>("Bincount");
  ops.Host<DenseBincount>("DenseBincount");
  ops.Host<SparseBincount>("SparseBincount");
  ops.Host<RaggedBincount>("RaggedBincount");
  ops.Host<Bucketize>("Bucketize");
}

}  // namespace runnel
