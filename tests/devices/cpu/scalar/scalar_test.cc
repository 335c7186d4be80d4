#include <chrono>
#include <limits>
#include <random>

#include "core/dtypes.h"
#include "devices/cpu/vector/agreement.h"
#include "executor/callable.h"

namespace runnel {
namespace {

template <class T>
std::vector<Tensor> Extremes() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> values = {
      0, 1, static_cast<T>(-1), 7, static_cast<T>(-2.5), Limits::lowest(), Limits::max()};
  if (Limits::has_infinity) values.insert(values.end(), {Limits::infinity(), Limits::quiet_NaN()});
  std::vector<Tensor> tensors;
  for (T value : values) tensors.push_back(Tensor::Scalar(value));
  return tensors;
}

// Plans once, which ExpectAgreement would do for every pair of values.
void ExpectSameOnAll(const Recipe& recipe, const std::vector<Tensor>& values, double tolerance = 0) {
  ExpectAgreement(recipe, {values[1], values[1]}, {{"scalar"}, tolerance});
  const Callable fast(MakeSession({.threads = 1}), recipe);
  const Callable portable(MakeSession({.threads = 1, .optimize = false}), recipe);
  for (const Tensor& a : values) {
    for (const Tensor& b : values) {
      const auto got = fast.Run(std::vector{a, b});
      const auto expected = portable.Run(std::vector{a, b});
      ASSERT_EQ(got.status(), expected.status());
      if (got.ok()) {
        EXPECT_THAT((*got)[0], TensorNear((*expected)[0], tolerance)) << Summarize(a, 1) << Summarize(b, 1);
      }
    }
  }
}

TEST(ScalarMachine, AgreesOnExtremes) {
  for (const std::vector<Tensor>& values :
       {Extremes<float>(), Extremes<double>(), Extremes<int32_t>(), Extremes<int64_t>()}) {
    const DType dtype = values[0].dtype();
    std::vector<OpId> binary = {OpId::kAdd,      OpId::kSub,      OpId::kMul,      OpId::kDiv,
                                OpId::kFloorDiv, OpId::kFloorMod, OpId::kRem,      OpId::kMaximum,
                                OpId::kMinimum,  OpId::kEqual,    OpId::kNotEqual, OpId::kLess,
                                OpId::kLessEqual};
    std::vector<OpId> unary = {OpId::kNeg, OpId::kAbs};
    if (kIndices.contains(dtype)) {
      binary.insert(binary.end(), {OpId::kAnd, OpId::kOr, OpId::kXor});
    } else {
      unary.insert(unary.end(),
                   {OpId::kIsNan, OpId::kIsFinite, OpId::kFloor, OpId::kCeil, OpId::kRound, OpId::kSqrt,
                    OpId::kRsqrt, OpId::kExp, OpId::kExpm1, OpId::kLog, OpId::kLog1p, OpId::kSin, OpId::kCos,
                    OpId::kTanh, OpId::kSigmoid, OpId::kErf, OpId::kErfc});
    }
    for (const OpId op : binary) {
      SCOPED_TRACE(Cat(NameOf(op), " of ", dtype));
      ExpectSameOnAll([op](Builder&, const Values& x) { return Values{Apply(op, x)}; }, values);
    }
    for (const OpId op : unary) {
      SCOPED_TRACE(Cat(NameOf(op), " of ", dtype));
      ExpectSameOnAll([op](Builder&, const Values& x) { return Values{Apply(op, {x[0]})}; }, values, 2e-7);
    }
    for (DType to : {DType::kFloat32, DType::kFloat64, DType::kInt32, DType::kInt64, DType::kBool}) {
      SCOPED_TRACE(Cat(dtype, " to ", to));
      ExpectSameOnAll(
          [to](Builder&, const Values& x) { return Values{Cast(Select(Less(x[0], x[1]), x[0], x[1]), to)}; },
          values);
    }
  }
}

TEST(ScalarMachine, RunsALongChain) {
  const auto recipe = [](Builder&, const Values& x) {
    Value a = x[0];
    Value b = x[0] * 0.5;
    for (int i = 0; i < 400; ++i) a = std::exchange(b, Maximum(a * b, x[0]) - b);
    return Values{a, b};
  };
  ExpectAgreement(recipe, {Tensor::Scalar(0.3F)}, {{"scalar"}});
}

TEST(ScalarMachine, CarriesValuesThatReplaceEachOther) {
  const auto recipe = [](Builder& builder, const Values& x) {
    const auto step = [](const Values& v) {
      const Value sum = v[1] + v[2];
      return Values{v[0] - 1, v[2], sum, v[4], v[3], sum, v[5] * v[0] + sum * v[1]};
    };
    return builder.While(
        {x[0], x[0] + 1, x[0] + 2, x[0] + 3, x[0] + 4, x[0] + 5, x[0] + 6},
        [](const Values& v) { return Less(ScalarLike(v[0], 0), v[0]); }, step);
  };
  for (int64_t count : {0, 1, 2, 101}) {
    ExpectAgreement(recipe, {Tensor::Scalar(count)}, {{"scalar"}});
  }
}

TEST(ScalarMachine, NestsLoopsAndBranches) {
  const auto recipe = [](Builder& builder, const Values& x) {
    const Value zero = ScalarLike(x[0], 0);
    const auto collatz = [&](const Values& v) {
      const Value is_even = Equal(FloorMod(v[0], ScalarLike(zero, 2)), zero);
      return builder.If(
          is_even,
          [&] {
            return Values{v[0] / 2, v[1]};
          },
          [&] {
            return Values{v[0] * 3 + 1, v[1] + 1};
          });
    };
    const auto step = [&](const Values& v) {
      const Value odd_steps = builder.While(
          {v[0] + 1, zero}, [](const Values& w) { return Not(Equal(w[0], ScalarLike(w[0], 1))); },
          collatz)[1];
      // Pow has no instruction, and an index past the last branch takes that one.
      const auto choose = [&](int branch) {
        return Values{branch == 1 ? Pow(odd_steps, x[1]) : odd_steps * (branch + 2)};
      };
      return Values{v[0] + 1, v[1] + builder.Case(Rem(v[0], ScalarLike(zero, 5)) - 1, 3, choose)[0]};
    };
    return builder.While(
        {zero, zero}, [&](const Values& v) { return Less(v[0], x[0]); }, step);
  };
  ExpectAgreement(recipe, {Tensor::Scalar(40), Tensor::Scalar(3)}, {{"scalar"}});
  ExpectAgreement(recipe, {Tensor::Scalar(40), Tensor::Scalar(-3)}, {{"scalar"}});
}

// Recent float32 results are passed on apart from the registers, and no jump or trap may leave a stale one.
TEST(ScalarMachine, AgreesOnRandomLoops) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    const auto recipe = [seed](Builder& builder, const Values& x) {
      const auto step = [&](const Values& carried) {
        std::mt19937 random(seed);
        Values values(carried.begin() + 1, carried.end());
        const auto pick = [&] { return values[values.size() - 1 - random() % 3]; };
        for (unsigned i = 0; i < 3 * seed + 2; ++i) {
          const Value a = pick();
          const Value b = pick();
          const Value choices[] = {
              a - b,
              a * 0.5,
              Minimum(a, b),
              a / (Abs(b) + 1),
              Apply(OpId::kAtan2, {a, b}) + a,
              Cast(Cast(b * 1e12, DType::kInt32) / 1000000000, DType::kFloat32) - a,
              builder.If(
                  Less(a, b), [&] { return Values{b - a}; }, [&] { return Values{a * 0.25}; })[0] -
                  b};
          values.push_back(choices[random() % std::size(choices)]);
        }
        return Values{carried[0] - 1, values.back(), pick(), pick()};
      };
      return builder.While(
          x, [](const Values& v) { return Less(ScalarLike(v[0], 0), v[0]); }, step);
    };
    SCOPED_TRACE(seed);
    ExpectAgreement(
        recipe, {Tensor::Scalar(3), Tensor::Scalar(0.3F), Tensor::Scalar(-1.7F), Tensor::Scalar(2.1F)}, {});
  }
}

TEST(ScalarMachine, StopsAnEndlessLoopAtTheDeadline) {
  const auto recipe = [](Builder& builder, const Values& x) {
    return builder.While(
        x, [](const Values& v) { return Less(v[0], ScalarLike(v[0], 1)); },
        [](const Values& v) { return Values{v[0] * 0.5}; });
  };
  const Callable callable(MakeSession(), recipe);
  ASSERT_TRUE(callable.Run(std::vector{Tensor::Scalar(2.0F)}).ok());
  const RunOptions options{.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(10)};
  EXPECT_THAT(callable.Run(std::vector{Tensor::Scalar(0.0F)}, options).status(),
              IsError(absl::StatusCode::kDeadlineExceeded));
}

}  // namespace
}  // namespace runnel
