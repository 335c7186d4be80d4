#include "ops/linalg/linalg_ops.h"

#include <numeric>

#include "core/parallel.h"
#include "ops/array/rules.h"

namespace runnel::linalg {
namespace {

void FillWithIdentities(Tensor& out, int batch_rank) {
  FillElements(ScalarOf(out.dtype(), 0), out, 0, out.size());
  if (out.size() == 0 || out.rank() != batch_rank + 2 || out.dim(batch_rank) != out.shape().back()) return;
  const int64_t side = out.shape().back();
  const Tensor one = ScalarOf(out.dtype(), 1);
  for (int64_t row = 0; row < out.size() / side; ++row) CopyElements(one, 0, out, row * side + row % side, 1);
}

Value BandPart(Value a, int64_t below, int64_t above) {
  Builder& builder = a.builder();
  return builder.Lower("MatrixBandPart", {a, IntScalar(builder, below), IntScalar(builder, above)})[0];
}

}  // namespace

absl::StatusOr<Matrices> SquareMatrices(const Shape& shape) {
  ASSIGN_OR_RETURN(Matrices matrices, Matrices::Of(shape, "the input"));
  if (!Compatible(matrices.rows, matrices.columns))
    return Invalid("the matrices must be square, but their shape is ", shape);
  matrices.rows = matrices.columns = MergeDims(matrices.rows, matrices.columns);
  return matrices;
}

absl::Status ForEachMatrix(Context& context, Inputs inputs, Outputs outputs,
                           absl::Status (*function)(Given, Results)) {
  Shape batch;
  bool empty = false;
  for (const Tensor& input : inputs) {
    ASSIGN_OR_RETURN(batch, Broadcast(batch, SubShape(input.shape(), 0, input.rank() - 2)));
    empty = empty || input.size() == 0;
  }
  if (empty) {
    for (Tensor& out : outputs) FillWithIdentities(out, batch.rank());
    return absl::OkStatus();
  }
  int64_t elements = 0;
  for (const Tensor& input : inputs) elements += SizeOfAxes(input.shape(), input.rank() - 2, input.rank());
  for (const Tensor& out : outputs) elements += out.size() / batch.num_elements();

  const auto run = [&](int64_t begin, int64_t end) -> absl::Status {
    // Eigen allocates its own copies. This untouched block charges them to the session's budget.
    constexpr int64_t kCopies = 2;
    ASSIGN_OR_RETURN(const Tensor reserved, context.Allocate(inputs[0].dtype(), {kCopies, elements}));
    std::vector<Tensor> given(inputs.size());
    std::vector<Tensor> results(outputs.size());
    for (int64_t item = begin; item < end; ++item) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      for (size_t i = 0; i < inputs.size(); ++i) {
        const Shape& shape = inputs[i].shape();
        given[i] = inputs[i].View(SubShape(shape, shape.rank() - 2), MatrixOffset(shape, batch, item));
      }
      for (size_t i = 0; i < outputs.size(); ++i) {
        const Shape shape = SubShape(outputs[i].shape(), batch.rank());
        results[i] = outputs[i].View(shape, item * shape.num_elements());
      }
      RETURN_IF_ERROR(function(given, results));
    }
    return absl::OkStatus();
  };
  const double cost = 500 + static_cast<double>(elements) * static_cast<double>(inputs[0].shape().back());
  return TryParallelFor(context, batch.num_elements(), cost, run);
}

Value Adjoint(Value a) {
  Require(a.rank() >= 2, "a matrix must have rank 2 or more, but its shape is ", a.shape());
  Axes perm(a.rank());
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm[a.rank() - 2], perm.back());
  return Transpose(Conj(a), perm);
}

Value IdentityFor(Value a) {
  const Value positions = Iota(DimOf(a, -1));
  return Cast(Equal(ExpandDims(positions, 1), positions), a.dtype());
}

Value LowerTriangle(Value a) { return BandPart(a, -1, 0); }
Value UpperTriangle(Value a) { return BandPart(a, 0, -1); }

}  // namespace runnel::linalg
