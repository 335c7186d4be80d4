// Checks for the TensorFlow ops that are stricter about shapes than the core ops they lower to.
#include <algorithm>

#include "ops/math/math_ops.h"

namespace runnel {
namespace {

Shape Compared(const Shape& shape, const op::EnsureAlike& likeness) {
  return SubShape(shape, 0, static_cast<int>(std::max<int64_t>(shape.rank() - likeness.ignored_axes, 0)));
}

bool CertainlyAlike(Value x, Value like, const op::EnsureAlike& likeness) {
  if (x == like || (likeness.or_scalar && x.rank() == 0)) return true;
  const Shape compared = Compared(x.shape(), likeness);
  return x.rank() == like.rank() && compared.is_static() && compared == Compared(like.shape(), likeness);
}

struct EnsureAlikeOp {
  static constexpr bool kMakesOwnOutputs = true;
  op::EnsureAlike likeness;

  static EnsureAlikeOp Parse(NodeSpec& node) { return {node.As<op::EnsureAlike>()}; }

  absl::StatusOr<Shape> Infer(const Shape& x, const Shape& like) const {
    if (!x.has_rank() || !like.has_rank() || (likeness.or_scalar && x.rank() == 0)) return x;
    if (x.rank() == like.rank() && Compatible(Compared(x, likeness), Compared(like, likeness))) {
      return likeness.ignored_axes == 0 ? Merge(x, like) : x;
    }
    if (likeness.ignored_axes > 0)
      return Invalid("shapes ", x, " and ", like, " differ in their leading axes");
    return Invalid("shape ", x, " must be ", likeness.or_scalar ? "[] or " : "", like,
                   ", as this op does not broadcast");
  }

  absl::Status Run(Context& /*context*/, Tensor x, const Tensor& like, Tensor& out) const {
    if (x.shape() != like.shape()) RETURN_IF_ERROR(Infer(x.shape(), like.shape()).status());
    out = std::move(x);
    return absl::OkStatus();
  }

  Values Simplify(const Values& inputs) const {
    return CertainlyAlike(inputs[0], inputs[1], likeness) ? Values{inputs[0]} : Values{};
  }

  static void Grad(Backward& backward) { backward.Add(0, backward.cotangent()); }
};

}  // namespace

Value EnsureAlike(Value x, Value like, const op::EnsureAlike& likeness) {
  if (CertainlyAlike(x, like, likeness)) return x;
  return Apply(likeness, {x, like});
}

Value EnsureRank(Value x, int rank) { return x.rank() == rank ? x : EnsureShape(x, Shape::OfRank(rank)); }

void RegisterShapeCheckOps(OpRegistry& ops) { ops.Core<EnsureAlikeOp>(OpId::kEnsureAlike); }

}  // namespace runnel
