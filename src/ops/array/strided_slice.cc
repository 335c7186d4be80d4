// Reading and writing with NumPy's basic indexing.
#include "ops/array/strided_slice.h"

#include <bit>

#include "core/limits.h"
#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"
#include "ops/state/resources.h"

namespace runnel {
namespace {

// What an index expression takes from one axis of its input.
struct AxisRange {
  int64_t begin = 0;  // These two may be unknown.
  int64_t size = Shape::kUnknown;
  int64_t step = 1;    // 0 when unknown.
  bool whole = false;  // All of the axis in order, whatever its size.
};

// What it takes from all of them.
struct Selection {
  absl::InlinedVector<AxisRange, 6> ranges;
  Shape shape;   // With the new axes, and without the dropped ones.
  Dims sources;  // The input's axis for each of `shape`, or -1 for a new one.

  void Keep(const AxisRange& range) {
    sources.push_back(static_cast<int64_t>(ranges.size()));
    shape.push_back(range.size);
    ranges.push_back(range);
  }
  void KeepWhole(int64_t size) { Keep({0, size, 1, true}); }

  // Where the elements of `shape` lie in the input. All must be known.
  Strided BoxIn(const Shape& x) const {
    const Dims strides = RowMajorStrides(x);
    Strided box;
    for (int i = 0; i < x.rank(); ++i) box.offset += ranges[i].begin * strides[i];
    for (const int64_t axis : sources) {
      box.strides.push_back(axis < 0 || ranges[axis].size <= 1 ? 0 : ranges[axis].step * strides[axis]);
    }
    return box;
  }

  // Whether Slice can say the same, with -1 for each unknown size.
  bool IsBox() const {
    return shape.has_rank() && std::all_of(ranges.begin(), ranges.end(), [](const AxisRange& range) {
             return range.whole ||
                    (Known(range.begin) && Known(range.size) && (range.step == 1 || range.size <= 1));
           });
  }
  std::vector<int64_t> Collect(int64_t AxisRange::*field) const {
    std::vector<int64_t> values;
    for (const AxisRange& range : ranges) values.push_back(range.*field);
    return values;
  }
};

// One end of a range.
struct Bound {
  std::optional<int64_t> value;
  bool omitted;
};

AxisRange ResolveRange(int64_t extent, Bound begin, Bound end, std::optional<int64_t> known_step) {
  const int64_t step = known_step.value_or(0);
  if (step == 1 && (begin.omitted || begin.value == 0) && end.omitted) return {0, extent, 1, true};
  if (extent == 0) return {0, 0, 1};
  if (step == 0 || !Known(extent) || !(begin.omitted || begin.value) || !(end.omitted || end.value)) {
    return {Shape::kUnknown, Shape::kUnknown, step};
  }
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + extent;
  const auto place = [&](Bound bound, int64_t fallback) {
    if (bound.omitted) return fallback;
    return std::clamp(*bound.value < 0 ? *bound.value + extent : *bound.value, lowest, highest);
  };
  const int64_t first = place(begin, step > 0 ? lowest : highest);
  const int64_t span = place(end, step > 0 ? highest : lowest) - first;
  if (span == 0 || (span < 0) != (step < 0)) return {0, 0, 1};
  return {first, span / step + (span % step != 0 ? 1 : 0), step};
}

absl::StatusOr<AxisRange> ResolveIndex(const Shape& x, int axis, std::optional<int64_t> index) {
  const int64_t extent = x[axis];
  if (!index || (*index < 0 && !Known(extent))) return AxisRange{Shape::kUnknown, 1};
  if (Known(extent) && (*index < -extent || *index >= extent)) {
    return Invalid("index ", *index, " is out of range for axis ", axis, " of shape ", x);
  }
  return AxisRange{*index < 0 ? *index + extent : *index, 1};
}

// The attributes that say what each entry of begin, end and strides means.
class Masks {
 public:
  Masks(NodeSpec& node, const SliceMasks& masks) : bits_(masks) {
    bits_.new_axis &= ~bits_.ellipsis;
    for (int i = 1; i <= 3; ++i) node.Expect(i, kIndices | DType::kInt16);
  }

  const SliceMasks& bits() const { return bits_; }

  absl::StatusOr<Selection> Select(const Shape& x, const Operand& begin, const Operand& end,
                                   const Operand& strides) const {
    ASSIGN_OR_RETURN(const int count, CountEntries(begin.shape, end.shape, strides.shape));
    Selection selection;
    if (count < 0 || !x.has_rank()) {
      selection.shape = Shape::UnknownRank();
      return selection;
    }
    const uint32_t used = (uint32_t{1} << count) - 1;
    const int spanned = x.rank() - std::popcount(used & ~bits_.ellipsis & ~bits_.new_axis);
    if (spanned < 0) return Invalid(x.rank() - spanned, " indices are too many for shape ", x);
    const MaybeInts begins = ElementsOf(begin, count);
    const MaybeInts ends = ElementsOf(end, count);
    const MaybeInts steps = ElementsOf(strides, count);
    const auto next_axis = [&] { return static_cast<int>(selection.ranges.size()); };
    for (int i = 0; i < count; ++i) {
      const auto marked = [i](uint32_t mask) { return (mask >> i & 1) != 0; };
      if (marked(bits_.ellipsis)) {
        for (int j = 0; j < spanned; ++j) selection.KeepWhole(x[next_axis()]);
      } else if (marked(bits_.new_axis)) {
        selection.shape.push_back(1);
        selection.sources.push_back(-1);
      } else if (steps[i] == 0 || (marked(bits_.shrink) && steps[i].value_or(1) < 0)) {
        return Invalid("entry ", i, " cannot have stride ", *steps[i]);
      } else if (marked(bits_.shrink)) {
        ASSIGN_OR_RETURN(const AxisRange range, ResolveIndex(x, next_axis(), begins[i]));
        selection.ranges.push_back(range);
      } else {
        selection.Keep(ResolveRange(x[next_axis()], {begins[i], marked(bits_.begin)},
                                    {ends[i], marked(bits_.end)}, steps[i]));
      }
    }
    while (next_axis() < x.rank()) selection.KeepWhole(x[next_axis()]);
    if (selection.shape.rank() > kMaxRank)
      return Invalid("the slice's rank is above the limit of ", kMaxRank);
    return selection;
  }

  // The selection of a node's first four inputs, if Slice can make it.
  std::optional<Selection> ConstantBox(const Values& inputs) const {
    if (!inputs[1].constant() || !inputs[2].constant() || !inputs[3].constant()) return std::nullopt;
    Selection selection =
        *Select(inputs[0].shape(), *inputs[1].constant(), *inputs[2].constant(), *inputs[3].constant());
    if (!selection.IsBox()) return std::nullopt;
    return selection;
  }

 private:
  absl::StatusOr<int> CountEntries(const Shape& begin, const Shape& end, const Shape& strides) const {
    constexpr int kMaskBits = 32;
    if (std::popcount(bits_.ellipsis) > 1) return Invalid("a slice may have only one ellipsis");
    int64_t count = Shape::kUnknown;
    for (const Shape* list : {&begin, &end, &strides}) {
      if (!list->has_rank()) continue;
      if (list->rank() != 1 || !Compatible(count, list->back()) || list->back() >= kMaskBits) {
        return Invalid("begin, end and strides must be vectors of one length below ", kMaskBits,
                       ", but their shapes are ", begin, ", ", end, " and ", strides);
      }
      count = MergeDims(count, list->back());
    }
    return static_cast<int>(count);
  }

  SliceMasks bits_;
};

struct StridedSliceOp {
  Masks masks;

  static StridedSliceOp Parse(NodeSpec& node) { return {Masks(node, node.As<op::StridedSlice>().masks)}; }
  absl::StatusOr<Shape> Infer(const Shape& x, const Operand& begin, const Operand& end,
                              const Operand& strides) const {
    ASSIGN_OR_RETURN(Selection selection, masks.Select(x, begin, end, strides));
    return std::move(selection.shape);
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& x, const Tensor& begin, const Tensor& end,
                   const Tensor& strides, Tensor& out) const {
    ASSIGN_OR_RETURN(const Selection taken, masks.Select(x.shape(), begin, end, strides));
    ASSIGN_OR_RETURN(out, ReadStrided(context, taken.shape.dims(), x, taken.BoxIn(x.shape()), taken.shape));
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    const std::optional<Selection> box = masks.ConstantBox(inputs);
    if (!box) return {};
    Builder& builder = inputs[0].builder();
    Value slice = Slice(inputs[0], IntsConst(builder, box->Collect(&AxisRange::begin)),
                        IntsConst(builder, box->Collect(&AxisRange::size)));
    if (box->shape.is_static()) return {Reshape(slice, SizesOf(box->shape))};
    Axes dropped;
    for (int axis = 0; axis < inputs[0].rank(); ++axis) {
      if (std::count(box->sources.begin(), box->sources.end(), axis) == 0) dropped.push_back(axis);
    }
    if (!dropped.empty()) slice = Squeeze(slice, dropped);
    for (int axis = 0; axis < box->shape.rank(); ++axis) {
      if (box->sources[axis] < 0) slice = ExpandDims(slice, axis);
    }
    return {slice};
  }
  void Grad(Backward& backward) const {
    backward.Add(0, StridedUpdate(ZerosLike(backward.input(0)), backward.inputs(), backward.cotangent(),
                                  masks.bits(), false));
  }
};

struct StridedUpdateOp {
  Masks masks;
  bool broadcast;

  static StridedUpdateOp Parse(NodeSpec& node) {
    node.ExpectSame(0, 4);
    const auto& [masks, broadcast] = node.As<op::StridedUpdate>();
    return {Masks(node, masks), broadcast};
  }
  // As in NumPy, a value may have more axes than the slice if they come first and have size 1.
  absl::StatusOr<Shape> FitValue(const Shape& value, const Shape& slice) const {
    if (!value.has_rank() || !slice.has_rank()) return value;
    const int extra = value.rank() - slice.rank();
    bool fits = broadcast || extra == 0;
    for (int i = 0; fits && i < value.rank(); ++i) {
      fits = (broadcast && value[i] == 1) || Compatible(value[i], i < extra ? 1 : slice[i - extra]);
    }
    if (!fits) return Invalid("a value of shape ", value, " does not fit a slice of shape ", slice);
    return SubShape(value, std::max(extra, 0));
  }
  absl::StatusOr<Shape> Infer(const Shape& x, const Operand& begin, const Operand& end,
                              const Operand& strides, const Shape& value) const {
    ASSIGN_OR_RETURN(const Selection selection, masks.Select(x, begin, end, strides));
    RETURN_IF_ERROR(FitValue(value, selection.shape).status());
    return x;
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, Tensor x, const Tensor& begin, const Tensor& end, const Tensor& strides,
                   const Tensor& value, Tensor& out) const {
    ASSIGN_OR_RETURN(out, MakeExclusive(context, std::move(x)));
    return Write(context, out, begin, end, strides, value);
  }
  // An error leaves x as it was.
  absl::Status Write(Context& context, Tensor& x, const Tensor& begin, const Tensor& end,
                     const Tensor& strides, const Tensor& value) const {
    ASSIGN_OR_RETURN(const Selection written, masks.Select(x.shape(), begin, end, strides));
    ASSIGN_OR_RETURN(const Shape value_shape, FitValue(value.shape(), written.shape));
    CopyStrided(context, written.shape.dims(), value, BroadcastBox(value_shape, written.shape.rank()), x,
                written.BoxIn(x.shape()));
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    const std::optional<Selection> box = masks.ConstantBox(inputs);
    if (!box || !box->shape.is_static() || inputs[4].shape() != box->shape) return {};
    return {UpdateSlice(inputs[0], Reshape(inputs[4], box->Collect(&AxisRange::size)),
                        IntsConst(inputs[0].builder(), box->Collect(&AxisRange::begin)))};
  }
  void Grad(Backward& backward) const {
    const Values& inputs = backward.inputs();
    const Value dy = backward.cotangent();
    if (backward.wants(0)) backward.Add(0, StridedUpdate(dy, inputs, ScalarLike(dy, 0), masks.bits(), true));
    if (!backward.wants(4)) return;
    Value slice = Apply(op::StridedSlice{masks.bits()}, {dy, inputs[1], inputs[2], inputs[3]});
    for (int rank = slice.rank(); rank < inputs[4].rank(); ++rank) slice = ExpandDims(slice, 0);
    backward.Add(4, broadcast ? SumLike(slice, inputs[4]) : slice);
  }
};

// The same on a variable, under its lock, so that updates of different slices cannot undo each other.
struct StridedAssignOp {
  StridedUpdateOp update;

  static StridedAssignOp Parse(NodeSpec& node) {
    node.Expect(0, DType::kResource);
    node.NoOutputs();
    return {{Masks(node, node.As<op::StridedAssign>().masks), true}};
  }
  absl::Status Run(Context& context, const Tensor& handle, const Tensor& begin, const Tensor& end,
                   const Tensor& strides, const Tensor& value) const {
    return UpdateInPlace(context, handle, value.dtype(), [&](Tensor& held) {
      return update.Write(context, held, begin, end, strides, value);
    });
  }
};

}  // namespace

Value StridedUpdate(Value x, const Values& indexed, Value value, const SliceMasks& masks, bool broadcast) {
  return Apply(op::StridedUpdate{masks, broadcast}, {x, indexed[1], indexed[2], indexed[3], value});
}

void RegisterStridedSliceOps(OpRegistry& ops) {
  ops.Core<StridedSliceOp>(OpId::kStridedSlice);
  ops.Core<StridedUpdateOp>(OpId::kStridedUpdate);
  ops.Core<StridedAssignOp>(OpId::kStridedAssign);
}

}  // namespace runnel
