// Making, reading, assigning and destroying variables, both resources and TF1 references.
#include "core/environment.h"
#include "core/object.h"
#include "graph/define.h"
#include "ops/state/register.h"
#include "ops/state/resources.h"

namespace runnel {
namespace {

absl::Status CheckHolds(const Variable& variable, DType dtype) {
  if (variable.dtype() == dtype) return absl::OkStatus();
  return Invalid("variable ", variable.name(), " holds ", variable.dtype(), ", not ", dtype);
}

// The output's shape is the attribute "shape", which each run checks: an assignment may give a variable
// another shape than the one that the plan was built on.
struct Read {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype;
  Shape shape;

  static Read Parse(NodeSpec& node) {
    node.Expect(0, DType::kResource);
    const auto& [dtype, shape] = node.As<op::ReadVariable>();
    node.Output(dtype);
    return {dtype, shape};
  }
  absl::StatusOr<Shape> Infer(const Shape& /*handle*/) const { return shape; }
  Values Simplify(const Values& inputs) const {
    const TensorType* contents = inputs[0].type().contents.get();
    if (contents == nullptr || contents->shape == shape || !Refines(contents->shape, shape)) return {};
    return {Apply(op::ReadVariable{dtype, contents->shape}, inputs)};
  }
  absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor& value) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<Variable> variable, ObjectOf<Variable>(handle));
    RETURN_IF_ERROR(CheckHolds(*variable, dtype));
    ASSIGN_OR_RETURN(value, variable->Read());
    if (Refines(value.shape(), shape)) return absl::OkStatus();
    return Invalid("variable ", variable->name(), " is declared with shape ", shape, ", but was assigned ",
                   value.shape());
  }
};

struct Assign {
  bool validate_shape;

  static Assign Parse(NodeSpec& node) {
    node.Expect(0, DType::kResource);
    node.NoOutputs();
    return {node.As<op::AssignVariable>().keeps_shape};
  }
  absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor value) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<Variable> variable, ObjectOf<Variable>(handle));
    if (!validate_shape) return variable->Assign(std::move(value));
    RETURN_IF_ERROR(CheckHolds(*variable, value.dtype()));
    const Shape declared = variable->static_shape();
    return variable->Update([&](Tensor& held) {
      const Shape& expected = held.has_value() ? held.shape() : declared;
      if (!Compatible(value.shape(), expected)) {
        return Invalid("variable ", variable->name(), " has shape ", expected, " and cannot be assigned ",
                       value.shape());
      }
      held = std::move(value);
      return absl::OkStatus();
    });
  }
};

// A variable that only its handle keeps alive, made anew by each run.
struct NewVariable {
  std::string name;
  DType dtype;

  static NewVariable Parse(NodeSpec& node) {
    node.Output(DType::kResource);
    return {std::string(node.name()), node.Type("dtype")};
  }
  absl::StatusOr<TensorType> Infer() const {
    return TensorType{DType::kResource, {}, std::make_shared<TensorType>(TensorType{.dtype = dtype})};
  }
  absl::Status Run(Context& context, Tensor& handle) const {
    *handle.mutable_data<Handle>() =
        std::make_shared<Variable>(context.environment().state(), name, dtype, Shape::UnknownRank());
    return absl::OkStatus();
  }
};

struct IsInitialized {
  static IsInitialized Parse(NodeSpec& node) {
    node.Output(DType::kBool);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*handle*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor& answer) {
    const absl::StatusOr<std::shared_ptr<Variable>> variable = ObjectOf<Variable>(handle);
    *answer.mutable_data<bool>() = variable.ok() && (*variable)->initialized();
    return absl::OkStatus();
  }
};

struct DestroyResource {
  bool ignore_lookup_error;

  static DestroyResource Parse(NodeSpec& node) { return {node.Bool("ignore_lookup_error")}; }
  absl::Status Run(Context& /*context*/, const Tensor& handle) const {
    ASSIGN_OR_RETURN(const Handle* resource, HandleOf(handle, "a resource"));
    if (auto* destructible = dynamic_cast<Destructible*>(resource->get())) destructible->Destroy();
    auto* variable = dynamic_cast<Variable*>(resource->get());
    if (variable == nullptr) return absl::OkStatus();
    return variable->Update([&](Tensor& held) {
      if (std::exchange(held, {}).has_value() || ignore_lookup_error) return absl::OkStatus();
      return NotFound("variable ", variable->name(), " does not exist");
    });
  }
};

struct CountUpTo {
  DType dtype;
  int64_t limit;

  static CountUpTo Parse(NodeSpec& node) {
    const DType dtype = node.Type("T");
    Require(kIndices.contains(dtype), "a counter must be int32 or int64, not ", dtype);
    node.Output(dtype);
    return {dtype, node.Int("limit")};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*handle*/) { return Shape{}; }
  absl::Status Run(Context& context, const Tensor& handle, Tensor& before) const {
    return UpdateInPlace(context, handle, dtype, [&](Tensor& counter) -> absl::Status {
      ASSIGN_OR_RETURN(const int64_t count, ScalarInt(counter, "the counter"));
      if (count >= limit) return OutOfRange("reached the limit of ", limit);
      CopyElements(counter, 0, before, 0, 1);
      return Dispatch<kIndices>(dtype, [&]<class T>() { *counter.mutable_data<T>() = T(count + 1); });
    });
  }
};

struct ShapeOfVariable {
  DType dtype;

  static ShapeOfVariable Parse(NodeSpec& node) {
    node.Output(node.Type("dtype"));
    return {node.Type("dtype")};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*handle*/) { return Shape::OfRank(1); }
  absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor& shape) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<Variable> variable, ObjectOf<Variable>(handle));
    ASSIGN_OR_RETURN(const Tensor value, variable->Read());
    shape = IntVector(dtype, value.shape().dims());
    return absl::OkStatus();
  }
};

}  // namespace

absl::Status UpdateInPlace(Context& context, const Tensor& handle, DType dtype,
                           FunctionRef<absl::Status(Tensor&)> change) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Variable> variable, ObjectOf<Variable>(handle));
  RETURN_IF_ERROR(CheckHolds(*variable, dtype));
  return variable->Update([&](Tensor& held) -> absl::Status {
    if (!held.has_value()) {
      return FailedPrecondition("variable ", variable->name(), " is updated before it is initialized");
    }
    if (!held.is_exclusive()) {
      ASSIGN_OR_RETURN(held, MakeExclusive(context, held));
    }
    return change(held);
  });
}

void RegisterVariableOps(OpRegistry& ops) {
  ops.Core<Read>(OpId::kReadVariable);
  ops.Core<Assign>(OpId::kAssignVariable);
  ops.Private<NewVariable>("NewVariable", {.effect = Effect::kReads});
  ops.Private<IsInitialized>("IsInitialized", {.effect = Effect::kReads});
  ops.Private<ShapeOfVariable>("ShapeOfVariable", {.effect = Effect::kReads});
  ops.Private<CountUpTo>("IncrementVariable", {.effect = Effect::kWrites});
  ops.Host<DestroyResource>("DestroyResourceOp", {.effect = Effect::kWrites});
}

}  // namespace runnel
