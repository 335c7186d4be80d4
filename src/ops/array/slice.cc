// Ops that cut tensors into boxes, and put them together.
#include "core/limits.h"
#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

// Checks as much as is known of `size` elements from `begin` on.
absl::Status CheckWithin(const Shape& x, int axis, std::optional<int64_t> begin, int64_t size) {
  const int64_t start = begin.value_or(0);
  if (start < 0) return Invalid("a slice cannot begin at ", start, " on axis ", axis);
  if (Known(x[axis]) && std::max<int64_t>(size, 0) > x[axis] - start) {
    return Invalid("a slice of size ", size, " from ", start, " passes the end of axis ", axis, " of shape ",
                   x);
  }
  return absl::OkStatus();
}

struct SliceOp {
  static SliceOp Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    node.Expect(2, kIndices);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& input, const Operand& begin, const Operand& size) {
    ASSIGN_OR_RETURN(Shape x, WithRankOfList(input, begin.shape, "begin"));
    ASSIGN_OR_RETURN(x, WithRankOfList(x, size.shape, "size"));
    if (!x.has_rank()) return x;
    const MaybeInts begins = ElementsOf(begin, x.rank());
    const MaybeInts sizes = ElementsOf(size, x.rank());
    Shape shape = x;
    for (int i = 0; i < x.rank(); ++i) {
      shape[i] = sizes[i].value_or(Shape::kUnknown);
      if (shape[i] < -1) return Invalid("a slice cannot have size ", shape[i], " on axis ", i);
      RETURN_IF_ERROR(CheckWithin(x, i, begins[i], shape[i]));
      if (sizes[i] == -1 && begins[i] && Known(x[i])) shape[i] = x[i] - *begins[i];
    }
    return shape;
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& context, const Tensor& x, const Tensor& begin, const Tensor& size,
                          Tensor& out) {
    ASSIGN_OR_RETURN(const Shape shape, Infer(x.shape(), begin, size));
    ASSIGN_OR_RETURN(out, ReadStrided(context, shape.dims(), x, BoxAt(x.shape(), IntsOf(begin)), shape));
    return absl::OkStatus();
  }
  static Values Simplify(const Values& inputs) {
    const Value x = inputs[0];
    const Tensor* size = inputs[2].constant();
    if (x.rank() < 0 || size == nullptr || !IsAll(inputs[1], 0)) return {};
    for (int i = 0; i < x.rank(); ++i) {
      if (IntAt(*size, i) != -1 && IntAt(*size, i) != x.shape()[i]) return {};
    }
    return {x};
  }
  static void Grad(Backward& backward) {
    backward.Add(0, UpdateSlice(ZerosLike(backward.input(0)), backward.cotangent(), backward.input(1)));
  }
};

struct UpdateSliceOp {
  static UpdateSliceOp Parse(NodeSpec& node) {
    node.ExpectSame(0, 1);
    node.Expect(2, kIndices);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& input, const Shape& update, const Operand& begin) {
    ASSIGN_OR_RETURN(Shape x, WithRankOfList(input, begin.shape, "begin"));
    if (!x.has_rank()) return Shape::OfRank(update.rank());
    ASSIGN_OR_RETURN(const Shape sizes, WithRank(update, x.rank(), "the update"));
    const MaybeInts begins = ElementsOf(begin, x.rank());
    for (int i = 0; i < x.rank(); ++i) RETURN_IF_ERROR(CheckWithin(x, i, begins[i], sizes[i]));
    return x;
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& context, Tensor x, const Tensor& update, const Tensor& begin,
                          Tensor& out) {
    RETURN_IF_ERROR(Infer(x.shape(), update.shape(), begin).status());
    ASSIGN_OR_RETURN(out, MakeExclusive(context, std::move(x)));
    CopyStrided(context, update.shape().dims(), update, BoxAt(update.shape()), out,
                BoxAt(out.shape(), IntsOf(begin)));
    return absl::OkStatus();
  }
  static Values Simplify(const Values& inputs) {
    const Shape& shape = inputs[0].shape();
    return shape.is_static() && shape == inputs[1].shape() && IsAll(inputs[2], 0) ? Values{inputs[1]}
                                                                                  : Values();
  }
  static void Grad(Backward& backward) {
    const Value update = backward.input(1);
    const Value begin = Int64(backward.input(2));
    if (backward.wants(0)) backward.Add(0, UpdateSlice(backward.cotangent(), ZerosLike(update), begin));
    if (backward.wants(1)) backward.Add(1, Slice(backward.cotangent(), begin, ShapeOf(update)));
  }
};

struct ConcatOp {
  int64_t axis;

  static ConcatOp Parse(NodeSpec& node) {
    Require(node.input_count() > 0, "there is nothing to concatenate");
    for (int i = 1; i < node.input_count(); ++i) node.ExpectSame(0, i);
    return {node.As<op::Concat>().axis};
  }
  absl::StatusOr<Shape> Infer(Operands parts) const {
    const auto ranked =
        std::find_if(parts.begin(), parts.end(), [](const Operand& part) { return part.shape.has_rank(); });
    if (ranked == parts.end()) return Shape::UnknownRank();
    Shape shape = ranked->shape;
    ASSIGN_OR_RETURN(const int along, ResolveAxis(axis, shape.rank()));
    shape[along] = 0;
    for (const Operand& part : parts) {
      bool fits = !part.shape.has_rank() || part.shape.rank() == shape.rank();
      for (int i = 0; fits && i < shape.rank(); ++i) {
        const int64_t size = part.shape.has_rank() ? part.shape[i] : Shape::kUnknown;
        fits = i == along || Compatible(shape[i], size);
        shape[i] = i == along ? AddDims(shape[i], size) : MergeDims(shape[i], size);
      }
      if (!fits) {
        return Invalid("cannot join shapes ", ranked->shape, " and ", part.shape, " (input ",
                       &part - parts.data(), ") along axis ", axis);
      }
    }
    return shape;
  }
  absl::Status Run(Context& context, Inputs parts, Tensor& out) const {
    if (out.size() == 0) return absl::OkStatus();
    const int64_t rows = SizeOfAxes(out.shape(), 0, *ResolveAxis(axis, out.rank()));
    constexpr int64_t kFewElements = 4096;
    Strided target{0, {out.size() / rows, 1}};
    for (const Tensor& part : parts) {
      const int64_t run = part.size() / rows;
      if (rows == 1 && run <= kFewElements) {
        CopyElements(part, 0, out, target.offset, run);
      } else {
        CopyStrided(context, Dims{rows, run}, part, {0, {run, 1}}, out, target);
      }
      target.offset += run;
    }
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    if (inputs.size() == 1) return inputs[0].rank() > 0 ? inputs : Values();
    Values kept;
    for (const Value part : inputs) {
      if (!part.shape().is_static()) return {};
      if (DimOrUnknown(part.shape(), axis) != 0) kept.push_back(part);
    }
    if (kept.empty()) return {inputs[0]};
    return kept.size() < inputs.size() ? Values{Concat(kept, axis)} : Values();
  }
  void Grad(Backward& backward) const {
    Values sizes;
    for (const Value part : backward.inputs()) sizes.push_back(DimOf(part, axis));
    const auto count = static_cast<int>(sizes.size());
    const Values parts = Split(backward.cotangent(), axis, count, Stack(sizes));
    for (int i = 0; i < count; ++i) backward.Add(i, parts[i]);
  }
};

struct SplitOp {
  int64_t axis;
  int count;

  static SplitOp Parse(NodeSpec& node) {
    const auto& [axis, count] = node.As<op::Split>();
    Require(count > 0 && count <= kMaxOutputs, "cannot split into ", count, " parts");
    Require(node.input_count() <= 2, "expected one or two inputs, but got ", node.input_count());
    if (node.input_count() == 2) node.Expect(1, kIntegers);
    for (int64_t i = 0; i < count; ++i) node.Output(node.dtype(0));
    return {axis, static_cast<int>(count)};
  }
  // The size of each part along the axis. `given` is null for equal parts.
  absl::StatusOr<Dims> PartSizes(int64_t whole, const Operand* given) const {
    if (given == nullptr) {
      if (Known(whole) && whole % count != 0) {
        return Invalid("size ", whole, " of axis ", axis, " does not divide into ", count, " equal parts");
      }
      return Dims(count, Known(whole) ? whole / count : Shape::kUnknown);
    }
    if (!Compatible(given->shape, Shape{count})) {
      return Invalid("expected a vector of ", count, " sizes, but its shape is ", given->shape);
    }
    Dims sizes;
    int64_t total = 0;
    int free_count = 0;
    for (const std::optional<int64_t>& size : ElementsOf(*given, count)) {
      sizes.push_back(size.value_or(Shape::kUnknown));
      if (sizes.back() < -1) return Invalid("a part cannot have size ", sizes.back());
      if (size == -1 && ++free_count > 1) return Invalid("only one size may be -1");
      if (Known(sizes.back())) total = AddDims(total, sizes.back());
    }
    if (!Known(whole)) return sizes;
    const auto open_count = std::count(sizes.begin(), sizes.end(), Shape::kUnknown);
    if (total > whole || (open_count == 0 && total != whole)) {
      return Invalid("sizes ", sizes, " do not add up to ", whole, ", the size of axis ", axis);
    }
    if (open_count == 1) std::replace(sizes.begin(), sizes.end(), Shape::kUnknown, whole - total);
    return sizes;
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& x, Operands given) const {
    if (!x.has_rank()) return std::vector<Shape>(count, x);
    ASSIGN_OR_RETURN(const int along, ResolveAxis(axis, x.rank()));
    ASSIGN_OR_RETURN(const Dims sizes, PartSizes(x[along], given.empty() ? nullptr : given.data()));
    std::vector<Shape> shapes;
    for (const int64_t size : sizes) shapes.push_back(WithSize(x, along, size));
    return shapes;
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& x, Inputs given, Outputs parts) const {
    ASSIGN_OR_RETURN(const int along, ResolveAxis(axis, x.rank()));
    const Operand given_sizes(given.empty() ? x : given[0]);
    ASSIGN_OR_RETURN(const Dims sizes, PartSizes(x.dim(along), given.empty() ? nullptr : &given_sizes));
    const int64_t rows = SizeOfAxes(x.shape(), 0, along);
    const int64_t inner = SizeOfAxes(x.shape(), along + 1, x.rank());
    Strided source{0, {x.dim(along) * inner, 1}};
    for (int i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(parts[i], ReadStrided(context, Dims{rows, sizes[i] * inner}, x, source,
                                             WithSize(x.shape(), along, sizes[i])));
      source.offset += sizes[i] * inner;
    }
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    const Value x = inputs[0];
    const bool checked = inputs.size() == 1 ? x.rank() > 0 : x.shape().is_static() && inputs[1].constant();
    return count == 1 && checked ? Values{x} : Values();
  }
  void Grad(Backward& backward) const {
    Values parts;
    for (int i = 0; i < count; ++i) parts.push_back(backward.cotangent(i));
    backward.Add(0, Concat(parts, axis));
  }
};

}  // namespace

void RegisterSliceOps(OpRegistry& ops) {
  ops.Core<SliceOp>(OpId::kSlice);
  ops.Core<UpdateSliceOp>(OpId::kUpdateSlice);
  ops.Core<ConcatOp>(OpId::kConcat);
  ops.Core<SplitOp>(OpId::kSplit);
}

}  // namespace runnel
