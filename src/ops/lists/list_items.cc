// The tensor list ops that make a list, or touch one item.
#include "core/object.h"
#include "graph/define.h"
#include "ops/lists/lists.h"
#include "ops/lists/tensor_list.h"

namespace runnel {
namespace {

int64_t KnownCount(const Operand& count) {
  return count.value != nullptr && count.value->size() == 1 ? std::max<int64_t>(IntAt(*count.value, 0), -1)
                                                            : Shape::kUnknown;
}

// The attributes and the conventions that these ops share.
struct ListOp {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype = DType::kInvalid;
};

// EmptyTensorList and TensorListReserve.
struct NewList : ListOp {
  bool reserves;

  static NewList Parse(NodeSpec& node) {
    node.Output(DType::kVariant);
    if (node.id() == OpId::kListReserve) return {{node.As<op::ListReserve>().dtype}, true};
    return {{node.As<op::ListEmpty>().dtype}, false};
  }
  absl::StatusOr<TensorType> Infer(const Operand& element_shape, const Operand& count) const {
    ASSIGN_OR_RETURN(Shape declared, ElementShapeOf(element_shape));
    return ListType{dtype, reserves ? KnownCount(count) : 0, std::move(declared)}.ToType();
  }
  absl::Status Run(Context& context, const Tensor& element_shape, const Tensor& count, Tensor& out) const {
    ASSIGN_OR_RETURN(Shape declared, ElementShapeOf(element_shape));
    ASSIGN_OR_RETURN(const int64_t size, ScalarInt(count, "the number of items"));
    auto list = std::make_shared<TensorList>(dtype, std::move(declared));
    if (reserves) {
      RETURN_IF_ERROR(list->Resize(context, size));
    } else {
      list->max_size = size;
    }
    out = VariantTensor(std::move(list));
    return absl::OkStatus();
  }
};

struct Length {
  static Length Parse(NodeSpec& node) {
    node.Output(DType::kInt32);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*list*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) {
    ASSIGN_OR_RETURN(const TensorList* list, TensorList::In(input));
    *out.mutable_data<int32_t>() = static_cast<int32_t>(list->size());
    return absl::OkStatus();
  }
  static Values Simplify(const Values& inputs) {
    const int64_t length = ListType::Of(inputs[0].type().contents.get(), DType::kInvalid).length;
    return Known(length) ? Values{IntScalar(inputs[0].builder(), length, DType::kInt32)} : Values{};
  }
};

struct ElementShape {
  static constexpr bool kMakesOwnOutputs = true;
  DType shape_type;

  static ElementShape Parse(NodeSpec& node) {
    Require(kIndices.contains(node.Type("shape_type")), "shape_type must be int32 or int64");
    return {node.Type("shape_type")};
  }
  static absl::StatusOr<Shape> Infer(const Operand& list) {
    const Shape declared = ListType::Of(list.contents, DType::kInvalid).declared;
    return declared.has_rank() ? Shape{declared.rank()} : declared;
  }
  absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) const {
    ASSIGN_OR_RETURN(const TensorList* list, TensorList::In(input));
    out = list->element_shape.has_rank() ? IntVector(shape_type, list->element_shape.dims())
                                         : ScalarOf(shape_type, -1);
    return absl::OkStatus();
  }
};

struct Resize : ListOp {
  static absl::StatusOr<TensorType> Infer(const Operand& input, const Operand& count) {
    ListType list = ListType::Of(input.contents, DType::kInvalid);
    list.length = KnownCount(count);
    return list.ToType();
  }
  static absl::Status Run(Context& context, Tensor input, const Tensor& count, Tensor& out) {
    ASSIGN_OR_RETURN(const int64_t size, ScalarInt(count, "the size"));
    out = std::move(input);
    ASSIGN_OR_RETURN(TensorList * list, TensorList::MutableIn(out));
    return list->Resize(context, size);
  }
  static void Grad(Backward& backward) {
    backward.Add(0, ApplyHost("TensorListResize",
                              {backward.cotangent(), Apply(OpId::kListLength, {backward.input(0)})}));
  }
};

struct GetItem : ListOp {
  static GetItem Parse(NodeSpec& node) {
    const DType dtype = node.As<op::ListGetItem>().dtype;
    node.Output(dtype);
    return {{dtype}};
  }
  static absl::StatusOr<Shape> Infer(const Operand& list, const Shape& /*index*/, const Operand& expected) {
    return ShapeOfRead(list, expected);
  }
  absl::Status Run(Context& context, const Tensor& input, const Tensor& index, const Tensor& element_shape,
                   Tensor& out) const {
    ASSIGN_OR_RETURN(const TensorList* list, TensorList::In(input, dtype));
    ASSIGN_OR_RETURN(const int64_t position, ScalarInt(index, "the index"));
    ASSIGN_OR_RETURN(const Shape expected, ElementShapeOf(element_shape));
    ASSIGN_OR_RETURN(out, list->Read(context, position, expected));
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    return WithKnownItemShape(op::ListGetItem{dtype}, inputs, 2);
  }
  void Grad(Backward& backward) const {
    const Value list = backward.input(0);
    const Value declared = ApplyHost("TensorListElementShape", {list}, {{"shape_type", DType::kInt32}});
    const Value unset = Apply(op::ListReserve{dtype}, {declared, Apply(OpId::kListLength, {list})});
    backward.Add(0, Apply(op::ListSetItem{}, {unset, backward.input(1), backward.cotangent()}));
  }
};

struct SetItem : ListOp {
  bool resizes;

  static SetItem Parse(NodeSpec& node) { return {{node.dtype(2)}, node.As<op::ListSetItem>().grows}; }
  absl::StatusOr<TensorType> Infer(const Operand& input, const Shape& /*index*/, const Shape& item) const {
    ListType list = ListType::Of(input.contents, dtype);
    list.NoteItem(item);
    if (resizes) list.length = Shape::kUnknown;
    return list.ToType();
  }
  absl::Status Run(Context& context, Tensor input, const Tensor& index, Tensor item, Tensor& out) const {
    ASSIGN_OR_RETURN(const int64_t position, ScalarInt(index, "the index"));
    out = std::move(input);
    ASSIGN_OR_RETURN(TensorList * list, TensorList::MutableIn(out, dtype));
    RETURN_IF_ERROR(list->CheckItem(item.shape()));
    if (resizes && position >= list->size()) RETURN_IF_ERROR(list->Resize(context, position + 1));
    RETURN_IF_ERROR(list->CheckIndex(position));
    list->items[position] = std::move(item);
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const Value index = backward.input(1);
    const Value item = backward.input(2);
    backward.Add(2, Apply(op::ListGetItem{dtype}, {backward.cotangent(), index, ElementShapeValue(item)}));
    const Value rest = Apply(op::ListSetItem{}, {backward.cotangent(), index, ZerosLike(item)});
    backward.Add(0, resizes
                        ? ApplyHost("TensorListResize", {rest, Apply(OpId::kListLength, {backward.input(0)})})
                        : rest);
  }
};

absl::Status PushItem(Context& context, TensorList& list, Tensor item) {
  RETURN_IF_ERROR(list.CheckItem(item.shape()));
  if (list.max_size >= 0 && list.size() >= list.max_size)
    return Invalid("the list is full at ", list.max_size, " items");
  RETURN_IF_ERROR(list.Resize(context, list.size() + 1));
  list.items.back() = std::move(item);
  return absl::OkStatus();
}

struct PushBack : ListOp {
  static PushBack Parse(NodeSpec& node) { return {{node.dtype(1)}}; }
  absl::StatusOr<TensorType> Infer(const Operand& input, const Shape& item) const {
    ListType list = ListType::Of(input.contents, dtype);
    list.NoteItem(item);
    list.length = AddDims(list.length, 1);
    return list.ToType();
  }
  absl::Status Run(Context& context, Tensor input, Tensor item, Tensor& out) const {
    out = std::move(input);
    ASSIGN_OR_RETURN(TensorList * list, TensorList::MutableIn(out, dtype));
    return PushItem(context, *list, std::move(item));
  }
  void Grad(Backward& backward) const {
    const Value item = backward.input(1);
    const Values popped =
        item.builder().Add(op::ListPopBack{dtype}, {backward.cotangent(), ElementShapeValue(item)});
    backward.Add(0, popped[0]);
    backward.Add(1, popped[1]);
  }
};

struct PopBack : ListOp {
  static PopBack Parse(NodeSpec& node) {
    const DType dtype = node.As<op::ListPopBack>().dtype;
    node.Output(DType::kVariant);
    node.Output(dtype);
    return {{dtype}};
  }
  absl::StatusOr<std::vector<TensorType>> Infer(const Operand& input, const Operand& expected) const {
    ASSIGN_OR_RETURN(Shape item, ShapeOfRead(input, expected));
    ListType list = ListType::Of(input.contents, dtype);
    list.length = list.length > 0 ? list.length - 1 : Shape::kUnknown;
    return std::vector<TensorType>{list.ToType(), {dtype, std::move(item)}};
  }
  absl::Status Run(Context& context, Tensor input, const Tensor& element_shape, Tensor& out,
                   Tensor& item) const {
    ASSIGN_OR_RETURN(const Shape expected, ElementShapeOf(element_shape));
    out = std::move(input);
    ASSIGN_OR_RETURN(TensorList * list, TensorList::MutableIn(out, dtype));
    if (list->items.empty()) return Invalid("the list is empty");
    ASSIGN_OR_RETURN(item, list->Read(context, list->size() - 1, expected));
    list->items.pop_back();
    return absl::OkStatus();
  }
  Values Simplify(const Values& inputs) const {
    return WithKnownItemShape(op::ListPopBack{dtype}, inputs, 1);
  }
  static void Grad(Backward& backward) {
    backward.Add(0, Apply(OpId::kListPushBack, {backward.cotangent(0), backward.cotangent(1)}));
  }
};

// The two ops on tensors of lists work on a copy of each list.
absl::StatusOr<TensorList*> CopyList(const Tensor& lists, int64_t index, DType dtype, Tensor& out) {
  ASSIGN_OR_RETURN(const TensorList* list, TensorList::In(lists.View({}, index), dtype));
  auto copy = std::make_shared<TensorList>(*list);
  out.mutable_data<Handle>()[index] = copy;
  return copy.get();
}

struct PushBackBatch {
  static absl::StatusOr<Shape> Infer(const Shape& lists, const Shape& items) {
    RETURN_IF_ERROR(RequireRankAtLeast(items, 1, "the items"));
    return Merge(lists, {DimOrUnknown(items, 0)});
  }
  static absl::Status Run(Context& context, const Tensor& lists, const Tensor& items, Tensor& out) {
    for (int64_t i = 0; i < lists.size(); ++i) {
      ASSIGN_OR_RETURN(TensorList * list, CopyList(lists, i, items.dtype(), out));
      RETURN_IF_ERROR(PushItem(context, *list, RowOf(items, i)));
    }
    return absl::OkStatus();
  }
};

struct ConcatLists {
  DType dtype;

  static ConcatLists Parse(NodeSpec& node) { return {node.Type("element_dtype")}; }
  static absl::StatusOr<Shape> Infer(const Shape& a, const Shape& b) { return Merge(a, b); }
  absl::Status Run(Context& context, const Tensor& a, const Tensor& b, Tensor& out) const {
    for (int64_t i = 0; i < a.size(); ++i) {
      ASSIGN_OR_RETURN(TensorList * list, CopyList(a, i, dtype, out));
      ASSIGN_OR_RETURN(const TensorList* tail, TensorList::In(b.View({}, i), dtype));
      if (list->element_shape != tail->element_shape) {
        return Invalid("cannot join lists of ", list->element_shape, " and of ", tail->element_shape);
      }
      RETURN_IF_ERROR(list->Resize(context, list->size() + tail->size()));
      std::copy_backward(tail->items.begin(), tail->items.end(), list->items.end());
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterListItemOps(OpRegistry& ops) {
  ops.Core<NewList>(OpId::kListEmpty);
  ops.Core<NewList>(OpId::kListReserve);
  ops.Core<Length>(OpId::kListLength);
  ops.Host<ElementShape>("TensorListElementShape");
  ops.Host<Resize>("TensorListResize");
  ops.Core<GetItem>(OpId::kListGetItem);
  ops.Core<SetItem>(OpId::kListSetItem);
  ops.Core<PushBack>(OpId::kListPushBack);
  ops.Core<PopBack>(OpId::kListPopBack);
  ops.Host<PushBackBatch>("TensorListPushBackBatch");
  ops.Host<ConcatLists>("TensorListConcatLists");
}

}  // namespace runnel
