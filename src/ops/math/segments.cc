// Reductions of rows that are grouped by ids.
#include "ops/math/segments.h"

#include <limits>

#include "ops/math/combiners.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// The row of `segments` for each id, and zeros for a negative one.
Value Spread(Value segments, Value ids) {
  const Value kept = AppendAxes(GreaterEqual(ids, ScalarLike(ids, 0)), segments.rank() - 1);
  return KeepWhere(kept, Gather(segments, Maximum(ids, 0)));
}

struct SegmentOp {
  Reducer reducer;
  bool sorted;
  Tensor initial;  // The value of an empty segment, unless that is the reduction's neutral element.

  static SegmentOp Parse(NodeSpec& node) {
    const auto& [kind, sorted] = node.As<op::Segment>();
    SegmentOp op = {ReducerFor(node, kind), sorted, {}};
    node.Expect(0, kNumeric);
    for (int i = 1; i < node.input_count(); ++i) node.Expect(i, kIntegers);
    Require(op.sorted || kind != ReduceKind::kMean, "a mean needs sorted segments");
    if (kind != ReduceKind::kMax && kind != ReduceKind::kMin) return op;
    const DType dtype = node.dtype(0);
    const double largest =
        dtype == DType::kFloat32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    if (op.sorted) {
      op.initial = ScalarOf(dtype, 0);
    } else if (kFloating.contains(dtype)) {
      op.initial = ScalarOf(dtype, kind == ReduceKind::kMax ? -largest : largest);
    }
    return op;
  }

  absl::StatusOr<Shape> Infer(const Shape& data, const Shape& given_ids, const Operand& count,
                              Operands rows) const {
    int64_t segments = Shape::kUnknown;
    if (count.value != nullptr) {
      ASSIGN_OR_RETURN(segments, ScalarInt(*count.value, "num_segments"));
      if (segments < 0) return Invalid("num_segments must not be negative, but it is ", segments);
    }
    ASSIGN_OR_RETURN(const Shape ids,
                     sorted || !rows.empty() ? WithRank(given_ids, 1, "segment_ids") : given_ids);
    if (!data.has_rank() || !ids.has_rank()) return Shape::UnknownRank();
    RETURN_IF_ERROR(RequireRankAtLeast(data, ids.rank(), "data"));
    if (!rows.empty() && !Compatible(rows[0].shape, ids)) {
      return Invalid("indices ", rows[0].shape, " and segment_ids ", ids, " must have one shape");
    }
    if (rows.empty() && !Compatible(SubShape(data, 0, ids.rank()), ids)) {
      return Invalid("the shape of data, ", data, ", does not start with that of segment_ids, ", ids);
    }
    return Concatenate({segments}, SubShape(data, ids.rank()));
  }

  absl::Status CheckIds(std::span<const int64_t> ids, int64_t segments) const {
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] >= segments || (sorted && ids[i] < 0)) {
        return Invalid("segment_ids[", i, "] = ", ids[i], " is not in [0, ", segments, ")");
      }
      if (sorted && i > 0 && ids[i] < ids[i - 1]) {
        return Invalid("segment_ids must be sorted, but ", ids[i], " follows ", ids[i - 1]);
      }
    }
    return absl::OkStatus();
  }

  // The rows to reduce, and the results.
  struct Table {
    const std::byte* data;
    const int64_t* picked;  // Null when the rows are taken in order.
    std::byte* out;
    int64_t row_size;
    int64_t row_bytes;

    const std::byte* Row(int64_t i) const { return data + (picked == nullptr ? i : picked[i]) * row_bytes; }
    std::byte* Total(int64_t segment) const { return out + segment * row_bytes; }
  };

  // These two compute the segments [begin, end).
  void ReduceSorted(const Table& table, std::span<const int64_t> ids, int64_t begin, int64_t end) const {
    int64_t i = std::lower_bound(ids.begin(), ids.end(), begin) - ids.begin();
    while (i < std::ssize(ids) && ids[i] < end) {
      const int64_t first = i;
      std::byte* total = table.Total(ids[first]);
      std::memcpy(total, table.Row(first), table.row_bytes);
      for (++i; i < std::ssize(ids) && ids[i] == ids[first]; ++i)
        reducer.accumulate(total, table.Row(i), table.row_size);
      if (reducer.kind == ReduceKind::kMean) reducer.divide(total, table.row_size, i - first);
    }
  }

  void ReduceUnsorted(const Table& table, std::span<const int64_t> ids, int64_t begin, int64_t end) const {
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      if (ids[i] >= begin && ids[i] < end)
        reducer.accumulate(table.Total(ids[i]), table.Row(i), table.row_size);
    }
  }

  absl::Status Run(Context& context, const Tensor& data, const Tensor& given_ids, const Tensor& /*count*/,
                   Inputs rows, Tensor& out) const {
    const int64_t segments = out.dim(0);
    ASSIGN_OR_RETURN(const Tensor wide_ids, AsInt64(context, given_ids));
    const std::span<const int64_t> ids = wide_ids.values<int64_t>();
    RETURN_IF_ERROR(CheckIds(ids, segments));
    Tensor picked;
    if (!rows.empty()) {
      ASSIGN_OR_RETURN(picked, AsInt64(context, rows[0]));
      for (const int64_t row : picked.values<int64_t>()) {
        if (row < 0 || row >= data.dim(0)) return Invalid("index ", row, " is not in [0, ", data.dim(0), ")");
      }
    }
    if (out.size() == 0) return absl::OkStatus();

    if (initial.has_value()) {
      FillElements(initial, out, 0, out.size());
    } else {
      reducer.fill_neutral(out.mutable_data<std::byte>(), out.size());
    }
    const int64_t row_size = out.size() / segments;
    const Table table = {data.data<std::byte>(), picked.has_value() ? picked.data<int64_t>() : nullptr,
                         out.mutable_data<std::byte>(), row_size, row_size * reducer.width};
    // Every task reads all the unsorted ids, which only wide rows repay.
    constexpr int64_t kWideRow = 32;
    const double work =
        sorted || row_size >= kWideRow ? static_cast<double>(ids.size()) * static_cast<double>(row_size) : 0;
    context.ParallelFor(
        segments, kVectorNanoseconds * work / static_cast<double>(segments), [&](int64_t begin, int64_t end) {
          sorted ? ReduceSorted(table, ids, begin, end) : ReduceUnsorted(table, ids, begin, end);
        });
    return absl::OkStatus();
  }

  // How each element of data counts toward its segment's product, without dividing by a zero.
  static Value OtherFactors(Value data, Value ids, Value count) {
    const Value is_zero = IsZero(data);
    const Value nonzero = Select(is_zero, ScalarLike(data, 1), data);
    const Value own_zeros = Cast(is_zero, DType::kInt64);
    const Value other_zeros =
        Spread(Segment(ReduceKind::kSum, {own_zeros, ids, count}, false), ids) - own_zeros;
    return KeepWhere(IsZero(other_zeros),
                     Spread(Segment(ReduceKind::kProd, {nonzero, ids, count}, false), ids) / nonzero);
  }

  void Grad(Backward& backward) const {
    const Value data = backward.input(0);
    const Value ids = backward.input(1);
    const Value count = backward.input(2);
    const bool picks_rows = backward.inputs().size() > 3;
    const auto spread = [&](Value segments) {
      return sorted ? Gather(segments, ids) : Spread(segments, ids);
    };
    const Value dy = backward.cotangent();
    const Value rows = picks_rows ? Gather(data, backward.input(3)) : data;
    Value drows;
    if (reducer.kind == ReduceKind::kSum) {
      drows = spread(dy);
    } else if (reducer.kind == ReduceKind::kMean) {
      drows = spread(dy / SegmentSizes(dy, ids));
    } else if (reducer.kind == ReduceKind::kProd) {
      drows = spread(dy) * Conj(OtherFactors(rows, ids, count));
    } else {
      const Value chosen = Equal(rows, spread(backward.output()));
      const Value ties = Segment(ReduceKind::kSum, {Cast(chosen, dy.dtype()), ids, count}, sorted);
      drows = KeepWhere(chosen, spread(dy / Maximum(ties, 1)));
    }
    picks_rows ? backward.AddRows(0, backward.input(3), drows) : backward.Add(0, drows);
  }
};

}  // namespace

Value Segment(ReduceKind kind, const Values& inputs, bool sorted) {
  return Apply(op::Segment{kind, sorted}, inputs);
}

Value SegmentSizes(Value segments, Value ids) {
  const Value sizes = Segment(ReduceKind::kSum, {OnesLike(ids), ids, DimOf(segments, 0)}, false);
  return AppendAxes(Cast(Maximum(sizes, 1), segments.dtype()), segments.rank() - 1);
}

void RegisterSegmentOps(OpRegistry& ops) { ops.Core<SegmentOp>(OpId::kSegment); }

}  // namespace runnel
