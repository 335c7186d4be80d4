// The short lowerings onto the ops of ops/array/.
#include <unordered_map>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/state/resources.h"
#include "ops/array/rules.h"
#include "ops/array/sparse/tensors_map.h"
#include "ops/array/strided_slice.h"

namespace runnel {
namespace {

Values LowerConcatOffset(SourceNode& node) {
  const Values shapes = node.list("shape");
  Require(!shapes.empty(), "there are no shapes");
  const Value along = AxisMask(shapes[0], OfRank(node.input(0), 0));
  Values offsets = {ZerosLike(shapes[0])};
  for (size_t i = 1; i < shapes.size(); ++i) {
    CheckSameBut(along, shapes[0], shapes[i]);
    offsets.push_back(Select(along, offsets.back() + shapes[i - 1], offsets[0]));
  }
  return offsets;
}

Attrs StoreOf(const SourceNode& node) {
  const std::string& shared = node.String("shared_name");
  return {{"store", Cat(node.String("container"), '/', shared.empty() ? node.name() : shared)}};
}

Value Store(const SourceNode& node, std::string_view serializer) {
  const Value packed = node.builder().Lower(serializer, node.inputs(), {{"out_type", DType::kVariant}})[0];
  return ApplyHost("StoreSparse", {Reshape(packed, {-1, kStoredParts})}, StoreOf(node));
}

SliceMasks MasksOf(const SourceNode& node) {
  const auto read = [&](const char* name) { return static_cast<uint32_t>(node.Int(name)); };
  return {read("begin_mask"), read("end_mask"), read("ellipsis_mask"), read("new_axis_mask"),
          read("shrink_axis_mask")};
}

}  // namespace

void AddOtherArrayLowerings(Lowerings& ops) {
  ops.Lower("Bitcast", [](SourceNode& node) { return Apply(op::Bitcast{node.Type("type")}, node.inputs()); });

  for (const char* name : {"Shape", "ShapeN"}) {
    ops.Lower(name, [](SourceNode& node) {
      Values shapes;
      for (const Value x : node.inputs()) shapes.push_back(ShapeOf(x, node.Type("out_type")));
      return shapes;
    });
  }
  ops.Lower("Size", [](SourceNode& node) {
    return AsScalar(ShapeOf(Flatten(node.input(0)), node.Type("out_type")));
  });
  ops.Lower("Rank", [](Value x) { return AsScalar(ShapeOf(ShapeOf(x), DType::kInt32)); });
  ops.Lower("EnsureShape",
            [](SourceNode& node) { return EnsureShape(node.input(0), node.Get<Shape>("shape")); });
  ops.Lower("Reshape", [](Value x, Value shape) { return Reshape(x, shape); });
  ops.Lower("ExpandDims", [](SourceNode& node) { return ExpandDims(node.input(0), node.ConstantInt(1)); },
            {.needs = {.constants = {1}}});
  ops.Lower("Squeeze", [](SourceNode& node) { return Squeeze(node.input(0), node.Ints("squeeze_dims")); });

  ops.Lower("ConcatOffset", LowerConcatOffset);

  ops.Lower("AddSparseToTensorsMap",
            [](SourceNode& node) { return AsScalar(Store(node, "SerializeSparse")); });
  ops.Lower("AddManySparseToTensorsMap", [](SourceNode& node) { return Store(node, "SerializeManySparse"); });
  ops.Lower("TakeManySparseFromTensorsMap", [](SourceNode& node) {
    const Value packed = ApplyHost("TakeSparse", node.inputs(), StoreOf(node));
    return node.builder().Lower("DeserializeSparse", {packed}, {{"dtype", node.Type("dtype")}});
  });

  ops.Lower("StridedSlice",
            [](SourceNode& node) { return Apply(op::StridedSlice{MasksOf(node)}, node.inputs()); });
  ops.Lower("StridedSliceGrad", [](SourceNode& node) {
    const Value dy = node.input(4);
    return StridedUpdate(Zeros(node.input(0), dy.dtype()), node.inputs(), dy, MasksOf(node), false);
  });
  ops.Lower("TensorStridedSliceUpdate", [](SourceNode& node) {
    return StridedUpdate(node.input(0), node.inputs(), node.input(4), MasksOf(node), true);
  });
  for (const char* name : {"StridedSliceAssign", "ResourceStridedSliceAssign"}) {
    ops.Lower(name, [](SourceNode& node) {
      node.builder().Add(op::StridedAssign{MasksOf(node)}, node.inputs());
      return UpdatedReference(node);
    });
  }
}

}  // namespace runnel
