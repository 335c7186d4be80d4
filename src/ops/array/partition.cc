// Dealing a tensor's slices out to several tensors, and collecting them again.
#include <numeric>

#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

// The shape of the slice of `data` that belongs to each element of `labels`.
absl::StatusOr<Shape> SliceShape(const Shape& data, const Shape& labels) {
  if (!data.has_rank() || !labels.has_rank()) return Shape::UnknownRank();
  if (labels.rank() > data.rank() || !Compatible(SubShape(data, 0, labels.rank()), labels)) {
    return Invalid("the data's shape ", data, " does not begin with the indices' shape ", labels);
  }
  return SubShape(data, labels.rank());
}

struct DynamicPartition {
  int64_t count;

  static DynamicPartition Parse(NodeSpec& node) { return {node.Int("num_partitions")}; }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& data, const Shape& partitions) const {
    ASSIGN_OR_RETURN(const Shape slice, SliceShape(data, partitions));
    return std::vector<Shape>(count, Concatenate({Shape::kUnknown}, slice));
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, const Tensor& data, const Tensor& partitions, Outputs parts) const {
    ASSIGN_OR_RETURN(const Shape slice, SliceShape(data.shape(), partitions.shape()));
    std::vector<int64_t> starts(count + 1, 0);
    for (const int32_t part : partitions.values<int32_t>()) {
      if (part < 0 || part >= count) return Invalid("partition ", part, " is not in [0, ", count, ")");
      ++starts[part + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    ASSIGN_OR_RETURN(Tensor order, context.Allocate(DType::kInt64, {partitions.size()}));
    std::vector<int64_t> ends = starts;
    for (int64_t i = 0; i < partitions.size(); ++i) {
      order.mutable_data<int64_t>()[ends[partitions.data<int32_t>()[i]]++] = i;
    }
    const Tensor rows = data.View(Concatenate({partitions.size()}, slice));
    for (int64_t i = 0; i < count; ++i) {
      const auto taken = order.values<int64_t>().subspan(starts[i], ends[i] - starts[i]);
      ASSIGN_OR_RETURN(parts[i], TakeRows(context, rows, taken));
    }
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const Value partitions = backward.input(1);
    Builder& builder = partitions.builder();
    const Value positions = Iota(Cast(DimOf(Flatten(partitions), 0), DType::kInt32));
    Values inputs =
        builder.Lower("DynamicPartition", {positions, Flatten(partitions)}, {{"num_partitions", count}});
    for (int i = 0; i < count; ++i) inputs.push_back(backward.cotangent(i));
    backward.Add(
        0, Reshape(builder.Lower("DynamicStitch", inputs, {{"N", count}})[0], ShapeOf(backward.input(0))));
  }
};

// Its inputs are the tensors of indices, and then as many of data. Rows that no index names are zero.
struct DynamicStitch {
  static absl::StatusOr<Shape> Infer(Operands inputs) {
    const size_t count = inputs.size() / 2;
    Shape slice = Shape::UnknownRank();
    int64_t rows = 0;
    bool rows_known = true;
    for (size_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(const Shape own, SliceShape(inputs[count + i].shape, inputs[i].shape));
      ASSIGN_OR_RETURN(slice, Merge(slice, own));
      if (inputs[i].value == nullptr) {
        rows_known = false;
        continue;
      }
      for (const int32_t index : inputs[i].value->values<int32_t>()) {
        if (index < 0) return Invalid("index ", index, " is negative");
        rows = std::max(rows, int64_t{index} + 1);
      }
    }
    return Concatenate({rows_known ? rows : Shape::kUnknown}, slice);
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& context, Inputs inputs, Tensor& out) {
    ASSIGN_OR_RETURN(Shape shape, Infer(std::vector<Operand>(inputs.begin(), inputs.end())));
    if (inputs.empty()) return Invalid("there is nothing to stitch");
    ASSIGN_OR_RETURN(out, context.Zeros(inputs.back().dtype(), std::move(shape)));
    const size_t count = inputs.size() / 2;
    for (size_t i = 0; i < count; ++i) {
      ASSIGN_OR_RETURN(const Tensor rows, AsInt64(context, inputs[i]));
      ScatterRuns(inputs[count + i], rows.values<int64_t>(), SizeOfAxes(out.shape(), 1, out.rank()), out);
    }
    return absl::OkStatus();
  }
  static void Grad(Backward& backward) {
    const int count = static_cast<int>(backward.inputs().size()) / 2;
    for (int i = 0; i < count; ++i) backward.Add(count + i, Gather(backward.cotangent(), backward.input(i)));
  }
};

}  // namespace

void RegisterPartitionOps(OpRegistry& ops) {
  ops.Host<DynamicPartition>("DynamicPartition");
  ops.Host<DynamicStitch>("DynamicStitch");
  ops.Host<DynamicStitch>("ParallelDynamicStitch");
}

}  // namespace runnel
