// Ops that compute with vectors of sizes, mostly for the gradients that TensorFlow writes into graphs.
#include "graph/define.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

struct BroadcastArgs {
  static BroadcastArgs Parse(NodeSpec& node) {
    node.Expect(0, kIndices);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& a, const Shape& b) {
    ASSIGN_OR_RETURN(const int a_rank, AxisCount(a, "s0"));
    ASSIGN_OR_RETURN(const int b_rank, AxisCount(b, "s1"));
    return Shape{Known(a_rank) && Known(b_rank) ? std::max(a_rank, b_rank) : Shape::kUnknown};
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& /*context*/, const Tensor& a, const Tensor& b, Tensor& out) {
    ASSIGN_OR_RETURN(const Shape a_shape, ShapeFromSizes(a, "s0"));
    ASSIGN_OR_RETURN(const Shape b_shape, ShapeFromSizes(b, "s1"));
    ASSIGN_OR_RETURN(const Shape shape, Broadcast(a_shape, b_shape));
    out = IntVector(a.dtype(), shape.dims());
    return absl::OkStatus();
  }
};

// The axes of a broadcast along which each operand has size 1, or none at all when the shapes are equal.
struct BroadcastGradientArgs {
  static BroadcastGradientArgs Parse(NodeSpec& node) {
    node.Expect(0, kIndices);
    return {};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*a*/, const Shape& /*b*/) {
    return std::vector<Shape>(2, Shape::OfRank(1));
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& /*context*/, const Tensor& a, const Tensor& b, Tensor& a_axes,
                          Tensor& b_axes) {
    ASSIGN_OR_RETURN(const Shape a_shape, ShapeFromSizes(a, "s0"));
    ASSIGN_OR_RETURN(const Shape b_shape, ShapeFromSizes(b, "s1"));
    ASSIGN_OR_RETURN(const Shape shape, Broadcast(a_shape, b_shape));
    const auto repeated_axes = [&](const Shape& operand) {
      Dims axes;
      const int added = shape.rank() - operand.rank();
      for (int i = 0; i < shape.rank() && a_shape != b_shape; ++i) {
        if (i < added || operand[i - added] == 1) axes.push_back(i);
      }
      return IntVector(a.dtype(), axes);
    };
    a_axes = repeated_axes(a_shape);
    b_axes = repeated_axes(b_shape);
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterShapeArithmeticOps(OpRegistry& ops) {
  ops.Host<BroadcastArgs>("BroadcastArgs");
  ops.Host<BroadcastGradientArgs>("BroadcastGradientArgs");
}

}  // namespace runnel
