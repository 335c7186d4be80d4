// The stacks on which a TF1 loop saves values for the loop that TensorFlow built as its gradient.
#include <mutex>

#include "core/object.h"
#include "graph/define.h"
#include "ops/lists/lists.h"
#include "ops/lists/tensor_list.h"

namespace runnel {
namespace {

struct TensorStack : Object {
  static constexpr std::string_view kKind = "a stack";
  explicit TensorStack(DType dtype) : list(dtype, Shape::UnknownRank()) {}
  std::string_view kind() const override { return kKind; }

  std::mutex mutex;
  TensorList list;
  bool is_closed = false;
};

absl::Status WithStack(const Tensor& handle, DType dtype, FunctionRef<absl::Status(TensorStack&)> action) {
  ASSIGN_OR_RETURN(const std::shared_ptr<TensorStack> stack, ObjectOf<TensorStack>(handle));
  std::lock_guard lock(stack->mutex);
  if (stack->is_closed) return Invalid("the stack is closed");
  if (dtype != DType::kInvalid && dtype != stack->list.dtype)
    return Invalid("the stack holds ", stack->list.dtype, ", not ", dtype);
  return action(*stack);
}

struct NewStack {
  DType dtype;

  static NewStack Parse(NodeSpec& node) { return {node.Type("elem_type")}; }
  static absl::StatusOr<Shape> Infer(const Shape& /*max_size*/) { return Shape{}; }
  absl::Status Run(Context& /*context*/, const Tensor& max_size, Tensor& handle) const {
    auto stack = std::make_shared<TensorStack>(dtype);
    ASSIGN_OR_RETURN(stack->list.max_size, ScalarInt(max_size, "max_size"));
    *handle.mutable_data<Handle>() = std::move(stack);
    return absl::OkStatus();
  }
};

struct Push {
  static constexpr bool kMakesOwnOutputs = true;
  static absl::StatusOr<Shape> Infer(const Shape& /*handle*/, const Shape& item) { return item; }
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& item, Tensor& out) {
    out = item;
    return WithStack(handle, item.dtype(), [&](TensorStack& stack) {
      TensorList& list = stack.list;
      if (list.size() == list.max_size) return Invalid("the stack is full at ", list.max_size, " items");
      RETURN_IF_ERROR(list.Resize(context, list.size() + 1));
      list.items.back() = item;
      return absl::OkStatus();
    });
  }
};

struct Pop {
  DType dtype;

  static Pop Parse(NodeSpec& node) { return {node.Type("elem_type")}; }
  absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor& out) const {
    return WithStack(handle, dtype, [&](TensorStack& stack) {
      if (stack.list.items.empty()) return Invalid("the stack is empty");
      out = std::move(stack.list.items.back());
      stack.list.items.pop_back();
      return absl::OkStatus();
    });
  }
};

struct Close {
  static absl::Status Run(Context& /*context*/, const Tensor& handle) {
    return WithStack(handle, DType::kInvalid, [](TensorStack& stack) {
      stack.is_closed = true;
      stack.list.items.clear();
      return absl::OkStatus();
    });
  }
};

}  // namespace

void RegisterStackOps(OpRegistry& ops) {
  ops.Host<NewStack>("StackV2", {.effect = Effect::kReads});
  ops.Host<Push>("StackPushV2", {.effect = Effect::kWrites});
  ops.Host<Pop>("StackPopV2", {.effect = Effect::kWrites});
  ops.Host<Close>("StackCloseV2", {.effect = Effect::kWrites});
}

}  // namespace runnel
