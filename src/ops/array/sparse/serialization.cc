// Sparse tensors as triples of strings or variants, which can be batched like any dense tensor.
#include <array>

#include "core/environment.h"
#include "formats/tensor_proto.h"
#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/packed_tensors.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"
#include "ops/array/sparse/indices.h"
#include "runnel/proto/tensor.pb.h"

namespace runnel {
namespace {

constexpr int kParts = 3;
using Parts = std::array<Tensor, kParts>;  // The indices, the values and the shape.

absl::Status Pack(const Parts& parts, Tensor& out, int64_t row) {
  for (int i = 0; i < kParts; ++i) {
    const int64_t position = row * kParts + i;
    if (out.dtype() == DType::kVariant) {
      out.mutable_data<Handle>()[position] = std::make_shared<PackedTensor>(parts[i]);
    } else {
      proto::TensorProto message;
      RETURN_IF_ERROR(TensorToProto(parts[i], message));
      if (!message.SerializeToString(&out.mutable_data<std::string>()[position])) {
        return Invalid("a tensor of shape ", parts[i].shape(), " is too large to serialize");
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> UnpackPart(Context& context, const Tensor& packed, int64_t position) {
  if (packed.dtype() == DType::kVariant) {
    ASSIGN_OR_RETURN(const auto part, ObjectOf<PackedTensor>(packed.View({}, position)));
    return part->tensor;
  }
  proto::TensorProto message;
  if (!message.ParseFromString(packed.data<std::string>()[position])) {
    return Invalid("element ", position, " is not a serialized tensor");
  }
  return TensorFromProto(message, &context.environment().allocator());
}

absl::StatusOr<Parts> Unpack(Context& context, const Tensor& packed, int64_t row, DType dtype) {
  Parts parts;
  for (int i = 0; i < kParts; ++i) {
    ASSIGN_OR_RETURN(parts[i], UnpackPart(context, packed, row * kParts + i));
    const DType expected = i == 1 ? dtype : DType::kInt64;
    if (parts[i].dtype() != expected) {
      return Invalid("part ", i, " of sparse tensor ", row, " has dtype ", parts[i].dtype(), ", not ",
                     expected);
    }
  }
  RETURN_IF_ERROR(MeasureSparse(parts[0].shape(), parts[1].shape(), parts[2].shape()).status());
  return parts;
}

void ExpectPackedType(DType dtype) {
  Require(dtype == DType::kString || dtype == DType::kVariant, "a sparse tensor cannot be packed as ", dtype);
}

struct SerializeSparse {
  static SerializeSparse Parse(NodeSpec& node) {
    ExpectPackedType(node.Type("out_type"));
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& indices, const Shape& values, const Shape& shape) {
    RETURN_IF_ERROR(MeasureSparse(indices, values, shape).status());
    return Shape{kParts};
  }
  static absl::Status Run(Context& /*context*/, const Tensor& indices, const Tensor& values,
                          const Tensor& shape, Tensor& out) {
    return Pack({indices, values, shape}, out, 0);
  }
};

// Packs each item of the first axis.
struct SerializeManySparse {
  static SerializeManySparse Parse(NodeSpec& node) {
    ExpectPackedType(node.Type("out_type"));
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& indices, const Shape& values, const Operand& shape) {
    ASSIGN_OR_RETURN(const SparseSizes sizes, MeasureSparse(indices, values, shape.shape));
    if (Known(sizes.rank) && sizes.rank < 2)
      return Invalid("the rank must be 2 or more, but it is ", sizes.rank);
    ASSIGN_OR_RETURN(const Shape dense, ShapeFromSizes(shape, "the dense shape"));
    return Shape{DimOrUnknown(dense, 0), kParts};
  }
  static absl::Status Run(Context& context, const Tensor& indices, const Tensor& values, const Tensor& shape,
                          Tensor& out) {
    RETURN_IF_ERROR(CheckSparse(indices, values.shape(), shape));
    RETURN_IF_ERROR(CheckOrdered(indices));
    const int64_t rank = shape.size() - 1;
    ASSIGN_OR_RETURN(const Tensor inner, ReadStrided(context, Dims{values.size(), rank}, indices,
                                                     {1, {rank + 1, 1}}, {values.size(), rank}));
    const Tensor inner_shape = RowsOf(shape, 1, shape.size());
    for (int64_t row = 0, end = 0; row < out.dim(0); ++row) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      const int64_t begin = end;
      while (end < values.size() && IndexAt(indices, end)[0] == row) ++end;
      RETURN_IF_ERROR(Pack({RowsOf(inner, begin, end), RowsOf(values, begin, end), inner_shape}, out, row));
    }
    return absl::OkStatus();
  }
};

// Stacks the packed tensors along the leading axes of the input, in a shape that holds the largest.
struct DeserializeSparse {
  DType dtype;
  bool only_matrices;

  static DeserializeSparse Parse(NodeSpec& node) {
    ExpectPackedType(node.dtype(0));
    return {node.Type("dtype"), node.op() == "DeserializeManySparse"};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& packed) const {
    if (packed.rank() == 0 || !Compatible(DimOrUnknown(packed, -1), kParts) ||
        (only_matrices && !Compatible(packed.rank(), 2))) {
      return Invalid("packed sparse tensors cannot have shape ", packed);
    }
    return std::vector<Shape>{Shape::OfRank(2), Shape::OfRank(1), Shape::OfRank(1)};
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& packed, Tensor& indices, Tensor& values,
                   Tensor& shape) const {
    RETURN_IF_ERROR(Infer(packed.shape()).status());
    if (packed.size() == 0) return Invalid("there are no sparse tensors in shape ", packed.shape());
    std::vector<Parts> items(packed.size() / kParts);
    int64_t entries = 0;
    for (size_t i = 0; i < items.size(); ++i) {
      ASSIGN_OR_RETURN(items[i], Unpack(context, packed, static_cast<int64_t>(i), dtype));
      if (items[i][2].size() != items[0][2].size()) {
        return Invalid("sparse tensor ", i, " has rank ", items[i][2].size(), ", but the first has rank ",
                       items[0][2].size());
      }
      entries += items[i][1].size();
    }
    const int outer_rank = packed.rank() - 1;
    const int64_t inner_rank = items[0][2].size();
    ASSIGN_OR_RETURN(indices, context.Allocate(DType::kInt64, {entries, outer_rank + inner_rank}));
    ASSIGN_OR_RETURN(values, context.Allocate(dtype, {entries}));
    ASSIGN_OR_RETURN(shape, context.Zeros(DType::kInt64, {outer_rank + inner_rank}));
    int64_t* inner_sizes = std::copy_n(packed.shape().begin(), outer_rank, shape.mutable_data<int64_t>());
    auto* next = indices.mutable_data<int64_t>();
    Dims outer(outer_rank, 0);
    int64_t done = 0;
    for (const auto& [own_indices, own_values, own_shape] : items) {
      for (int64_t i = 0; i < inner_rank; ++i) inner_sizes[i] = std::max(inner_sizes[i], IntAt(own_shape, i));
      for (int64_t entry = 0; entry < own_values.size(); ++entry) {
        next = std::copy(outer.begin(), outer.end(), next);
        next = std::copy_n(IndexAt(own_indices, entry).begin(), inner_rank, next);
      }
      CopyElements(own_values, 0, values, done, own_values.size());
      done += own_values.size();
      for (int axis = outer_rank - 1; axis >= 0 && ++outer[axis] == packed.dim(axis); --axis) outer[axis] = 0;
    }
    return absl::OkStatus();
  }
};

}  // namespace

absl::StatusOr<std::vector<Tensor>> UnpackSparse(Context& context, const Tensor& packed) {
  if (packed.size() < kParts) return Invalid("there are no sparse tensors in shape ", packed.shape());
  ASSIGN_OR_RETURN(const Tensor values, UnpackPart(context, packed, 1));
  std::vector<Tensor> parts(kParts);
  RETURN_IF_ERROR(
      (DeserializeSparse{values.dtype(), false}.Run(context, packed, parts[0], parts[1], parts[2])));
  return parts;
}

void RegisterSparseSerializationOps(OpRegistry& ops) {
  ops.Host<SerializeSparse>("SerializeSparse");
  ops.Host<SerializeManySparse>("SerializeManySparse");
  ops.Host<DeserializeSparse>("DeserializeSparse");
  ops.Host<DeserializeSparse>("DeserializeManySparse");
}

}  // namespace runnel
