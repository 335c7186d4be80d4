// Reading and writing the diagonals of matrices.
#include "ops/array/diagonals.h"

#include "graph/define.h"
#include "ops/array/copy.h"
#include "ops/array/parts.h"

namespace runnel {
namespace {

struct DiagonalsOp {
  Band band;

  static DiagonalsOp Parse(NodeSpec& node) {
    node.ExpectSame(0, 1);
    return {Band::Read(node)};
  }
  absl::StatusOr<Shape> Infer(const Shape& x, const Shape& padding) const {
    RETURN_IF_ERROR(WithRank(padding, 0, "the padding value").status());
    return band.PackedShape(x);
  }
  absl::Status Run(Context& context, const Tensor& x, const Tensor& padding, Tensor& out) const {
    if (band.count() > 1) FillAll(context, padding, out);
    band.ForEach(x.shape(), out.shape(),
                 [&](const Dims& sizes, const Strided& matrix, const Strided& packed) {
                   CopyStrided(context, sizes, x, matrix, out, packed);
                 });
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    backward.Add(0, SetDiagonals(ZerosLike(backward.input(0)), backward.cotangent(), band));
  }
};

struct SetDiagonalsOp {
  Band band;

  static SetDiagonalsOp Parse(NodeSpec& node) {
    node.ExpectSame(0, 1);
    return {Band::Read(node)};
  }
  absl::StatusOr<Shape> Infer(const Shape& x, const Shape& diagonals) const {
    ASSIGN_OR_RETURN(const Shape expected, band.PackedShape(x));
    if (Compatible(expected, diagonals)) return x;
    return Invalid("matrices of shape ", x, " need diagonals of shape ", expected, ", not ", diagonals);
  }
  static constexpr bool kMakesOwnOutputs = true;
  absl::Status Run(Context& context, Tensor x, const Tensor& diagonals, Tensor& out) const {
    RETURN_IF_ERROR(Infer(x.shape(), diagonals.shape()).status());
    ASSIGN_OR_RETURN(out, MakeExclusive(context, std::move(x)));
    band.ForEach(out.shape(), diagonals.shape(),
                 [&](const Dims& sizes, const Strided& matrix, const Strided& packed) {
                   CopyStrided(context, sizes, diagonals, packed, out, matrix);
                 });
    return absl::OkStatus();
  }
  void Grad(Backward& backward) const {
    const Value dy = backward.cotangent();
    backward.Add(0, SetDiagonals(dy, ZerosLike(backward.input(1)), band));
    backward.Add(1, Diagonals(dy, ScalarLike(dy, 0), band));
  }
};

}  // namespace

Value Diagonals(Value x, Value padding, const Band& band) {
  return ApplyHost("Diagonals", {x, padding}, band.ToAttrs());
}

Value SetDiagonals(Value x, Value packed, const Band& band) {
  return ApplyHost("SetDiagonals", {x, packed}, band.ToAttrs());
}

void RegisterDiagonalOps(OpRegistry& ops) {
  ops.Private<DiagonalsOp>("Diagonals");
  ops.Private<SetDiagonalsOp>("SetDiagonals");
}

}  // namespace runnel
