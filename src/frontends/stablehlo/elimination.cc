#include "frontends/stablehlo/elimination.h"

#include "frontends/stablehlo/array_ops.h"
#include "ops/array/rules.h"
#include "ops/linalg/linalg_ops.h"

namespace runnel::stablehlo {
namespace {

// These keep the axis that they index.
Value RowOf(Value a, Value k) { return Gather(a, ExpandDims(k, 0), a.rank() - 2); }
Value ColumnAt(Value a, Value k) { return Gather(a, ExpandDims(k, 0), a.rank() - 1); }

Value OnlyWhere(Value condition, Value x) { return Select(condition, x, ScalarLike(x, 0)); }

// [batch..., 1, count], to collect a number from each step.
Value ZerosForSteps(Value a, DType dtype, const Size& count) {
  Sizes sizes = Array(a).sizes();
  sizes.end()[-2] = 1;
  sizes.back() = count;
  return Filled(ZeroOf(a.builder(), dtype), sizes).Dense();
}

Value Recorded(Value steps, Value k, Value number) {
  return Select(Equal(ColumnsIn(steps), k), number, steps);
}

Size ShorterSide(Value a) { return Min(Size(DimOf(a, -2)), Size(DimOf(a, -1))); }

// I - scale v v^H, where v is 1 at `head` and zero above it.
struct Reflection {
  Value vector, scale, new_head;
};

// The one whose adjoint leaves only a real number at the column's `head`.
Reflection ReflectionOf(Value column, Value head) {
  const Value is_below = Greater(RowsIn(column), head), first = RowOf(column, head),
              tail = OnlyWhere(is_below, column);
  // Dividing by the largest keeps the squares in range.
  const Value largest = Reduce(ReduceKind::kMax, Abs(tail), {-2}, true), unit = Maximum(largest, Abs(first));
  const Value sizes = Abs(tail) / unit, first_size = Abs(first) / unit;
  const Value length =
      unit * Sqrt(Reduce(ReduceKind::kSum, sizes * sizes, {-2}, true) + first_size * first_size);
  const Value zero = ScalarLike(length, 0), is_done = And(Equal(largest, zero), Equal(Imag(first), zero));
  const Value new_head =
      Select(is_done, first, Cast(Select(Less(Real(first), zero), length, -length), column.dtype()));
  const Value below = OnlyWhere(And(is_below, Not(is_done)), tail / (first - new_head));
  return {Select(Equal(RowsIn(column), head), ScalarLike(column, 1), below),
          OnlyWhere(Not(is_done), (new_head - first) / new_head), new_head};
}

}  // namespace

Value RowsIn(Value a) { return ExpandDims(Iota(DimOf(a, -2)), 1); }
Value ColumnsIn(Value a) { return Iota(DimOf(a, -1)); }

Values PivotedLu(Value a) {
  const Size steps = ShorterSide(a);
  const Value rows = RowsIn(a), columns = ColumnsIn(a);
  const Values factors =
      Repeat(steps, {a, ZerosForSteps(a, DType::kInt64, steps)}, [&](const Size& step, const Values& state) {
        const Value k = step.In(a.builder()), candidates = ColumnAt(state[0], k);
        // LAPACK measures a complex number by the sum of its parts' magnitudes.
        const Value sizes = Abs(Real(candidates)) + Abs(Imag(candidates));
        const Value largest =
            Apply(op::ArgReduce{ReduceKind::kMax, -2}, {Select(Less(rows, k), ScalarLike(sizes, -1), sizes)});
        const Value pivot = Maximum(ExpandDims(largest, -1), k);
        const Value order = Squeeze(Select(Equal(rows, k), pivot, Select(Equal(rows, pivot), k, rows)), {-1});
        const Value swapped = Gather(state[0], order, a.rank() - 2, a.rank() - 2);
        const Value column = ColumnAt(swapped, k), head = RowOf(column, k);
        const Value multiples = Select(Equal(head, ScalarLike(head, 0)), column, column / head);
        const Value rest = Select(Greater(columns, k), swapped - multiples * RowOf(swapped, k), swapped);
        return Values{Select(Greater(rows, k), Select(Equal(columns, k), multiples, rest), swapped),
                      Recorded(state[1], k, pivot)};
      });
  return {factors[0], Squeeze(factors[1], {-2})};
}

Values Householder(Value a, int64_t offset) {
  const Size steps = Max(ShorterSide(a) - offset, 0);
  const Value rows = RowsIn(a), columns = ColumnsIn(a);
  const Values factors =
      Repeat(steps, {a, ZerosForSteps(a, a.dtype(), steps)}, [&](const Size& step, const Values& state) {
        const Value k = step.In(a.builder()), head = k + static_cast<double>(offset),
                    column = ColumnAt(state[0], k);
        const auto [v, scale, new_head] = ReflectionOf(column, head);
        Value rest = state[0];
        if (offset > 0) rest = rest - scale * MatMul(rest, v) * linalg::Adjoint(v);
        rest = rest - Conj(scale) * v * linalg::AdjointTimes(v, rest);
        const Value packed = Select(Less(rows, head), column, Select(Equal(rows, head), new_head, v));
        return Values{Select(Greater(columns, k), rest, Select(Equal(columns, k), packed, state[0])),
                      Recorded(state[1], k, scale)};
      });
  return {factors[0], Squeeze(factors[1], {-2})};
}

Value ProductOfReflections(Value vectors, Value scales) {
  const Size steps(DimOf(scales, -1));
  const Value rows = RowsIn(vectors);
  const Value identity =
      BroadcastTo(Cast(Equal(rows, ColumnsIn(vectors)), vectors.dtype()), ShapeOf(vectors));
  return Repeat(steps, {identity}, [&](const Size& step, const Values& product) {
    const Value k = (steps - 1 - step).In(vectors.builder());
    const Value v = Select(Greater(rows, k), ColumnAt(vectors, k), Cast(Equal(rows, k), vectors.dtype()));
    return Values{product[0] - ColumnAt(ExpandDims(scales, -2), k) * v * linalg::AdjointTimes(v, product[0])};
  })[0];
}

}  // namespace runnel::stablehlo
