// Lowerings onto the ops of ops/linalg/factors.cc.
#include "ops/linalg/factors.h"

#include <limits>

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/linalg/precisely.h"
#include "ops/linalg/linalg_ops.h"
#include "ops/math/math_ops.h"

namespace runnel {

using namespace linalg;  // NOLINT(google-build-using-namespace)

namespace {

Value AsComplex(Value a) { return Cast(a, DType::kComplex128); }

// A real matrix with a negative eigenvalue has no real principal root.
Values LowerSquareRoot(const SourceNode& /*node*/, const Values& inputs) {
  const Value root = ApplyHost("MatrixRoot", {AsComplex(inputs[0])});
  if (kComplex.contains(inputs[0].dtype())) return {root};
  const auto largest = [](Value x) { return Reduce(ReduceKind::kMax, Abs(x), {-2, -1}, true); };
  return {KeepWhere(LessEqual(largest(Imag(root)), 1e-6 * largest(root)), Real(root),
                    std::numeric_limits<double>::quiet_NaN())};
}

}  // namespace

void AddFactorsLowerings(Lowerings& ops) {
  LowerPrecisely(ops, "Cholesky", true, [](const SourceNode& /*node*/, const Values& inputs) {
    return Values{CholeskyFactor(inputs[0])};
  });
  LowerPrecisely(ops, "CholeskyGrad", true, [](const SourceNode& /*node*/, const Values& inputs) {
    return Values{CholeskyGrad(LowerTriangle(inputs[0]), LowerTriangle(EnsureAlike(inputs[1], inputs[0])))};
  });
  LowerPrecisely(ops, "Lu", false, [](const SourceNode& node, const Values& inputs) {
    return node.builder().AddHost("Lu", inputs);
  });
  LowerPrecisely(ops, "Qr", false, [](const SourceNode& node, const Values& inputs) {
    return node.builder().AddHost("Qr", inputs, {{"full", node.Bool("full_matrices")}});
  });
  LowerPrecisely(ops, "Svd", true, [](const SourceNode& node, const Values& inputs) {
    return node.builder().AddHost(
        "Svd", inputs, {{"vectors", node.Bool("compute_uv")}, {"full", node.Bool("full_matrices")}});
  });
  LowerPrecisely(ops, "SelfAdjointEigV2", true, [](const SourceNode& node, const Values& inputs) {
    return Eigen(inputs[0], true, node.Bool("compute_v"));
  });
  // The first version gives the values as a row above the vectors.
  LowerPrecisely(ops, "SelfAdjointEig", true, [](const SourceNode& /*node*/, const Values& inputs) {
    const Values parts = Eigen(inputs[0], true, true);
    return Values{Concat({ExpandDims(parts[0], -2), parts[1]}, -2)};
  });
  LowerPrecisely(ops, "Eig", false, [](const SourceNode& node, const Values& inputs) {
    return Eigen(AsComplex(inputs[0]), false, node.Bool("compute_v"), kFloating.contains(inputs[0].dtype()));
  });
  LowerPrecisely(ops, "MatrixSquareRoot", false, LowerSquareRoot);
  LowerPrecisely(ops, "MatrixLogarithm", false, [](const SourceNode& /*node*/, const Values& inputs) {
    return Values{ApplyHost("MatrixLog", inputs)};
  });
}

}  // namespace runnel
