// Products of other dtypes than float32, products whose rows are assembled, and what stands on them.
#include "devices/cpu/vector/agreement.h"

namespace runnel {
namespace {

using enum DType;

TEST(Products, AgreeInFloat64AndInt32) {
  const std::array<int64_t, 3> sizes[] = {{1, 70, 130}, {2, 9, 64}, {45, 1100, 21}, {300, 33, 1}, {7, 1, 50}};
  for (const DType dtype : {kFloat64, kInt32}) {
    const double range = dtype == kInt32 ? 2e9 : 1;
    const Agreement agreement = {{"matmul"}, dtype == kInt32 ? 0 : 1e-13};
    for (const auto& [rows, depth, columns] : sizes) {
      for (const bool transposed : {false, true}) {
        const Tensor a = RandomTensor(dtype, {2, rows, depth}, 1, -range, range);
        const Tensor b =
            RandomTensor(dtype, transposed ? Shape{columns, depth} : Shape{depth, columns}, 2, -range, range);
        ExpectAgreement(
            [&](Builder& builder, const Values& x) {
              return Values{MatMul(x[0], builder.Const(b), false, transposed)};
            },
            {a}, agreement);
        ExpectAgreement(
            [&](Builder&, const Values& x) { return Values{MatMul(x[0], x[1], false, transposed)}; }, {a, b},
            agreement);
        ExpectAgreement(
            [&](Builder&, const Values& x) { return Values{MatMul(x[0], x[0], transposed, !transposed)}; },
            {RandomTensor(dtype, {3, std::min(rows, int64_t{40}), columns}, 3, -range, range)}, agreement);
      }
    }
  }
}

TEST(Products, KeepNarrowWeightsNarrow) {
  const std::array<int64_t, 3> sizes[] = {{1, 301, 130}, {3, 64, 64}, {20, 2100, 21}, {600, 5, 3}};
  for (const DType dtype : {kInt8, kUInt8, kInt16, kFloat16, kBFloat16}) {
    const bool is_half = kHalves.contains(dtype);
    const double high = is_half ? 1 : dtype == kInt16 ? 32767 : dtype == kUInt8 ? 255 : 127;
    const double low = dtype == kUInt8 ? 0 : -high - 1;
    for (const auto& [rows, depth, columns] : sizes) {
      for (const bool transposed : {false, true}) {
        const Tensor b =
            RandomTensor(dtype, transposed ? Shape{columns, depth} : Shape{depth, columns}, 2, low, high);
        const auto recipe = [&](Builder& builder, const Values& x) {
          return Values{
              Apply(op::MatMul{false, transposed, is_half ? kFloat32 : kInt32}, {x[0], builder.Const(b)})};
        };
        ExpectAgreement(recipe, {RandomTensor(dtype, {rows, depth}, 1, low, high)},
                        {{"matmul"}, is_half ? 1e-5 : 0});
      }
    }
  }
}

TEST(Products, ReadGatheredAndJoinedRowsWhereTheyLie) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    const auto recipe = [dtype](Builder& builder, const Values& x) {
      const Value rows = Concat({Gather(x[0], x[1]), x[2], Gather(x[0], x[3])}, -1);
      return Values{MatMul(rows, builder.Const(RandomTensor(dtype, {45, 19}, 9)))};
    };
    const auto inputs = [dtype](int64_t count, int64_t table_rows, int64_t dense_rows) {
      return std::vector{RandomTensor(dtype, {table_rows, 20}, 1), RandomTensor(kInt32, {count}, 2, 0, 49),
                         RandomTensor(dtype, {dense_rows, 5}, 3), RandomTensor(kInt64, {count}, 4, 0, 49)};
    };
    for (const int64_t count : {0, 7, 1501})
      ExpectAgreement(recipe, inputs(count, 50, count), {{"matmul+concat+gather"}, 1e-5});
    ExpectAgreement(recipe, inputs(200, 40, 200), {});  // An index is out of range.
    ExpectAgreement(recipe, inputs(200, 50, 201), {});
  }
  const auto pointwise = [](Builder& builder, const Values& x) {
    const Window window = {{1, 1}, {1, 1}, true, {0, 0, 0, 0}};
    return Values{
        Maximum(Conv(Concat(x, 3), builder.Const(RandomTensor(kFloat32, {1, 1, 23, 8}, 9)), window), 0)};
  };
  ExpectAgreement(pointwise,
                  {RandomTensor(kFloat32, {2, 30, 31, 3}, 1), RandomTensor(kFloat32, {2, 30, 31, 20}, 2)},
                  {{"conv+concat+relu"}, 1e-5, 1});
}

// Symmetric and positive definite, with a diagonal that keeps any triangle well conditioned.
Tensor Dominant(int64_t batch, int64_t n) {
  Tensor a = RandomTensor(kFloat64, {batch, n, n}, 1);
  for (int64_t row = 0; row < batch * n; ++row) {
    double* const matrix = a.mutable_data<double>() + row / n * n * n;
    for (int64_t i = row % n, j = 0; j <= i; ++j)
      matrix[i * n + j] = i == j ? static_cast<double>(n) : matrix[j * n + i];
  }
  return a;
}

TEST(Solvers, Agree) {
  for (const auto& [batch, n, columns] : {std::array<int64_t, 3>{1, 32, 1}, {1, 131, 70}, {3, 45, 9}}) {
    const Tensor b = RandomTensor(kFloat64, {n, columns}, 2);
    ExpectAgreement([](Builder&, const Values& x) { return Values{Apply(OpId::kCholesky, x)}; },
                    {Dominant(batch, n)}, {{"cholesky"}, 1e-13});
    for (const SolveKind kind : {SolveKind::kLower, SolveKind::kUpper, SolveKind::kGeneral}) {
      const auto recipe = [kind](Builder&, const Values& x) {
        return Values{Apply(op::Solve{kind}, {Transpose(x[0], {0, 2, 1}), x[1]})};
      };
      // The general one must swap rows.
      const Tensor a =
          kind == SolveKind::kGeneral ? RandomTensor(kFloat64, {batch, n, n}, 3) : Dominant(batch, n);
      ExpectAgreement(recipe, {a, b}, {{"solve"}, 1e-10});
    }
  }
}

TEST(Solvers, LeaveSingularAndIndefiniteMatricesToThePortableKernels) {
  Tensor a = Dominant(1, 40);
  std::copy_n(a.data<double>(), 40, a.mutable_data<double>() + 40);
  a.mutable_data<double>()[40 * 40 - 1] = -1;
  ExpectAgreement([](Builder&, const Values& x) { return Values{Apply(OpId::kCholesky, x)}; }, {a}, {});
  ExpectAgreement(
      [](Builder&, const Values& x) {
        return Values{Apply(op::Solve{SolveKind::kGeneral}, {x[0], x[0]})};
      },
      {a}, {});
}

TEST(Attention, ALongMaskIsNeverWhole) {
  constexpr int64_t kLength = 2100;
  const Recipe recipe = [](Builder& builder, const Values& x) {
    const Value positions = Range(IntScalar(builder, 0), IntScalar(builder, kLength), IntScalar(builder, 1));
    const Value causal =
        ExpandDims(LessEqual(positions - ExpandDims(positions, 1), IntScalar(builder, 0)), 0);
    const Value mask = And(BroadcastTo(causal, IntsConst(builder, {2, kLength, kLength})), x[1]);
    return Values{
        MatMul(Softmax(Select(mask, MatMul(x[0], x[0], false, true), ScalarLike(x[0], -1e9))), x[0])};
  };
  const std::vector<Tensor> args = {RandomTensor(kFloat32, {2, kLength, 2}, 1),
                                    RandomTensor(kBool, {2, kLength, 1}, 2)};
  const Tensor expected = RunRecipe(recipe, args, {.optimize = false}).value()[0];
  const absl::StatusOr<std::vector<Tensor>> got =
      RunRecipe(recipe, args, {.threads = 2, .max_memory = 2 * kLength * kLength});
  ASSERT_TRUE(got.ok()) << got.status();
  EXPECT_THAT((*got)[0], TensorNear(expected, 1e-5));
}

TEST(Pooling, TheGradientGoesToTheFirstMaximum) {
  for (const PoolWindow& pool : {PoolWindow{{2, 2}, {{2, 2}, {1, 1}, false, {0, 0, 0, 0}}},
                                 PoolWindow{{3, 3}, {{2, 1}, {1, 1}, true, {0, 0, 0, 0}}}}) {
    const Shape pooled = pool.window.same ? Shape{3, 5, 11, 21} : Shape{3, 4, 5, 21};
    Tensor x = RandomTensor(kFloat32, {3, 9, 11, 21}, 1, -2, 2);
    for (float& value : x.mutable_values<float>()) value = value > 1.9F ? NAN : std::round(value);
    ExpectAgreement([&](Builder&, const Values& in) { return Values{Apply(op::MaxPoolGrad{pool}, in)}; },
                    {x, RandomTensor(kFloat32, pooled, 2)}, {{"max_pool_grad"}});
  }
}

TEST(Convolutions, ADilatedOneNeedsNoSpaceToBatch) {
  const auto recipe = [](Builder& builder, const Values& x) {
    const Value blocks = IntsConst(builder, {2, 3}, kInt32);
    const auto edges = [&](const std::vector<int32_t>& sizes) {
      return builder.Const(MakeTensor({2, 2}, sizes));
    };
    const Value batched = builder.Lower("SpaceToBatchND", {x[0], blocks, edges({2, 3, 3, 4})})[0];
    const Value filter = builder.Const(RandomTensor(kFloat32, {3, 3, 5, 4}, 2));
    const Value convolved = Conv(batched, filter, {{1, 1}, {1, 1}, false, {0, 0, 0, 0}});
    return builder.Lower("BatchToSpaceND", {convolved, blocks, edges({0, 1, 0, 1})});
  };
  const Tensor x = RandomTensor(kFloat32, {2, 9, 11, 5}, 1);
  ExpectAgreement(recipe, {x}, {.tolerance = 1e-5});
  const std::shared_ptr<Session> session = MakeSession();
  Context context(session->environment());
  const auto graph = BuildGraph(context, std::vector{TensorType{kFloat32, x.shape()}}, recipe, {}).value();
  EXPECT_THAT(StepsOf(*session->Place(graph, context).value()), testing::ElementsAre("conv", "Slice"));
}

}  // namespace
}  // namespace runnel
