// Lowerings onto the ops of ops/lists/list_bulk.cc.
#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {
namespace {

Value LowerScatter(SourceNode& node) {
  Value count = IntScalar(node.builder(), 0, DType::kInt32);
  if (node.op() == "TensorListScatterV2") {
    count = node.input("num_elements");
    Check(GreaterEqual(count, ScalarLike(count, -1)), "num_elements is below -1");
    Check(Or(Less(count, ScalarLike(count, 0)), Less(node.input("indices"), count)),
          "an index is not below num_elements");
    count = Maximum(count, 0);
  }
  const Value rows = node.input("tensor");
  const Value unset = Apply(op::ListReserve{rows.dtype()}, {node.input("element_shape"), count});
  return ApplyHost("ListScatter", {unset, rows, node.input("indices")}, {{"adds", false}});
}

Values LowerConcat(SourceNode& node) {
  Builder& builder = node.builder();
  const auto& shape = node.Get<Shape>("element_shape");
  const Value expected =
      shape.has_rank() ? IntsConst(builder, {shape.begin(), shape.end()}) : IntScalar(builder, -1);
  return builder.AddHost("TensorListConcatV2", {node.input(0), expected, IntsConst(builder, {})},
                         node.attrs());
}

}  // namespace

void AddListBulkLowerings(Lowerings& ops) {
  LowerTo(ops, "TensorListFromTensor", OpId::kListFromTensor);
  ops.Lower("TensorListStack", [](SourceNode& node) {
    return Apply(op::ListStack{node.Type("element_dtype"), node.Int("num_elements")}, node.inputs());
  });
  ops.Lower("TensorListConcat", LowerConcat);
  ops.Lower("TensorListScatter", LowerScatter);
  ops.Lower("TensorListScatterV2", LowerScatter);
  ops.Lower("TensorListScatterIntoExistingList", [](SourceNode& node) {
    return ApplyHost("ListScatter", node.inputs(), {{"adds", false}});
  });
}

}  // namespace runnel
