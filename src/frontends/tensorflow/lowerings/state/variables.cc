// Lowerings onto the ops of ops/state/variables.cc.
#include "core/environment.h"
#include "core/object.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/state/resources.h"
#include "ops/state/resources.h"

namespace runnel {
namespace {

Value FreshVariable(SourceNode& node) {
  return node.builder().AddHost("NewVariable", {}, {{"dtype", node.Type("dtype")}})[0];
}

Value LowerVariable(SourceNode& node) {
  if (node.String("shared_name") == kAnonymousName) return FreshVariable(node);
  Shape shape = node.Get<Shape>("shape");
  // The first version of the op could not tell a scalar from an unknown shape.
  if (node.op() == "Variable" && shape.rank() == 0) shape = Shape::UnknownRank();
  State& state = node.builder().context().environment().state();
  return node.builder().Const(
      ResourceTensor(Variable::Named(state, SharedName(node), node.Type("dtype"), shape)));
}

Value LowerTemporaryVariable(SourceNode& node) {
  const Shape& shape = node.Get<Shape>("shape");
  Require(shape.is_static(), "a temporary variable needs a fully known shape, not ", shape);
  const Value handle = FreshVariable(node);
  const Value zero = node.builder().Const(OrThrow(Tensor::Zeros(node.Type("dtype"), {})));
  AssignVariable(handle, Fill(IntsConst(node.builder(), {shape.begin(), shape.end()}), zero));
  return handle;
}

// Null unless it is known while building.
std::shared_ptr<Variable> ConstantVariable(Value handle) {
  return handle.constant() == nullptr ? nullptr : ObjectOf<Variable>(*handle.constant()).value_or(nullptr);
}

Values LowerAssign(SourceNode& node) {
  const bool validate_shape = node.Bool("validate_shape");
  if (const auto variable = ConstantVariable(node.input(0)); variable != nullptr && !validate_shape) {
    // A reference is validated unless its author means the shape to change. A resource seldom is, as when it
    // is restored, so a value of unknown shape says nothing there.
    const Shape declared = variable->static_shape();
    const Shape& assigned = node.input(1).shape();
    if (node.op() == "Assign" ? !Refines(assigned, declared) : !Compatible(assigned, declared)) {
      variable->ForgetShape();
    }
  }
  node.builder().Add(op::AssignVariable{validate_shape}, node.inputs());
  return UpdatedReference(node);
}

Value ReadInput(SourceNode& node) { return ReadVariable(node.input(0), node.Type("dtype")); }

Value LowerResourceGather(SourceNode& node) {
  int64_t batch_dims = node.Int("batch_dims");
  Require(batch_dims >= 0, "batch_dims must not be negative, but is ", batch_dims);
  return Gather(ReadInput(node), node.input("indices"), batch_dims, batch_dims);
}

Value LowerVariableShape(SourceNode& node) {
  const DType dtype = node.Type("out_type");
  Require(kIndices.contains(dtype), "out_type must be int32 or int64, not ", dtype);
  const TensorType* contents = node.input(0).type().contents.get();
  // The op does not say what the variable holds, and a read must.
  if (contents == nullptr) return ApplyHost("ShapeOfVariable", node.inputs(), {{"dtype", dtype}});
  return ShapeOf(ReadVariable(node.input(0), contents->dtype), dtype);
}

}  // namespace

void AddVariablesLowerings(Lowerings& ops) {
  for (const char* name : {"VarHandleOp", "Variable", "VariableV2"}) ops.Lower(name, LowerVariable);
  ops.Lower("TemporaryVariable", LowerTemporaryVariable);
  ops.Lower("DestroyTemporaryVariable",
            [](SourceNode& node) { return ReadVariable(node.input(0), node.Type("T")); });
  ops.Lower("ReadVariableOp", ReadInput);
  ops.Lower("ResourceGather", LowerResourceGather);
  ops.Lower("ResourceGatherNd", [](SourceNode& node) { return GatherNd(ReadInput(node), node.input(1)); });
  ops.Lower("VariableShape", LowerVariableShape);
  for (const char* name : {"Assign", "AssignVariableOp"}) ops.Lower(name, LowerAssign);
  for (const char* name : {"IsVariableInitialized", "VarIsInitializedOp"}) {
    ops.Lower(name, [](Value handle) { return ApplyHost("IsInitialized", {handle}); });
  }
  for (const char* name : {"CountUpTo", "ResourceCountUpTo"}) {
    ops.Lower(name,
              [](SourceNode& node) { return ApplyHost("IncrementVariable", node.inputs(), node.attrs()); });
  }
  // A read never copies.
  ops.Lower("DisableCopyOnRead", [](Value /*handle*/) { return Values{}; });
}

}  // namespace runnel
