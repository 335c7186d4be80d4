// TensorFlow's tensor lists: the value, and what planning knows of one.
#pragma once

#include <span>
#include <vector>

#include "core/object.h"
#include "graph/op_kernel.h"

namespace runnel {

class TensorList : public Object {
 public:
  static constexpr std::string_view kKind = "a tensor list";

  TensorList(DType item_dtype, Shape item_shape) : dtype(item_dtype), element_shape(std::move(item_shape)) {}
  std::string_view kind() const override { return kKind; }
  absl::StatusOr<Handle> ZerosLike(Context& context) const override;
  absl::StatusOr<Handle> Plus(Context& context, const Object& other) const override;

  // The list in a variant tensor, which must hold items of that dtype unless it is kInvalid.
  static absl::StatusOr<const TensorList*> In(const Tensor& variant, DType dtype = DType::kInvalid);
  // The same for changing it: `variant` gets a list of its own first, unless it is already the only owner.
  static absl::StatusOr<TensorList*> MutableIn(Tensor& variant, DType dtype = DType::kInvalid);

  absl::Status CheckItem(const Shape& shape) const;
  absl::Status CheckIndex(int64_t index) const;
  absl::Status Resize(Context& context, int64_t count);
  int64_t size() const { return static_cast<int64_t>(items.size()); }

  // The item, or zeros if it is unset. `expected` is what the reader knows of its shape.
  absl::StatusOr<Tensor> Read(Context& context, int64_t index, const Shape& expected) const;
  // Those items along a new first axis.
  absl::StatusOr<Tensor> Gather(Context& context, std::span<const int64_t> indices,
                                const Shape& expected) const;
  // All the items along their own first axis, and the size that each has on it.
  absl::Status Concat(Context& context, const Shape& expected, std::span<const int64_t> unset_lengths,
                      Tensor& joined, Tensor& lengths) const;

  DType dtype;
  Shape element_shape;        // Every item's shape refines it.
  int64_t max_size = -1;      // For PushBack; negative means none.
  std::vector<Tensor> items;  // One with no value is unset.
};

// The parts of `value` along its first axis, of those lengths.
absl::StatusOr<std::vector<Tensor>> SplitRows(const Tensor& value, const Tensor& lengths);

// A shape as the list ops' inputs spell it: -1 for an unknown size, and the scalar -1 for an unknown rank.
absl::StatusOr<Shape> ElementShapeOf(const Operand& operand);

// In a list's TensorType, the contents are the declared items as if stacked, and the contents of those are
// the items that have been set.
struct ListType {
  static ListType Of(const TensorType* contents, DType dtype);
  TensorType ToType() const;
  void NoteItem(const Shape& shape);

  DType dtype = DType::kInvalid;
  int64_t length = Shape::kUnknown;
  Shape declared = Shape::UnknownRank();
  std::optional<Shape> set;  // Nothing while no item can have been set.
};

// The shape of what a read gives, from the list's declaration and the reader's own.
absl::StatusOr<Shape> ShapeOfRead(const Operand& list, const Operand& expected);

// A read's inputs, with the shape of the items that were set as input `position`; none if that tells it
// nothing.
Values WithKnownItemShape(Values inputs, int position);
// The outputs of `op` on those inputs, or none.
Values WithKnownItemShape(const Op& op, const Values& inputs, int position);

// The shape of x from that axis on, as the list ops take it.
Value ElementShapeValue(Value x, int first_axis = 0);

}  // namespace runnel
