#include "ops/lists/tensor_list.h"

#include "core/environment.h"
#include "core/limits.h"
#include "graph/define.h"
#include "ops/lists/arithmetic.h"

namespace runnel {
namespace {

// What an unset item's shape must be: the declarations say, or else the items that are set.
absl::StatusOr<Shape> ShapeOfUnset(const TensorList& list, const Shape& expected) {
  ASSIGN_OR_RETURN(Shape shape, Merge(list.element_shape, expected));
  if (shape.is_static()) return shape;
  for (const Tensor& item : list.items) {
    if (!item.has_value()) continue;
    ASSIGN_OR_RETURN(shape, Merge(shape, item.shape()));
  }
  if (shape.is_static()) return shape;
  return Invalid("no item is set, and the declared shape ", shape, " does not say what zeros to give");
}

}  // namespace

absl::StatusOr<const TensorList*> TensorList::In(const Tensor& variant, DType dtype) {
  ASSIGN_OR_RETURN(const Handle* handle, HandleOf(variant, kKind));
  const auto* list = dynamic_cast<const TensorList*>(handle->get());
  if (list == nullptr) return Invalid("expected ", kKind, ", but got ", (*handle)->kind());
  if (dtype != DType::kInvalid && dtype != list->dtype)
    return Invalid("the list holds ", list->dtype, ", not ", dtype);
  return list;
}

absl::StatusOr<TensorList*> TensorList::MutableIn(Tensor& variant, DType dtype) {
  ASSIGN_OR_RETURN(const TensorList* list, In(variant, dtype));
  if (!variant.is_exclusive() || variant.rank() != 0 || variant.data<Handle>()->use_count() > 1) {
    variant = VariantTensor(std::make_shared<TensorList>(*list));
  }
  return static_cast<TensorList*>(variant.data<Handle>()->get());
}

absl::Status TensorList::CheckItem(const Shape& shape) const {
  if (Refines(shape, element_shape)) return absl::OkStatus();
  return Invalid("an item of shape ", shape, " does not fit a list of ", element_shape);
}

absl::Status TensorList::CheckIndex(int64_t index) const {
  return index >= 0 && index < size() ? absl::OkStatus()
                                      : Invalid("index ", index, " is outside a list of ", size(), " items");
}

absl::Status TensorList::Resize(Context& context, int64_t count) {
  if (count < 0) return Invalid("a list cannot have ", count, " items");
  if (count > static_cast<int64_t>(items.capacity())) {
    RETURN_IF_ERROR(context.environment().allocator().CheckRoom(MultiplyDims(count, 2 * sizeof(Tensor))));
  }
  items.resize(count);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> TensorList::Read(Context& context, int64_t index, const Shape& expected) const {
  RETURN_IF_ERROR(CheckIndex(index));
  const Tensor& item = items[index];
  if (item.has_value()) {
    if (Refines(item.shape(), expected)) return item;
    return Invalid("item ", index, " has shape ", item.shape(), ", not ", expected);
  }
  ASSIGN_OR_RETURN(Shape shape, ShapeOfUnset(*this, expected));
  return context.Zeros(dtype, std::move(shape));
}

absl::StatusOr<Tensor> TensorList::Gather(Context& context, std::span<const int64_t> indices,
                                          const Shape& expected) const {
  ASSIGN_OR_RETURN(Shape shape, Merge(element_shape, expected));
  bool all_set = true;
  for (int64_t index : indices) {
    RETURN_IF_ERROR(CheckIndex(index));
    all_set &= items[index].has_value();
    if (!items[index].has_value()) continue;
    if (!Refines(items[index].shape(), shape))
      return Invalid("item ", index, " has shape ", items[index].shape(), ", not ", shape);
    shape = items[index].shape();
  }
  if (!shape.is_static())
    return Invalid("no item is set, and the declared shape ", shape, " has unknown sizes");
  const Shape whole = Concatenate({static_cast<int64_t>(indices.size())}, shape);
  ASSIGN_OR_RETURN(Tensor stacked, all_set ? context.Allocate(dtype, whole) : context.Zeros(dtype, whole));
  for (size_t i = 0; i < indices.size(); ++i) {
    const Tensor& item = items[indices[i]];
    if (item.has_value()) CopyElements(item, 0, stacked, static_cast<int64_t>(i) * item.size(), item.size());
  }
  return stacked;
}

absl::Status TensorList::Concat(Context& context, const Shape& expected,
                                std::span<const int64_t> unset_lengths, Tensor& joined,
                                Tensor& lengths) const {
  RETURN_IF_ERROR(RequireRankAtLeast(element_shape, 1, "an item"));
  RETURN_IF_ERROR(RequireRankAtLeast(expected, 1, "an item"));
  ASSIGN_OR_RETURN(Shape row, Merge(SubShape(element_shape, 1), SubShape(expected, 1)));
  int64_t usual_length = MergeDims(DimOrUnknown(element_shape, 0), DimOrUnknown(expected, 0));
  const bool is_declared = Known(usual_length);
  bool is_first = true;
  for (const Tensor& item : items) {
    if (!item.has_value()) continue;
    RETURN_IF_ERROR(RequireRankAtLeast(item.shape(), 1, "an item"));
    ASSIGN_OR_RETURN(row, Merge(row, SubShape(item.shape(), 1)));
    if (!is_declared)
      usual_length =
          std::exchange(is_first, false) || usual_length == item.dim(0) ? item.dim(0) : Shape::kUnknown;
  }
  if (!row.is_static())
    return Invalid("no item is set, and the declared shape of a row, ", row, ", has unknown sizes");

  ASSIGN_OR_RETURN(lengths, context.Allocate(DType::kInt64, {size()}));
  int64_t total = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    const bool is_given = !is_declared && i < unset_lengths.size();
    const int64_t length = items[i].has_value() ? items[i].dim(0)
                           : is_given           ? unset_lengths[i]
                                                : usual_length;
    if (!Known(length)) return Invalid("item ", i, " is unset, and nothing says how many rows it has");
    lengths.mutable_data<int64_t>()[i] = length;
    total = AddDims(total, length);
  }
  ASSIGN_OR_RETURN(joined, context.Zeros(dtype, Concatenate({total}, row)));
  int64_t offset = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].has_value()) CopyElements(items[i], 0, joined, offset, items[i].size());
    offset += lengths.data<int64_t>()[i] * row.num_elements();
  }
  return absl::OkStatus();
}

absl::StatusOr<Handle> TensorList::ZerosLike(Context& context) const {
  auto zeros = std::make_shared<TensorList>(*this);
  Tensor last;
  for (Tensor& item : zeros->items) {
    if (!item.has_value()) continue;
    if (!last.has_value() || last.shape() != item.shape() || dtype == DType::kVariant) {
      ASSIGN_OR_RETURN(last, ZerosLikeTensor(context, item));
    }
    item = last;
  }
  return zeros;
}

absl::StatusOr<Handle> TensorList::Plus(Context& context, const Object& other) const {
  const auto* addend = dynamic_cast<const TensorList*>(&other);
  if (addend == nullptr) return Object::Plus(context, other);
  if (dtype != addend->dtype || size() != addend->size() ||
      !Compatible(element_shape, addend->element_shape)) {
    return Invalid("cannot add lists of ", size(), " ", dtype, element_shape, " and ", addend->size(), " ",
                   addend->dtype, addend->element_shape);
  }
  auto sum = std::make_shared<TensorList>(*this);
  sum->element_shape = Relax(element_shape, addend->element_shape);
  for (size_t i = 0; i < items.size(); ++i) {
    if (!addend->items[i].has_value()) continue;
    ASSIGN_OR_RETURN(sum->items[i], AddTensors(context, items[i], addend->items[i]));
  }
  return sum;
}

absl::StatusOr<std::vector<Tensor>> SplitRows(const Tensor& value, const Tensor& lengths) {
  RETURN_IF_ERROR(RequireRankAtLeast(value.shape(), 1, "the tensor"));
  RETURN_IF_ERROR(WithRank(lengths.shape(), 1, "lengths").status());
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (int64_t length : lengths.values<int64_t>()) {
    if (length < 0 || length > value.dim(0) - start) break;
    parts.push_back(RowsOf(value, start, start + length));
    start += length;
  }
  if (static_cast<int64_t>(parts.size()) == lengths.size() && start == value.dim(0)) return parts;
  return Invalid("lengths ", Summarize(lengths, 10), " do not divide ", value.dim(0), " rows");
}

absl::StatusOr<Shape> ElementShapeOf(const Operand& operand) {
  if (!kIndices.contains(operand.dtype) || operand.shape.rank() > 1 ||
      operand.shape.num_elements() > kMaxRank) {
    return Invalid("an element shape must be a short vector of int32 or int64, but is ", operand.dtype,
                   operand.shape);
  }
  const auto sizes = operand.Ints();
  if (!sizes) return Shape::UnknownRank();
  if (operand.shape.rank() == 0) {
    if (sizes->front().value_or(-1) == -1) return Shape::UnknownRank();
    return Invalid("a scalar element shape must be -1, but is ", *sizes->front());
  }
  Shape shape;
  for (const std::optional<int64_t>& size : *sizes) {
    if (size.value_or(0) < Shape::kUnknown) return Invalid("an element shape has the size ", *size);
    shape.push_back(size.value_or(Shape::kUnknown));
  }
  return shape;
}

ListType ListType::Of(const TensorType* contents, DType dtype) {
  ListType list{.dtype = dtype, .set = Shape::UnknownRank()};
  if (contents == nullptr || (dtype != DType::kInvalid && contents->dtype != dtype)) return list;
  list.dtype = contents->dtype;
  list.length = DimOrUnknown(contents->shape, 0);
  if (contents->shape.rank() > 0) list.declared = SubShape(contents->shape, 1);
  if (const TensorType* items = contents->contents.get()) {
    list.set = items->dtype == DType::kInvalid ? std::nullopt : std::optional(items->shape);
  }
  return list;
}

TensorType ListType::ToType() const {
  if (dtype == DType::kInvalid) return {DType::kVariant, {}};
  auto items = std::make_shared<TensorType>(set ? TensorType{dtype, *set} : TensorType{});
  return {DType::kVariant,
          {},
          std::make_shared<TensorType>(TensorType{dtype, Concatenate({length}, declared), items})};
}

void ListType::NoteItem(const Shape& shape) { set = set ? Relax(*set, shape) : shape; }

absl::StatusOr<Shape> ShapeOfRead(const Operand& list, const Operand& expected) {
  ASSIGN_OR_RETURN(const Shape shape, ElementShapeOf(expected));
  return Merge(ListType::Of(list.contents, DType::kInvalid).declared, shape);
}

Values WithKnownItemShape(Values inputs, int position) {
  const ListType list = ListType::Of(inputs[0].type().contents.get(), DType::kInvalid);
  const Tensor* given = inputs[position].constant();
  if (!list.set || !list.set->has_rank() || (given == nullptr && !list.set->is_static())) return {};
  const Shape expected = given == nullptr ? Shape::UnknownRank() : OrThrow(ElementShapeOf(*given));
  const absl::StatusOr<Shape> known = Merge(expected, *list.set);
  if (!known.ok() || *known == expected || !Compatible(*known, list.declared)) return {};
  Builder& builder = inputs[0].builder();
  inputs[position] = IntsConst(builder, {known->begin(), known->end()}, inputs[position].dtype());
  return inputs;
}

Values WithKnownItemShape(const Op& op, const Values& inputs, int position) {
  const Values told = WithKnownItemShape(inputs, position);
  return told.empty() ? told : told[0].builder().Add(op, told);
}

Value ElementShapeValue(Value x, int first_axis) {
  const Value shape = ShapeOf(x, DType::kInt32);
  return first_axis == 0 ? shape
                         : Slice(shape, IntsConst(x.builder(), {first_axis}), IntsConst(x.builder(), {-1}));
}

}  // namespace runnel
