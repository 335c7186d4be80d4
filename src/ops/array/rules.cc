#include "ops/array/rules.h"

#include "core/elements.h"
#include "core/limits.h"

namespace runnel {

MaybeInts ElementsOf(const Operand& list, int count) {
  MaybeInts elements(count);
  if (list.value != nullptr && list.value->size() == count) {
    for (int i = 0; i < count; ++i) elements[i] = IntAt(*list.value, i);
  } else if (auto known = list.Ints(); known && known->size() == elements.size()) {
    elements = *std::move(known);
  }
  return elements;
}

absl::StatusOr<int> AxisCount(const Shape& list, std::string_view what) {
  if (!list.has_rank()) return -1;
  if (list.rank() != 1) return Invalid(what, " must be a vector, but its shape is ", list);
  if (list[0] > kMaxRank) return Invalid(what, " names ", list[0], " axes, above the limit of ", kMaxRank);
  return static_cast<int>(list[0]);
}

absl::StatusOr<Shape> WithRankOfList(const Shape& x, const Shape& list, std::string_view what) {
  ASSIGN_OR_RETURN(const int count, AxisCount(list, what));
  if (!x.has_rank()) return Shape::OfRank(count);
  if (!Compatible(count, x.rank())) {
    return Invalid(what, " has ", count, " entries, but the input's shape is ", x);
  }
  return x;
}

absl::StatusOr<Shape> ShapeFromSizes(const Operand& sizes, std::string_view what) {
  ASSIGN_OR_RETURN(const int rank, AxisCount(sizes.shape, what));
  if (rank < 0) return Shape::UnknownRank();
  Shape shape;
  for (const std::optional<int64_t>& size : ElementsOf(sizes, rank)) {
    if (size.value_or(0) < 0) return Invalid(what, " holds the negative size ", *size);
    shape.push_back(size.value_or(Shape::kUnknown));
  }
  return shape;
}

absl::StatusOr<Shape> PaddedShape(const Shape& x, const Operand& paddings) {
  if (!Compatible(paddings.shape, Shape{x.rank(), 2})) {
    return Invalid("paddings of shape ", paddings.shape, " do not fit an input of shape ", x);
  }
  ASSIGN_OR_RETURN(Shape shape, WithRankOfList(x, {DimOrUnknown(paddings.shape, 0)}, "paddings"));
  if (!shape.has_rank()) return shape;
  const MaybeInts amounts = ElementsOf(paddings, 2 * shape.rank());
  for (int i = 0; i < 2 * shape.rank(); ++i) {
    if (amounts[i].value_or(0) < 0) return Invalid("axis ", i / 2, " has the negative padding ", *amounts[i]);
    shape[i / 2] = AddDims(shape[i / 2], amounts[i].value_or(Shape::kUnknown));
  }
  return shape;
}

absl::StatusOr<absl::InlinedVector<bool, 8>> AxisFlags(const Axes& axes, int rank) {
  absl::InlinedVector<bool, 8> flags(rank, false);
  for (const int64_t named : axes) {
    ASSIGN_OR_RETURN(const int axis, ResolveAxis(named, rank));
    if (flags[axis]) return Invalid("axis ", axis, " appears twice in ", axes);
    flags[axis] = true;
  }
  return flags;
}

Shape WithNewAxis(const Shape& shape, int axis, int64_t size) {
  Shape result = SubShape(shape, 0, axis);
  result.push_back(size);
  for (int i = axis; i < shape.rank(); ++i) result.push_back(shape[i]);
  return result;
}

Shape WithSize(Shape shape, int axis, int64_t size) {
  if (shape.has_rank()) shape[axis] = size;
  return shape;
}

bool IsAll(Value value, int64_t expected) {
  const Tensor* known = value.constant();
  if (known == nullptr) return false;
  for (int64_t i = 0; i < known->size(); ++i) {
    if (IntAt(*known, i) != expected) return false;
  }
  return true;
}

Value ZeroOf(Builder& builder, DType dtype) { return builder.Const(OrThrow(Tensor::Zeros(dtype, {}))); }

Value Zeros(Value shape, DType dtype) { return BroadcastTo(ZeroOf(shape.builder(), dtype), shape); }

Value AsScalar(Value x) { return x.rank() == 0 ? x : Reshape(x, std::vector<int64_t>()); }

Value Flatten(Value x) { return x.rank() == 1 ? x : Reshape(x, std::vector<int64_t>{-1}); }

Value ShapeOfAxes(Value x, int begin, int end) {
  return Slice(ShapeOf(x), IntsConst(x.builder(), {begin}), IntsConst(x.builder(), {end - begin}));
}

Value SizeOfAxes(Value x, int begin, int end) {
  return Reduce(ReduceKind::kProd, ShapeOfAxes(x, begin, end), {0});
}

Value SliceAxis(Value x, int axis, Value begin, Value size) {
  Values begins(x.rank(), IntScalar(x.builder(), 0));
  Values sizes(x.rank(), IntScalar(x.builder(), -1));
  begins[axis] = begin;
  sizes[axis] = size;
  return Slice(x, Stack(begins), Stack(sizes));
}

Value SubVector(Value vector, int64_t begin, std::optional<int64_t> end) {
  Builder& builder = vector.builder();
  return Apply(
      op::StridedSlice{{.end = end ? 0U : 1U}},
      {vector, IntsConst(builder, {begin}), IntsConst(builder, {end.value_or(0)}), IntsConst(builder, {1})});
}

Value Where(Value mask) { return ApplyHost("Where", {mask}); }

Value ScatterRows(ScatterKind kind, Value x, Value rows, Value updates) {
  return ScatterNd(kind, x, ExpandDims(rows, -1), updates);
}

Value AxisMask(Value shape, Value axes) {
  const Value rank = DimOf(OfRank(shape, 1), 0);
  const Value named = Flatten(Int64(axes));
  Check(And(GreaterEqual(named, -rank), Less(named, rank)), "an axis is out of range");
  return Reduce(ReduceKind::kMax, Equal(ExpandDims(FloorMod(named, rank), 1), Iota(rank)), {0});
}

void CheckSame(Value shape, Value other) {
  CheckSameBut(shape.builder().Const(Tensor::Scalar(false)), shape, other);
}

void CheckSameBut(Value mask, Value shape, Value other) {
  // Stacking them checks their lengths, which Equal would broadcast.
  const Values both = Split(Stack({Int64(shape), Int64(other)}), 0, 2);
  Check(Or(mask, Equal(both[0], both[1])), "the operands' shapes differ");
}

Distinct::Distinct(Value x) {
  const Values outputs = x.builder().AddHost("Distinct", {x});
  firsts = outputs[0];
  ids = outputs[1];
  counts = outputs[2];
}

Value ColumnOf(Value matrix, int64_t column) {
  return Gather(matrix, IntScalar(matrix.builder(), column), 1);
}

}  // namespace runnel
