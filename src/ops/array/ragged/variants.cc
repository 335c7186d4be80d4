// Ragged tensors as variants, which can be batched like any dense tensor.
#include "graph/define.h"
#include "ops/array/combine.h"
#include "ops/array/packed_tensors.h"
#include "ops/array/parts.h"
#include "ops/array/ragged/splits.h"
#include "ops/array/rules.h"

namespace runnel {

absl::StatusOr<Handle> PackedRagged::ZerosLike(Context& context) const {
  ASSIGN_OR_RETURN(Tensor zeros, context.Zeros(values.dtype(), values.shape()));
  return std::make_shared<PackedRagged>(splits, std::move(zeros));
}

absl::StatusOr<Handle> PackedRagged::Plus(Context& context, const Object& other) const {
  const auto* addend = dynamic_cast<const PackedRagged*>(&other);
  if (addend == nullptr) return Object::Plus(context, other);
  if (addend->values.dtype() != values.dtype() || addend->values.shape() != values.shape()) {
    return Invalid("cannot add ragged tensors with values ", values.dtype(), values.shape(), " and ",
                   addend->values.dtype(), addend->values.shape());
  }
  ASSIGN_OR_RETURN(Tensor sum, MakeExclusive(context, values));
  RETURN_IF_ERROR(CombineRuns(ScatterKind::kAdd, addend->values, Dims{0}, sum.size(), sum));
  return std::make_shared<PackedRagged>(splits, std::move(sum));
}

namespace {

// One item of the first axis of a ragged tensor whose splits are checked.
absl::StatusOr<Handle> PackRow(Context& context, const std::vector<Tensor>& splits, const Tensor& values,
                               int64_t row) {
  if (splits.empty()) return std::make_shared<PackedRagged>(splits, RowOf(values, row));
  int64_t begin = splits[0].data<int64_t>()[row];
  int64_t end = splits[0].data<int64_t>()[row + 1];
  std::vector<Tensor> inner(splits.size() - 1);
  for (size_t level = 0; level < inner.size(); ++level) {
    const auto* bounds = splits[level + 1].data<int64_t>();
    ASSIGN_OR_RETURN(inner[level], context.Allocate(DType::kInt64, {end - begin + 1}));
    for (int64_t i = begin; i <= end; ++i)
      inner[level].mutable_data<int64_t>()[i - begin] = bounds[i] - bounds[begin];
    begin = bounds[begin];
    end = bounds[end];
  }
  return std::make_shared<PackedRagged>(std::move(inner), RowsOf(values, begin, end));
}

struct RaggedTensorToVariant {
  bool batched;

  static RaggedTensorToVariant Parse(NodeSpec& node) {
    if (node.input_count() > 1) node.Expect(0, kIndices);
    return {node.Bool("batched_input")};
  }
  absl::StatusOr<Shape> Infer(Operands splits, const Shape& values) const {
    if (!batched) return Shape();
    RETURN_IF_ERROR(RequireRankAtLeast(values, 1, "the values"));
    if (splits.empty()) return Shape{DimOrUnknown(values, 0)};
    const int64_t bounds = DimOrUnknown(splits[0].shape, 0);
    return Shape{bounds > 0 ? bounds - 1 : Shape::kUnknown};
  }
  absl::Status Run(Context& context, Inputs given_splits, const Tensor& values, Tensor& out) const {
    ASSIGN_OR_RETURN(std::vector<Tensor> splits, CheckedSplits(context, given_splits, values.shape()));
    if (!batched) {
      *out.mutable_data<Handle>() = std::make_shared<PackedRagged>(std::move(splits), values);
      return absl::OkStatus();
    }
    for (int64_t row = 0; row < out.size(); ++row) {
      ASSIGN_OR_RETURN(out.mutable_data<Handle>()[row], PackRow(context, splits, values, row));
    }
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const int last = static_cast<int>(backward.inputs().size()) - 1;
    const Value values = backward.input(last);
    // Where each packed item begins among the values.
    Value bounds =
        last > 0 ? backward.input(0) : Iota(batched ? DimOf(values, 0) + 1 : IntScalar(values.builder(), 0));
    for (int level = 1; level < last; ++level) bounds = Gather(backward.input(level), bounds);
    backward.Add(last, values.builder().Lower("RaggedTensorToVariantGradient",
                                              {backward.cotangent(), bounds, ShapeOf(values, DType::kInt32)},
                                              {{"Tvalues", values.dtype()}})[0]);
  }
};

// Joins the values of packed items, each at its bound. An item that holds nothing stands for zeros.
struct RaggedTensorToVariantGradient {
  DType dtype;

  static RaggedTensorToVariantGradient Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {node.Type("Tvalues")};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*packed*/, const Shape& /*bounds*/, const Operand& shape) {
    return ShapeFromSizes(shape, "dense_values_shape");
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& packed, const Tensor& bounds, const Tensor& sizes,
                   Tensor& out) const {
    ASSIGN_OR_RETURN(Shape shape, ShapeFromSizes(sizes, "dense_values_shape"));
    ASSIGN_OR_RETURN(out, context.Zeros(dtype, std::move(shape)));
    if (packed.rank() > 0 && (bounds.size() <= packed.size() || out.rank() == 0)) {
      return Invalid(bounds.size(), " row splits do not fit ", packed.size(), " items of shape ",
                     out.shape());
    }
    for (int64_t i = 0; i < packed.size(); ++i) {
      if (packed.data<Handle>()[i] == nullptr) continue;
      ASSIGN_OR_RETURN(const auto item, ObjectOf<PackedRagged>(packed.View({}, i)));
      const int64_t offset =
          packed.rank() == 0 ? 0 : MultiplyDims(IntAt(bounds, i), SizeOfAxes(out.shape(), 1, out.rank()));
      if (item->values.dtype() != dtype || offset < 0 || item->values.size() > out.size() - offset) {
        return Invalid("item ", i, ", ", item->values.dtype(), item->values.shape(), ", does not fit ", dtype,
                       out.shape());
      }
      CopyElements(item->values, 0, out, offset, item->values.size());
    }
    return absl::OkStatus();
  }
};

using Items = std::vector<std::shared_ptr<PackedRagged>>;

// The splits of `rows` rows of the lengths that `length` gives.
absl::StatusOr<Tensor> SplitsFromLengths(Context& context, int64_t rows,
                                         FunctionRef<int64_t(int64_t)> length) {
  ASSIGN_OR_RETURN(Tensor splits, context.Zeros(DType::kInt64, {rows + 1}));
  auto* bounds = splits.mutable_data<int64_t>();
  for (int64_t row = 0; row < rows; ++row) bounds[row + 1] = AddDims(bounds[row], length(row));
  return splits;
}

absl::StatusOr<Tensor> JoinSplits(Context& context, const Items& items, size_t level) {
  int64_t rows = 0;
  for (const auto& item : items) rows += item->splits[level].size() - 1;
  ASSIGN_OR_RETURN(Tensor splits, context.Zeros(DType::kInt64, {rows + 1}));
  auto* last = splits.mutable_data<int64_t>();
  for (const auto& item : items) {
    const int64_t offset = *last;
    for (const int64_t bound : item->splits[level].values<int64_t>().subspan(1))
      *++last = AddDims(offset, bound);
  }
  return splits;
}

absl::StatusOr<Tensor> JoinValues(Context& context, const Items& items, DType dtype) {
  // An item without rows may not have known their shape.
  const auto filled =
      std::find_if(items.begin(), items.end(), [](const auto& item) { return item->values.dim(0) > 0; });
  Shape shape = items.empty() ? Shape{0} : (filled == items.end() ? items[0] : *filled)->values.shape();
  shape[0] = 0;
  for (const auto& item : items) {
    const Shape& own = item->values.shape();
    if (own[0] > 0 && SubShape(own, 1) != SubShape(shape, 1)) {
      return Invalid("cannot join ragged tensors with values of shapes ", (*filled)->values.shape(), " and ",
                     own);
    }
    shape[0] = AddDims(shape[0], own[0]);
  }
  ASSIGN_OR_RETURN(Tensor values, context.Allocate(dtype, std::move(shape)));
  int64_t done = 0;
  for (const auto& item : items) {
    CopyElements(item->values, 0, values, done, item->values.size());
    done += item->values.size();
  }
  return values;
}

// Each axis of the input becomes a ragged one, outside those of the packed items.
struct RaggedTensorFromVariant {
  int64_t item_levels;  // -1 to infer it.
  int64_t levels;
  DType dtype;
  DType splits_dtype;

  static RaggedTensorFromVariant Parse(NodeSpec& node) {
    return {node.Int("input_ragged_rank"), node.Int("output_ragged_rank"), node.Type("Tvalues"),
            node.Type("Tsplits")};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*packed*/) const {
    std::vector<Shape> shapes(levels, Shape::OfRank(1));
    shapes.push_back(Shape::UnknownRank());
    return shapes;
  }
  absl::StatusOr<Items> Unpack(Context& context, const Tensor& packed) const {
    const int64_t inner = levels == 0 ? 0 : levels - packed.rank();
    if (inner < 0 || (item_levels != -1 && item_levels != inner)) {
      return Invalid("items of ragged rank ", item_levels, " in shape ", packed.shape(),
                     " do not make a tensor of ragged rank ", levels);
    }
    Items items(packed.size());
    for (int64_t i = 0; i < packed.size(); ++i) {
      ASSIGN_OR_RETURN(items[i], ObjectOf<PackedRagged>(packed.View({}, i)));
      const PackedRagged& item = *items[i];
      if (item.values.dtype() != dtype || item.splits.size() != inner) {
        return Invalid("expected ", dtype, " items of ragged rank ", inner, ", but item ", i, " has ",
                       item.values.dtype(), " and ragged rank ", item.splits.size());
      }
      if (levels > 0) RETURN_IF_ERROR(RequireRankAtLeast(item.values.shape(), 1, "an item's values"));
      RETURN_IF_ERROR(CheckedSplits(context, item.splits, item.values.shape()).status());
    }
    return items;
  }
  static absl::StatusOr<Tensor> JoinLevel(Context& context, const Shape& packed, const Items& items,
                                          int level) {
    if (level >= packed.rank()) return JoinSplits(context, items, level - packed.rank());
    return SplitsFromLengths(context, SizeOfAxes(packed, 0, level + 1), [&](int64_t row) {
      if (level + 1 < packed.rank()) return packed[level + 1];
      return items[row]->splits.empty() ? items[row]->values.dim(0) : items[row]->splits[0].size() - 1;
    });
  }
  absl::StatusOr<Tensor> StackDense(Context& context, const Shape& packed, const Items& items) const {
    if (items.empty()) return context.Allocate(dtype, packed);
    std::vector<Tensor> values;
    for (const auto& item : items) values.push_back(item->values);
    ASSIGN_OR_RETURN(const Tensor stacked, StackTensors(context, values));
    return stacked.View(Concatenate(packed, values[0].shape()));
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& packed, Outputs splits, Tensor& values) const {
    ASSIGN_OR_RETURN(const Items items, Unpack(context, packed));
    for (int level = 0; level < levels; ++level) {
      ASSIGN_OR_RETURN(Tensor wide, JoinLevel(context, packed.shape(), items, level));
      ASSIGN_OR_RETURN(splits[level], NarrowSplits(context, std::move(wide), splits_dtype));
    }
    if (packed.rank() == 0) {
      values = items[0]->values;
    } else {
      ASSIGN_OR_RETURN(values, levels == 0 ? StackDense(context, packed.shape(), items)
                                           : JoinValues(context, items, dtype));
    }
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const Value packed = backward.input(0);
    // The splits of all but the last packed axis are uniform, and a Reshape restores them.
    const int uniform = levels == 0 ? 0 : std::max(packed.rank() - 1, 0);
    Values inputs(backward.outputs().begin() + uniform, backward.outputs().end());
    inputs.back() = backward.cotangent(static_cast<int>(levels));
    const Attrs attrs = {
        {"batched_input", packed.rank() > 0}, {"RAGGED_RANK", levels - uniform}, {"Tsplits", splits_dtype}};
    backward.Add(0,
                 Reshape(packed.builder().Lower("RaggedTensorToVariant", inputs, attrs)[0], ShapeOf(packed)));
  }
};

}  // namespace

absl::StatusOr<std::vector<Tensor>> UnpackRagged(Context& context, const Tensor& packed) {
  if (packed.size() == 0) return Invalid("there are no ragged tensors in shape ", packed.shape());
  ASSIGN_OR_RETURN(const auto first, ObjectOf<PackedRagged>(packed.View({}, 0)));
  const int64_t levels = std::ssize(first->splits) + (first->values.rank() > 0 ? packed.rank() : 0);
  std::vector<Tensor> parts(1 + levels);
  const RaggedTensorFromVariant op{-1, levels, first->values.dtype(), DType::kInt64};
  RETURN_IF_ERROR(op.Run(context, packed, std::span(parts).subspan(1), parts[0]));
  return parts;
}

void RegisterRaggedVariantOps(OpRegistry& ops) {
  ops.Host<RaggedTensorToVariant>("RaggedTensorToVariant");
  ops.Host<RaggedTensorToVariantGradient>("RaggedTensorToVariantGradient");
  ops.Host<RaggedTensorFromVariant>("RaggedTensorFromVariant");
}

}  // namespace runnel
