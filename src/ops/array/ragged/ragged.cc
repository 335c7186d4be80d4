// Making ragged tensors, selecting from them, and converting them to dense and sparse ones.
#include <cmath>
#include <limits>
#include <numeric>

#include "core/limits.h"
#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/parts.h"
#include "ops/array/ragged/splits.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

// The number of elements of a range, or INT64_MAX if there are more, or if that is not a number.
template <class T>
int64_t RangeLength(T start, T limit, T delta) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  if constexpr (std::is_integral_v<T>) {
    const uint64_t span =
        static_cast<uint64_t>(std::max(start, limit)) - static_cast<uint64_t>(std::min(start, limit));
    const uint64_t step = delta > 0 ? static_cast<uint64_t>(delta) : 0 - static_cast<uint64_t>(delta);
    return static_cast<int64_t>(std::min<uint64_t>((span - 1) / step + 1, kMost));
  } else {
    const T length = std::ceil(std::abs((limit - start) / delta));
    return length < static_cast<T>(kMost) ? static_cast<int64_t>(length) : kMost;
  }
}

struct RaggedRange {
  static constexpr DTypeSet kTypes = kFloating | kIndices;
  DType splits_dtype;

  static RaggedRange Parse(NodeSpec& node) {
    node.Expect(0, kTypes);
    return {node.Type("Tsplits")};
  }
  static absl::StatusOr<int64_t> CountRows(const Shape& starts, const Shape& limits, const Shape& deltas) {
    int64_t rows = Shape::kUnknown;
    for (const Shape* shape : {&starts, &limits, &deltas}) {
      if (shape->rank() > 1 || !Compatible(rows, DimOrUnknown(*shape, 0))) {
        return Invalid(
            "starts, limits and deltas must be scalars or vectors of one length, but their shapes are ",
            starts, ", ", limits, " and ", deltas);
      }
      rows = MergeDims(rows, DimOrUnknown(*shape, 0));
    }
    return starts.rank() == 0 && limits.rank() == 0 && deltas.rank() == 0 ? 1 : rows;
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& starts, const Shape& limits,
                                                  const Shape& deltas) {
    ASSIGN_OR_RETURN(const int64_t rows, CountRows(starts, limits, deltas));
    return std::vector<Shape>{{AddDims(rows, 1)}, Shape::OfRank(1)};
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& starts, const Tensor& limits, const Tensor& deltas,
                   Tensor& splits, Tensor& values) const {
    ASSIGN_OR_RETURN(const int64_t rows, CountRows(starts.shape(), limits.shape(), deltas.shape()));
    ASSIGN_OR_RETURN(splits, context.Zeros(DType::kInt64, {rows + 1}));
    auto* bounds = splits.mutable_data<int64_t>();
    RETURN_IF_ERROR(Dispatch<kTypes>(starts.dtype(), [&]<class T>() -> absl::Status {
      const auto at = [](const Tensor& list, int64_t row) {
        return list.data<T>()[list.rank() == 0 ? 0 : row];
      };
      for (int64_t row = 0; row < rows; ++row) {
        if (at(deltas, row) == 0) return Invalid("the delta of row ", row, " is zero");
        bounds[row + 1] =
            AddDims(bounds[row], RangeLength(at(starts, row), at(limits, row), at(deltas, row)));
      }
      ASSIGN_OR_RETURN(values, context.Allocate(starts.dtype(), {bounds[rows]}));
      T* out = values.mutable_data<T>();
      for (int64_t row = 0; row < rows; ++row) {
        const T delta = at(deltas, row);
        for (int64_t i = bounds[row]; i < bounds[row + 1]; ++i) {
          out[i] = i == bounds[row] ? at(starts, row) : out[i - 1] + delta;
        }
      }
      return absl::OkStatus();
    }));
    ASSIGN_OR_RETURN(splits, NarrowSplits(context, std::move(splits), splits_dtype));
    return absl::OkStatus();
  }
  static void Grad(Backward& /*backward*/) {}
};

struct RaggedTensorToSparse {
  static absl::StatusOr<std::vector<Shape>> Infer(Operands splits, const Shape& values) {
    const int64_t rank = AddDims(static_cast<int64_t>(splits.size()), values.rank());
    return std::vector<Shape>{{values.num_elements(), rank}, {values.num_elements()}, {rank}};
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& context, Inputs given_splits, const Tensor& values, Tensor& indices,
                          Tensor& flat, Tensor& shape) {
    if (given_splits.empty()) return Invalid("a ragged tensor needs row splits");
    ASSIGN_OR_RETURN(const std::vector<Tensor> splits, CheckedSplits(context, given_splits, values.shape()));
    const auto levels = static_cast<int>(splits.size());
    Dims sizes = {splits[0].size() - 1};
    for (const Tensor& level : splits) sizes.push_back(WidestRow(level));
    sizes.insert(sizes.end(), values.shape().begin() + 1, values.shape().end());
    shape = IntVector(DType::kInt64, sizes);
    flat = values.View({values.size()});
    ASSIGN_OR_RETURN(indices, context.Allocate(DType::kInt64, {values.size(), shape.size()}));
    Dims rows(levels, 0);  // The row of each level that holds the current element.
    auto* index = indices.mutable_data<int64_t>();
    for (int64_t element = 0; element < values.size(); ++element, index += shape.size()) {
      int64_t item = element;
      for (int64_t axis = shape.size() - 1; axis > levels; item /= sizes[axis--])
        index[axis] = item % sizes[axis];
      for (int level = levels - 1; level >= 0; item = rows[level--]) {
        const auto* bounds = splits[level].data<int64_t>();
        while (bounds[rows[level] + 1] <= item) ++rows[level];
        index[level + 1] = item - bounds[rows[level]];
      }
      index[0] = item;
    }
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) {
    const int last = static_cast<int>(backward.inputs().size()) - 1;
    backward.Add(last, Reshape(backward.cotangent(1), ShapeOf(backward.input(last))));
  }
};

absl::StatusOr<Tensor> SplitsFromRowIds(Context& context, const Tensor& ids, int64_t rows) {
  RETURN_IF_ERROR(WithRank(ids.shape(), 1, "value_rowids").status());
  ASSIGN_OR_RETURN(Tensor splits, context.Zeros(DType::kInt64, {AddDims(rows, 1)}));
  const std::span<int64_t> bounds = splits.mutable_values<int64_t>();
  for (int64_t i = 0, previous = 0; i < ids.size(); ++i) {
    const int64_t row = IntAt(ids, i);
    if (row < previous || row >= rows)
      return Invalid("row id ", row, " is not in [", previous, ", ", rows, ")");
    ++bounds[row + 1];
    previous = row;
  }
  std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
  return splits;
}

struct RaggedTensorToTensor {
  std::vector<std::string> types;
  bool has_row_count;  // Whether the first partition is just the number of rows.
  int levels;

  static RaggedTensorToTensor Parse(NodeSpec& node) {
    const auto& types = node.Get<std::vector<std::string>>("row_partition_types");
    const int first = !types.empty() && types[0] == "FIRST_DIM_SIZE" ? 1 : 0;
    const auto count = static_cast<int>(types.size());
    Require(count == node.input_count() - 3 && count > first && count <= kMaxRank, "there are ", count,
            " row_partition_types for ", node.input_count() - 3, " partitions");
    for (int i = first; i < count; ++i) {
      Require(types[i] == "ROW_SPLITS" || (i > 0 && types[i] == "VALUE_ROWIDS"), "partition ", i,
              " cannot have type ", types[i]);
    }
    node.Expect(0, kIndices);
    node.Expect(3, kIndices);
    return {types, first == 1, count - first};
  }
  // The requested shape, which is a scalar when nothing is asked, with what the values add to it.
  absl::StatusOr<Shape> RequestedShape(const Operand& requested, const Shape& values) const {
    RETURN_IF_ERROR(RequireRankAtLeast(values, 1, "the values"));
    Shape shape = Shape::UnknownRank();
    if (requested.shape.rank() > 0) {
      ASSIGN_OR_RETURN(const int rank, AxisCount(requested.shape, "shape"));
      shape = Shape::OfRank(rank);
      const MaybeInts sizes = ElementsOf(requested, std::max(rank, 0));
      for (int i = 0; i < rank; ++i) shape[i] = std::max(sizes[i].value_or(-1), Shape::kUnknown);
    }
    return Merge(shape, Concatenate(Shape::OfRank(levels + 1), SubShape(values, 1)));
  }
  absl::StatusOr<Shape> Infer(const Operand& requested, const Shape& values, const Shape& /*filler*/,
                              Operands /*partitions*/) const {
    return RequestedShape(requested, values);
  }
  absl::StatusOr<std::vector<Tensor>> SplitsOf(Context& context, Inputs partitions,
                                               const Shape& values) const {
    int64_t rows = 0;
    if (has_row_count) {
      if (partitions[0].size() != 1) return Invalid("the number of rows has shape ", partitions[0].shape());
      rows = IntAt(partitions[0], 0);
    }
    std::vector<Tensor> splits;
    for (size_t i = has_row_count ? 1 : 0; i < partitions.size(); ++i) {
      Tensor& level = splits.emplace_back(partitions[i]);
      if (types[i] == "VALUE_ROWIDS") {
        ASSIGN_OR_RETURN(level, SplitsFromRowIds(context, partitions[i], rows));
      }
      rows = level.size() == 0 ? 0 : IntAt(level, level.size() - 1);
    }
    return CheckedSplits(context, splits, values);
  }
  // For each innermost row, its number among those of the dense tensor; or -1 if it is cut off.
  static absl::StatusOr<Tensor> PlaceRows(Context& context, const std::vector<Tensor>& splits,
                                          const Shape& shape) {
    ASSIGN_OR_RETURN(Tensor places, context.Allocate(DType::kInt64, {splits[0].size() - 1}));
    for (int64_t row = 0; row < places.size(); ++row)
      places.mutable_data<int64_t>()[row] = row < shape[0] ? row : -1;
    for (int level = 1; level < static_cast<int>(splits.size()); ++level) {
      ASSIGN_OR_RETURN(Tensor inner, context.Allocate(DType::kInt64, {splits[level].size() - 1}));
      const auto* bounds = splits[level - 1].data<int64_t>();
      for (int64_t row = 0; row < places.size(); ++row) {
        const int64_t place = places.data<int64_t>()[row];
        for (int64_t i = 0; i < bounds[row + 1] - bounds[row]; ++i) {
          inner.mutable_data<int64_t>()[bounds[row] + i] =
              place >= 0 && i < shape[level] ? place * shape[level] + i : -1;
        }
      }
      places = std::move(inner);
    }
    return places;
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& requested, const Tensor& values, const Tensor& filler,
                   Inputs partitions, Tensor& out) const {
    ASSIGN_OR_RETURN(Shape shape, RequestedShape(requested, values.shape()));
    const Shape item = SubShape(values.shape(), 1);
    if (Broadcast(filler.shape(), item).value_or(Shape::UnknownRank()) != item) {
      return Invalid("a default value of shape ", filler.shape(), " does not fit values of shape ",
                     values.shape());
    }
    ASSIGN_OR_RETURN(const std::vector<Tensor> splits, SplitsOf(context, partitions, values.shape()));
    shape[0] = MergeDims(shape[0], splits[0].size() - 1);
    for (int level = 0; level < levels; ++level)
      shape[level + 1] = MergeDims(shape[level + 1], WidestRow(splits[level]));
    ASSIGN_OR_RETURN(out, context.Allocate(values.dtype(), shape));
    CopyStrided(context, shape.dims(), filler, BroadcastBox(filler.shape(), shape.rank()), out, BoxAt(shape));

    ASSIGN_OR_RETURN(const Tensor places, PlaceRows(context, splits, shape));
    const auto* bounds = splits.back().data<int64_t>();
    const int64_t width = shape[levels];
    const int64_t run = item.num_elements();
    for (int64_t row = 0; row < places.size(); ++row) {
      const int64_t place = places.data<int64_t>()[row];
      if (place < 0) continue;
      CopyElements(values, bounds[row] * run, out, place * width * run,
                   std::min(width, bounds[row + 1] - bounds[row]) * run);
    }
    return absl::OkStatus();
  }
  // Converts the values' positions, counted from 1, to see where each went. The default gets no gradient.
  void Grad(Backward& backward) const {
    const Value values = backward.input(1);
    const Value count = DimOf(Flatten(values), 0);
    Values inputs = backward.inputs();
    inputs[1] = Reshape(Iota(count) + 1, ShapeOf(values));
    inputs[2] = ScalarLike(count, 0);
    const Value sources =
        values.builder().Lower("RaggedTensorToTensor", inputs, {{"row_partition_types", types}})[0];
    const Value sums = ScatterRows(ScatterKind::kAdd, Zeros(Flatten(count + 1), values.dtype()), sources,
                                   backward.cotangent());
    backward.Add(1, Reshape(SubVector(sums, 1), ShapeOf(values)));
  }
};

}  // namespace

void RegisterRaggedOps(OpRegistry& ops) {
  ops.Host<RaggedRange>("RaggedRange", {.widens = true});
  ops.Host<RaggedTensorToSparse>("RaggedTensorToSparse");
  ops.Host<RaggedTensorToTensor>("RaggedTensorToTensor");
}

}  // namespace runnel
