#include "ops/lists/optional.h"

#include "core/object.h"
#include "graph/define.h"
#include "ops/lists/arithmetic.h"
#include "ops/lists/lists.h"

namespace runnel {
namespace {

struct OptionalNone {
  static absl::StatusOr<Shape> Infer() { return Shape{}; }
  static absl::Status Run(Context& /*context*/, Tensor& out) {
    *out.mutable_data<Handle>() = std::make_shared<Optional>();
    return absl::OkStatus();
  }
};

struct OptionalFromValue {
  static absl::StatusOr<Shape> Infer(Operands /*components*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, Inputs components, Tensor& out) {
    *out.mutable_data<Handle>() =
        std::make_shared<Optional>(std::vector<Tensor>(components.begin(), components.end()));
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) {
    std::vector<DType> dtypes;
    std::vector<Shape> shapes;
    for (Value input : backward.inputs()) {
      dtypes.push_back(input.dtype());
      shapes.push_back(input.shape());
    }
    const Value cotangent = backward.cotangent();
    const Values parts = cotangent.builder().AddHost("OptionalGetValue", {cotangent},
                                                     {{"output_types", dtypes}, {"output_shapes", shapes}});
    for (size_t i = 0; i < parts.size(); ++i) {
      if (backward.wants(static_cast<int>(i))) backward.Add(static_cast<int>(i), parts[i]);
    }
  }
};

struct OptionalHasValue {
  static absl::StatusOr<Shape> Infer(const Shape& /*optional*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) {
    ASSIGN_OR_RETURN(const std::shared_ptr<Optional> optional, ObjectOf<Optional>(input));
    *out.mutable_data<bool>() = optional->value.has_value();
    return absl::OkStatus();
  }
};

struct OptionalGetValue {
  static constexpr bool kMakesOwnOutputs = true;
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;

  static OptionalGetValue Parse(NodeSpec& node) {
    OptionalGetValue op{node.Get<std::vector<DType>>("output_types"),
                        node.Get<std::vector<Shape>>("output_shapes")};
    Require(op.dtypes.size() == op.shapes.size(), "it has ", op.dtypes.size(), " dtypes and ",
            op.shapes.size(), " shapes");
    return op;
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*optional*/) const { return shapes; }
  absl::Status Run(Context& /*context*/, const Tensor& input, Outputs outputs) const {
    ASSIGN_OR_RETURN(const std::shared_ptr<Optional> optional, ObjectOf<Optional>(input));
    if (!optional->value) return Invalid("the optional has no value");
    const std::vector<Tensor>& components = *optional->value;
    if (components.size() != outputs.size())
      return Invalid("the optional has ", components.size(), " components, not ", outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (components[i].dtype() != dtypes[i] || !Refines(components[i].shape(), shapes[i])) {
        return Invalid("component ", i, " is ", components[i].dtype(), components[i].shape(), ", not ",
                       dtypes[i], shapes[i]);
      }
      outputs[i] = components[i];
    }
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) {
    Values cotangents;
    for (size_t i = 0; i < backward.outputs().size(); ++i)
      cotangents.push_back(backward.cotangent(static_cast<int>(i)));
    backward.Add(0, ApplyHost("OptionalFromValue", cotangents));
  }
};

}  // namespace

absl::StatusOr<Handle> Optional::ZerosLike(Context& context) const {
  auto zeros = std::make_shared<Optional>(value);
  if (!value) return zeros;
  for (Tensor& component : *zeros->value) {
    ASSIGN_OR_RETURN(component, ZerosLikeTensor(context, component));
  }
  return zeros;
}

absl::StatusOr<Handle> Optional::Plus(Context& context, const Object& other) const {
  const auto* addend = dynamic_cast<const Optional*>(&other);
  if (addend == nullptr) return Object::Plus(context, other);
  if (value.has_value() != addend->value.has_value() || (value && value->size() != addend->value->size())) {
    return Invalid("cannot add optionals with different numbers of components");
  }
  auto sum = std::make_shared<Optional>(value);
  for (size_t i = 0; value && i < value->size(); ++i) {
    ASSIGN_OR_RETURN((*sum->value)[i], AddTensors(context, (*value)[i], (*addend->value)[i]));
  }
  return sum;
}

void RegisterOptionalOps(OpRegistry& ops) {
  ops.Host<OptionalNone>("OptionalNone");
  ops.Host<OptionalFromValue>("OptionalFromValue");
  ops.Host<OptionalHasValue>("OptionalHasValue");
  ops.Host<OptionalGetValue>("OptionalGetValue");
}

}  // namespace runnel
