// The tensor list ops that go between a list's items and the rows of one tensor.
#include <numeric>

#include "core/object.h"
#include "graph/define.h"
#include "ops/lists/arithmetic.h"
#include "ops/lists/lists.h"
#include "ops/lists/tensor_list.h"

namespace runnel {
namespace {

struct FromTensor {
  static constexpr bool kMakesOwnOutputs = true;

  static FromTensor Parse(NodeSpec& node) {
    node.Output(DType::kVariant);
    return {};
  }
  static absl::StatusOr<TensorType> Infer(const Operand& rows, const Operand& element_shape) {
    RETURN_IF_ERROR(RequireRankAtLeast(rows.shape, 1, "the tensor"));
    ASSIGN_OR_RETURN(Shape declared, ElementShapeOf(element_shape));
    return ListType{rows.dtype, DimOrUnknown(rows.shape, 0), std::move(declared), SubShape(rows.shape, 1)}
        .ToType();
  }
  static absl::Status Run(Context& context, const Tensor& rows, const Tensor& element_shape, Tensor& out) {
    RETURN_IF_ERROR(RequireRankAtLeast(rows.shape(), 1, "the tensor"));
    ASSIGN_OR_RETURN(Shape declared, ElementShapeOf(element_shape));
    auto list = std::make_shared<TensorList>(rows.dtype(), std::move(declared));
    RETURN_IF_ERROR(list->CheckItem(SubShape(rows.shape(), 1)));
    RETURN_IF_ERROR(list->Resize(context, rows.dim(0)));
    for (int64_t i = 0; i < list->size(); ++i) list->items[i] = RowOf(rows, i);
    out = VariantTensor(std::move(list));
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) {
    const Value rows = backward.input(0);
    backward.Add(0, Apply(op::ListStack{rows.dtype(), DimOrUnknown(rows.shape(), 0)},
                          {backward.cotangent(), ElementShapeValue(rows, 1)}));
  }
};

struct StackItems {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype;
  int64_t count;

  static StackItems Parse(NodeSpec& node) {
    const auto& [dtype, length] = node.As<op::ListStack>();
    node.Output(dtype);
    return {dtype, std::max<int64_t>(length, -1)};
  }
  absl::StatusOr<Shape> Infer(const Operand& list, const Operand& expected) const {
    ASSIGN_OR_RETURN(const Shape item, ShapeOfRead(list, expected));
    return Concatenate({MergeDims(count, ListType::Of(list.contents, dtype).length)}, item);
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& element_shape, Tensor& out) const {
    ASSIGN_OR_RETURN(const TensorList* list, TensorList::In(input, dtype));
    if (!Compatible(count, list->size()))
      return Invalid("the list has ", list->size(), " items, not ", count);
    ASSIGN_OR_RETURN(const Shape expected, ElementShapeOf(element_shape));
    std::vector<int64_t> all(list->size());
    std::iota(all.begin(), all.end(), 0);
    ASSIGN_OR_RETURN(out, list->Gather(context, all, expected));
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    return WithKnownItemShape(op::ListStack{dtype, count}, inputs, 1);
  }
  static void Grad(Backward& backward) {
    backward.Add(
        0, Apply(OpId::kListFromTensor, {backward.cotangent(), ElementShapeValue(backward.cotangent(), 1)}));
  }
};

struct GatherItems {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype;

  static GatherItems Parse(NodeSpec& node) { return {node.Type("element_dtype")}; }
  static absl::StatusOr<Shape> Infer(const Operand& list, const Shape& indices, const Operand& expected) {
    ASSIGN_OR_RETURN(const Shape item, ShapeOfRead(list, expected));
    return Concatenate({indices.num_elements()}, item);
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& indices, const Tensor& element_shape,
                   Tensor& out) const {
    ASSIGN_OR_RETURN(const TensorList* list, TensorList::In(input, dtype));
    ASSIGN_OR_RETURN(const Shape expected, ElementShapeOf(element_shape));
    ASSIGN_OR_RETURN(out, list->Gather(context, IntsOf(indices), expected));
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    const Values told = WithKnownItemShape(inputs, 2);
    return told.empty() ? told : Values{ApplyHost("TensorListGather", told, {{"element_dtype", dtype}})};
  }
  void Grad(Backward& backward) const {
    const Value rows = backward.cotangent();
    const Value length = Apply(OpId::kListLength, {backward.input(0)});
    const Value unset = Apply(op::ListReserve{dtype}, {ElementShapeValue(rows, 1), length});
    backward.Add(0, ApplyHost("ListScatter", {unset, rows, backward.input(1)}, {{"adds", true}}));
  }
};

// Sets rows[i] as item indices[i], or adds it to that item. The list grows to hold them.
struct ListScatter {
  static constexpr bool kMakesOwnOutputs = true;
  bool adds;

  static ListScatter Parse(NodeSpec& node) {
    node.Expect(2, kIndices);
    return {node.Bool("adds")};
  }
  static absl::StatusOr<TensorType> Infer(const Operand& input, const Operand& rows,
                                          const Shape& /*indices*/) {
    RETURN_IF_ERROR(RequireRankAtLeast(rows.shape, 1, "the tensor"));
    ListType list = ListType::Of(input.contents, rows.dtype);
    list.NoteItem(SubShape(rows.shape, 1));
    list.length = Shape::kUnknown;
    return list.ToType();
  }
  absl::Status Run(Context& context, Tensor input, const Tensor& rows, const Tensor& indices,
                   Tensor& out) const {
    if (rows.rank() == 0 || indices.shape() != Shape{rows.dim(0)}) {
      return Invalid("indices of shape ", indices.shape(), " do not match the rows of ", rows.shape());
    }
    out = std::move(input);
    ASSIGN_OR_RETURN(TensorList * list, TensorList::MutableIn(out, rows.dtype()));
    RETURN_IF_ERROR(list->CheckItem(SubShape(rows.shape(), 1)));
    for (int64_t i = 0; i < indices.size(); ++i) {
      const int64_t index = IntAt(indices, i);
      if (index >= list->size()) RETURN_IF_ERROR(list->Resize(context, AddDims(index, 1)));
      RETURN_IF_ERROR(list->CheckIndex(index));
      ASSIGN_OR_RETURN(list->items[index],
                       AddTensors(context, adds ? list->items[index] : Tensor(), RowOf(rows, i)));
    }
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const Value rows = backward.input(1);
    const Value indices = backward.input(2);
    Value rest = backward.cotangent();
    backward.Add(1, ApplyHost("TensorListGather", {rest, indices, ElementShapeValue(rows, 1)},
                              {{"element_dtype", rows.dtype()}}));
    if (!adds) rest = ApplyHost("ListScatter", {rest, ZerosLike(rows), indices}, {{"adds", false}});
    backward.Add(0, ApplyHost("TensorListResize", {rest, Apply(OpId::kListLength, {backward.input(0)})}));
  }
};

struct ConcatItems {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype;

  static ConcatItems Parse(NodeSpec& node) { return {node.Type("element_dtype")}; }
  static absl::StatusOr<std::vector<Shape>> Infer(const Operand& list, const Operand& expected,
                                                  const Shape& /*lengths*/) {
    ASSIGN_OR_RETURN(Shape joined, ShapeOfRead(list, expected));
    RETURN_IF_ERROR(RequireRankAtLeast(joined, 1, "an item"));
    if (joined.has_rank()) joined[0] = Shape::kUnknown;
    return std::vector<Shape>{joined, Shape::OfRank(1)};
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& element_shape,
                   const Tensor& unset_lengths, Tensor& joined, Tensor& lengths) const {
    ASSIGN_OR_RETURN(const TensorList* list, TensorList::In(input, dtype));
    ASSIGN_OR_RETURN(const Shape expected, ElementShapeOf(element_shape));
    return list->Concat(context, expected, unset_lengths.values<int64_t>(), joined, lengths);
  }
  static void Grad(Backward& backward) {
    const Value declared =
        ApplyHost("TensorListElementShape", {backward.input(0)}, {{"shape_type", DType::kInt32}});
    backward.Add(0, ApplyHost("TensorListSplit", {backward.cotangent(0), declared, backward.output(1)}));
  }
};

struct SplitIntoItems {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<TensorType> Infer(const Operand& value, const Operand& element_shape,
                                          const Shape& lengths) {
    ASSIGN_OR_RETURN(Shape declared, ElementShapeOf(element_shape));
    return ListType{value.dtype, lengths.num_elements(), std::move(declared),
                    Shape::OfRank(value.shape.rank())}
        .ToType();
  }
  static absl::Status Run(Context& /*context*/, const Tensor& value, const Tensor& element_shape,
                          const Tensor& lengths, Tensor& out) {
    ASSIGN_OR_RETURN(Shape declared, ElementShapeOf(element_shape));
    auto list = std::make_shared<TensorList>(value.dtype(), std::move(declared));
    ASSIGN_OR_RETURN(list->items, SplitRows(value, lengths));
    for (const Tensor& item : list->items) RETURN_IF_ERROR(list->CheckItem(item.shape()));
    out = VariantTensor(std::move(list));
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) {
    const Value value = backward.input(0);
    const Value expected =
        Concat({IntsConst(value.builder(), {-1}, DType::kInt32), ElementShapeValue(value, 1)}, 0);
    backward.Add(0, ApplyHost("TensorListConcatV2", {backward.cotangent(), expected, backward.input(2)},
                              {{"element_dtype", value.dtype()}}));
  }
};

}  // namespace

void RegisterListBulkOps(OpRegistry& ops) {
  ops.Core<FromTensor>(OpId::kListFromTensor);
  ops.Core<StackItems>(OpId::kListStack);
  ops.Host<GatherItems>("TensorListGather");
  ops.Host<ConcatItems>("TensorListConcatV2");
  ops.Host<SplitIntoItems>("TensorListSplit");
  ops.Private<ListScatter>("ListScatter");
}

}  // namespace runnel
