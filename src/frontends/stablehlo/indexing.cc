// Gathers and scatters. Both see their operand as numbered rows: the axes that a slice covers whole make a
// row, and the others, the addressed axes, its number.
#include <algorithm>

#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/array_ops.h"
#include "ops/array/rules.h"

namespace runnel::stablehlo {
namespace {

// The "window array" is a gather's result, or a scatter's updates. Its outer axes are those that are not part
// of a row.
class Addressing {
 public:
  Addressing(const Array& operand, const Array& indices, const IndexAxes& axes, const Sizes& slice_sizes)
      : operand_(operand),
        axes_(axes),
        slice_sizes_(slice_sizes),
        indices_(WithIndexVectorLast(indices, axes)) {
    const Axes windowed = WindowedAxes(operand, axes);
    const int64_t rank = indices_.rank() - 1 + std::ssize(axes.window);
    RequireAxes(axes.window, rank, "the window's axes");
    batch_ = OtherAxes(rank, axes.window);
    sizes.resize(rank);
    for (size_t i = 0; i < batch_.size(); ++i) sizes[batch_[i]] = indices_.size(static_cast<int64_t>(i));
    for (size_t i = 0; i < windowed.size(); ++i) {
      sizes[axes.window[i]] = slice_sizes[windowed[i]];
      if (slice_sizes[windowed[i]] != operand.size(windowed[i])) continue;
      row_axes.push_back(windowed[i]);
      inner.push_back(axes.window[i]);
    }
    addressed = OtherAxes(operand.rank(), row_axes);
    outer = OtherAxes(rank, inner);
    for (const int64_t axis : outer) outer_sizes_.push_back(sizes[axis]);
  }

  // The operand's axes that have one in the window.
  static Axes WindowedAxes(const Array& operand, const IndexAxes& axes) {
    const Axes dropped = Chain(axes.collapsed, axes.operand_batch);
    RequireAxes(dropped, operand.rank(), "the collapsed and batch axes");
    RequireAxes(Chain(axes.indexed, axes.operand_batch), operand.rank(), "the indexed and batch axes");
    RequireLength(axes.window.size(), operand.rank() - std::ssize(dropped), "the window's axes");
    return OtherAxes(operand.rank(), dropped);
  }

  bool HasOneSlice() const { return ProductOf(indices_.SizesOf(AllAxes(indices_.rank() - 1))) == 1; }

  // The number of the row at each place of the outer axes, once slices are moved to lie within the operand.
  Value RowNumbers() const {
    Builder& builder = operand_.builder();
    const Axes windowed = WindowedAxes(operand_, axes_);
    Array number = Filled(IntScalar(builder, 0), outer_sizes_);
    for (const int64_t axis : addressed) {
      const Value size = operand_.size(axis).In(builder);
      number = Elementwise({number}, [&](const Values& x) { return x[0] * size; });
      const auto add = [&](const Array& term) {
        number = Elementwise({number, term}, [](const Values& x) { return x[0] + x[1]; });
      };
      const auto add_position = [&](int64_t window_axis) {
        add(Positions(builder, DType::kInt64, outer_sizes_, IndexIn(outer, window_axis)));
      };
      if (IndexIn(axes_.indexed, axis) != kNoAxis) {
        add(Elementwise({Start(axis)},
                        [&](const Values& x) { return Minimum(Maximum(x[0], 0), LastStart(axis)); }));
      }
      if (const int64_t i = IndexIn(windowed, axis); i != kNoAxis) add_position(axes_.window[i]);
      if (const int64_t i = IndexIn(axes_.operand_batch, axis); i != kNoAxis) {
        const int64_t of_indices = axes_.indices_batch[i];
        add_position(batch_[of_indices - (of_indices > axes_.index_vector ? 1 : 0)]);
      }
    }
    return number.Dense();
  }

  // Whether the slice at each place of the outer axes lies within the operand as it is.
  Value AreInside() const {
    Array inside = Filled(operand_.builder().Const(Tensor::Scalar(true)), outer_sizes_);
    for (const int64_t axis : axes_.indexed) {
      inside = Elementwise({inside, Start(axis)}, [&](const Values& x) {
        return And(x[0], And(GreaterEqual(x[1], ScalarLike(x[1], 0)), LessEqual(x[1], LastStart(axis))));
      });
    }
    return inside.Dense();
  }

  // [rows, row...], from the `first` axes of x and then the others.
  static Value AsRows(const Array& x, const Axes& first, const Axes& row) {
    const Value dense = x.Dense(Chain(first, row));
    if (first.size() == 1) return dense;
    Sizes sizes = x.SizesOf(row);
    sizes.insert(sizes.begin(), ProductOf(x.SizesOf(first)));
    return WithSizes(dense, sizes);
  }

  Axes addressed, row_axes;  // Of the operand.
  Axes outer, inner;         // Of the window array.
  Sizes sizes;               // Of the window array.

 private:
  static Array WithIndexVectorLast(const Array& indices, const IndexAxes& axes) {
    Require(kIntegers.contains(indices.dtype()), "indices must be integers, not ", indices.dtype());
    Sizes sizes = indices.sizes();
    if (axes.index_vector == indices.rank()) sizes.push_back(1);
    RequireAxes(Chain(axes.indices_batch, {axes.index_vector}), std::ssize(sizes), "the indices' axes");
    RequireLength(axes.indices_batch.size(), std::ssize(axes.operand_batch), "the indices' batch axes");
    RequireSameSizes({sizes[axes.index_vector]}, {std::ssize(axes.indexed)});
    const Array wide = Elementwise({indices}, [](const Values& x) {
      return Int64(x[0].dtype() == DType::kUInt64 ? Minimum(x[0], 0x1p62) : x[0]);
    });
    return wide.Reshaped(sizes).Transposed(
        Chain(OtherAxes(std::ssize(sizes), {axes.index_vector}), {axes.index_vector}));
  }

  Array Start(int64_t axis) const {
    const int64_t last = indices_.rank() - 1;
    Axes positions;
    for (const int64_t batch_axis : batch_) positions.push_back(IndexIn(outer, batch_axis));
    return SlicedAlong(indices_, last, IndexIn(axes_.indexed, axis), 1)
        .Reshaped(indices_.SizesOf(AllAxes(last)))
        .Broadcasted(positions, outer_sizes_);
  }

  Value LastStart(int64_t axis) const {
    return (operand_.size(axis) - slice_sizes_[axis]).In(operand_.builder());
  }

  const Array& operand_;
  const IndexAxes& axes_;
  const Sizes& slice_sizes_;
  Array indices_;
  Axes batch_;  // The window array's axis for each of the indices' but the last.
  Sizes outer_sizes_;
};

// None if the body is no core scatter's.
std::optional<ScatterKind> KindOf(const ScalarFunction& combine, const Values& rows) {
  if (rows.size() != 1 || combine.parameters() != std::vector(2, rows[0].dtype())) return std::nullopt;
  if (combine.Is([](Builder& /*builder*/, const Values& x) { return Values{x[1]}; }))
    return ScatterKind::kSet;
  const std::optional<ReduceKind> kind = combine.AsReduction();
  if (!kind) return std::nullopt;
  if (kind == ReduceKind::kSum) return ScatterKind::kAdd;
  return kind == ReduceKind::kProd  ? ScatterKind::kMul
         : kind == ReduceKind::kMax ? ScatterKind::kMax
                                    : ScatterKind::kMin;
}

Value CombineAtOnce(ScatterKind kind, Value rows, Value numbers, Value updates) {
  rows = ScatterRows(kind, rows, numbers, updates);
  if ((kind != ScatterKind::kMax && kind != ScatterKind::kMin) ||
      !(kFloating | kHalves).contains(rows.dtype()))
    return rows;
  // Those two pass over a NaN. Adding -0 changes nothing.
  return ScatterRows(ScatterKind::kAdd, rows, numbers,
                     Select(IsNan(updates), updates, ScalarLike(updates, -0.0)));
}

Values CombineInTurn(const ScalarFunction& combine, const Values& rows, Value numbers,
                     const Values& updates) {
  Builder& builder = numbers.builder();
  return Repeat(Size(DimOf(numbers, 0)), rows, [&](const Size& k, Values current) {
    const Value position = JoinSizes(builder, {k}), number = Gather(numbers, position);
    Values args;
    for (const Value x : current) args.push_back(Gather(x, number));
    for (const Value x : updates) args.push_back(Gather(x, position));
    const Values results = combine(args);
    RequireLength(results.size(), std::ssize(current), "its body's results");
    for (size_t i = 0; i < current.size(); ++i)
      current[i] =
          ScatterRows(ScatterKind::kSet, current[i], number, Convert(results[i], current[i].dtype()));
    return current;
  });
}

// Updates that are not `inside` are dropped.
Values ScatterIntoRows(Values rows, Value numbers, Value inside, const Values& updates,
                       const ScalarFunction& combine, bool is_one_slice) {
  const std::optional<ScatterKind> kind = KindOf(combine, rows);
  // These leave a row as it was, and so can work in place.
  const bool has_rows = rows[0].rank() > 0 && rows[0].shape()[0] != 0;
  if (kind && has_rows && (*kind == ScatterKind::kAdd || (*kind == ScatterKind::kSet && is_one_slice))) {
    for (int axis = 1; axis < updates[0].rank(); ++axis) inside = ExpandDims(inside, axis);
    const Value nothing = kind == ScatterKind::kAdd ? ScalarLike(rows[0], -0.0) : Gather(rows[0], numbers);
    return {ScatterRows(*kind, rows[0], numbers, Select(inside, updates[0], nothing))};
  }
  // Otherwise they go to a spare row.
  const Size count = Array(rows[0]).size(0);
  for (Value& x : rows) {
    const Sizes none(x.rank(), 0);
    Padding spare{none, none, none};
    spare.high.at(0) = 1;
    x = Padded(Array(x), ZeroOf(x.builder(), x.dtype()), spare).Dense();
  }
  numbers = Select(inside, numbers, count.In(numbers.builder()));
  rows = kind ? Values{CombineAtOnce(*kind, rows[0], numbers, updates[0])}
              : CombineInTurn(combine, rows, numbers, updates);
  for (Value& x : rows) x = SlicedAlong(Array(x), 0, 0, count).Dense();
  return rows;
}

}  // namespace

Array Gathered(const Array& x, const Array& indices, const IndexAxes& axes, const Sizes& slice_sizes) {
  RequireLength(slice_sizes.size(), x.rank(), "the slice's sizes");
  const Addressing at(x, indices, axes, slice_sizes);
  if (at.addressed.empty()) return x.Broadcasted(at.inner, at.sizes);
  // With open sizes, JAX writes a plain slice so.
  if (at.HasOneSlice() && axes.operand_batch.empty() &&
      std::is_sorted(axes.window.begin(), axes.window.end())) {
    const Sizes index = SplitIntoSizes(indices.Dense());
    Sizes starts(x.rank(), 0);
    for (size_t i = 0; i < axes.indexed.size(); ++i) starts[axes.indexed[i]] = index.at(i);
    return Sliced(x, ClampedStarts(x, starts, slice_sizes), slice_sizes).Reshaped(at.sizes);
  }
  if (at.addressed.size() > 1)
    return {Gather(Addressing::AsRows(x, at.addressed, at.row_axes), at.RowNumbers()),
            Chain(at.outer, at.inner), at.sizes};
  Axes layout = at.inner;
  layout.insert(layout.begin() + at.addressed[0], at.outer.begin(), at.outer.end());
  return {Gather(x.Dense(), at.RowNumbers(), at.addressed[0]), layout, at.sizes};
}

Arrays Scattered(const Arrays& operands, const Array& indices, const Arrays& updates, const IndexAxes& axes,
                 const ScalarFunction& combine) {
  RequireLength(updates.size(), std::ssize(operands), "the updates");
  const Array& first = operands.at(0);
  const Axes windowed = Addressing::WindowedAxes(first, axes);
  RequireAxes(axes.window, updates[0].rank(), "the window's axes");
  Sizes slice_sizes(first.rank(), 1);
  for (size_t i = 0; i < windowed.size(); ++i) slice_sizes[windowed[i]] = updates[0].size(axes.window[i]);
  const Addressing at(first, indices, axes, slice_sizes);
  Values rows, new_rows;
  for (size_t i = 0; i < operands.size(); ++i) {
    RequireSameSizes(operands[i].sizes(), first.sizes());
    RequireSameSizes(updates[i].sizes(), at.sizes);
    rows.push_back(Addressing::AsRows(operands[i], at.addressed, at.row_axes));
    new_rows.push_back(Addressing::AsRows(updates[i], at.outer, at.inner));
  }
  const Axes layout = Chain(at.addressed, at.row_axes);
  Arrays results;
  for (const Value result : ScatterIntoRows(rows, Flatten(at.RowNumbers()), Flatten(at.AreInside()), new_rows,
                                            combine, at.HasOneSlice())) {
    results.emplace_back(at.addressed.size() == 1 ? result : WithSizes(result, first.SizesOf(layout)), layout,
                         first.sizes());
  }
  return results;
}

}  // namespace runnel::stablehlo
