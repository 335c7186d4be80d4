// The short lowerings onto the ops of ops/lists/.
#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {
namespace {

template <class T>
Values LowerListOp(SourceNode& node) {
  return node.builder().Add(T{node.Type("element_dtype")}, node.inputs());
}

Value FirstIndices(Value count) { return Range(ScalarLike(count, 0), count, ScalarLike(count, 1)); }

void RegisterOldVersions(Lowerings& ops) {
  for (const std::string action :
       {"", "Grad", "Read", "Write", "Gather", "Scatter", "Concat", "Split", "Size", "Close"}) {
    const auto lower = [current = Cat("TensorArray", action, "V3")](SourceNode& node) {
      Values outputs =
          node.builder().AddHost(current, node.inputs(), node.attrs().With("is_string_handle", true));
      outputs.resize(node.output_dtypes().size());
      return outputs;
    };
    ops.Lower(Cat("TensorArray", action), lower);
    ops.Lower(Cat("TensorArray", action, "V2"), lower);
  }
  ops.Lower("TensorArrayPack", [](SourceNode& node) {
    const Value indices = FirstIndices(ApplyHost("TensorArraySizeV3", node.inputs()));
    return ApplyHost("TensorArrayGatherV3", {node.input(0), indices, node.input(1)}, node.attrs());
  });
  ops.Lower("TensorArrayUnpack", [](Value handle, Value rows, Value flow) {
    return ApplyHost("TensorArrayScatterV3",
                     {handle, FirstIndices(Cast(DimOf(rows, 0), DType::kInt32)), rows, flow});
  });
}

}  // namespace

void AddOtherListsLowerings(Lowerings& ops) {
  ops.Lower("EmptyTensorList", LowerListOp<op::ListEmpty>);
  ops.Lower("TensorListReserve", LowerListOp<op::ListReserve>);
  ops.Lower("TensorListGetItem", LowerListOp<op::ListGetItem>);
  ops.Lower("TensorListPopBack", LowerListOp<op::ListPopBack>);
  ops.Lower("TensorListSetItem", [](SourceNode& node) {
    return Apply(op::ListSetItem{node.Bool("resize_if_index_out_of_bounds")}, node.inputs());
  });
  LowerTo(ops, "TensorListLength", OpId::kListLength);
  LowerTo(ops, "TensorListPushBack", OpId::kListPushBack);

  // An extension type's value is its components, as an optional's is.
  ops.Lower("CompositeTensorVariantFromComponents",
            [](SourceNode& node) { return node.builder().AddHost("OptionalFromValue", node.inputs()); });
  ops.Lower("CompositeTensorVariantToComponents", [](SourceNode& node) {
    const std::vector<Shape> shapes(node.output_dtypes().size(), Shape::UnknownRank());
    return node.builder().AddHost("OptionalGetValue", node.inputs(),
                                  {{"output_types", node.output_dtypes()}, {"output_shapes", shapes}});
  });

  ops.Lower("Stack", [](SourceNode& node) {
    return ApplyHost("StackV2", {IntScalar(node.builder(), -1, DType::kInt32)}, node.attrs());
  });
  for (const char* name : {"StackPush", "StackPop", "StackClose"}) {
    ops.Lower(name, [](SourceNode& node) {
      return node.builder().AddHost(Cat(node.op(), "V2"), node.inputs(), node.attrs());
    });
  }

  RegisterOldVersions(ops);
}

}  // namespace runnel
