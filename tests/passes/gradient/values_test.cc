// Differentiating C++ functions, on both engines.
#include <cmath>

#include "runnel/gradient.h"
#include "support/graphs.h"

namespace runnel {
namespace {

struct Angle {
  double radians = 0;
};

}  // namespace

template <>
struct DifferentiableTraits<Angle> {
  using TangentVector = double;
  static void MoveAlong(Angle& angle, double turn) {
    angle.radians = std::fmod(angle.radians + turn, 2 * M_PI);
  }
  static auto ZeroTangentInitializer(const Angle& /*angle*/) {
    return [] { return 0.0; };
  }
};

namespace {

using F4 = Simd4<float>;
using absl::StatusCode;

static_assert(Differentiable<float> && Differentiable<Tensor> && Differentiable<Simd4<double>> &&
              Differentiable<Angle>);
static_assert(!Differentiable<int> && !Differentiable<Simd4<int>> && !Differentiable<std::tuple<float, int>>);
static_assert(std::same_as<TangentOf<F4>, F4> && sizeof(F4) == 16);
static_assert(
    std::same_as<TangentOf<std::tuple<std::vector<Angle>, F4>>, std::tuple<std::vector<double>, F4>>);

const F4 kLanes(1, 2, 4, 8);

auto Near(const F4& lanes) { return TensorNear(ToTensor(lanes), 1e-5); }

TEST(Differentiable, MovesAndMakesZeros) {
  const Tensor shared = Tensor::Vector<float>({1, 2});
  std::tuple value(shared, std::vector<double>{3});
  MoveAlong(value, {shared, {0.5}});
  EXPECT_THAT(std::get<0>(value), TensorEq(Tensor::Vector<float>({2, 4})));
  EXPECT_THAT(shared, TensorEq(Tensor::Vector<float>({1, 2})));
  EXPECT_EQ(std::get<1>(value)[0], 3.5);

  const auto zero = ZeroTangentInitializer(value);
  EXPECT_TRUE(std::get<0>(value).is_exclusive());
  EXPECT_THAT(zero(), testing::FieldsAre(TensorEq(Tensor::Vector<float>({0, 0})), testing::ElementsAre(0)));
  EXPECT_THROW(MoveAlong(std::get<0>(value), Tensor::Scalar(1.0F)), StatusError);
  EXPECT_THROW(MoveAlong(std::get<1>(value), {}), StatusError);
}

TEST(Simd4, ArithmeticPullsBack) {
  const auto f = [](const auto& args) {
    const auto& [a, b, s] = args;
    return std::tuple(a + b, a - s, a * b, s / b, -Splat(s), Sum(a));
  };
  const auto found = ValueWithPullback(f, std::tuple(F4(3), kLanes, 2.0F)).value();
  EXPECT_EQ(found.value,
            std::tuple(F4(4, 5, 7, 11), F4(1), F4(3, 6, 12, 24), F4(2, 1, 0.5, 0.25), F4(-2), 12));
  const F4 v(8, 16, 32, 64);
  const auto pull = [&](const decltype(found.value)& cotangent) { return found.pullback(cotangent).value(); };
  EXPECT_EQ(pull({v, 0, 0, 0, 0, 0}), std::tuple(v, v, 0));
  EXPECT_EQ(pull({0, v, 0, 0, 0, 0}), std::tuple(v, F4(), -120));
  EXPECT_EQ(pull({0, 0, v, 0, 0, 0}), std::tuple(v * kLanes, v * 3, 0));
  EXPECT_EQ(pull({0, 0, 0, v, 0, 0}), std::tuple(F4(), F4(-16, -8, -4, -2), 32));
  EXPECT_EQ(pull({0, 0, 0, 0, v, 5}), std::tuple(F4(5), F4(), -120));
}

TEST(Simd4, LanesAreReadAndWritten) {
  EXPECT_EQ(ValueWithPullback([](const auto& x) { return x[2]; }, kLanes)->pullback(7).value(),
            F4(0, 0, 7, 0));
  EXPECT_THAT(Gradient([](const auto& x) { return x[4]; }, kLanes).status(),
              IsError(StatusCode::kOutOfRange, "lane 4"));

  const auto write = [](const auto& x) { return WithLane(std::get<0>(x), 1, std::get<1>(x)); };
  EXPECT_EQ(ValueWithPullback(write, std::tuple(kLanes, 9.0F))->pullback({5, 6, 7, 8}).value(),
            std::tuple(F4(5, 0, 7, 8), 6));
  const auto assign = [](const auto& x) {
    Var y = x;
    y[0] = y[3];
    y[1] *= x[2];
    y[2] = 1;
    return Sum(y);
  };
  EXPECT_EQ(Gradient(assign, kLanes).value(), F4(0, 4, 2, 2));
}

TEST(Gradient, GoesThroughLoopsAndBranches) {
  const auto product = [](const auto& xs) {
    Var<double> y = 1;
    for (const auto& x : xs) y *= x > 0 ? Var(x) : Var(x * x);
    return y;
  };
  EXPECT_THAT(Gradient(product, std::vector<double>{2, -3, 5}).value(), testing::ElementsAre(45, -60, 18));

  // Each step reads the last twice, and there are more steps than the stack has room for.
  const auto chain = [](const auto& x) {
    Var y = x;
    for (int i = 0; i < 100'000; ++i) y = (y + y) / 2;
    return y;
  };
  EXPECT_EQ(Gradient(chain, 3.0).value(), 1);
}

TEST(Gradient, AnOuterArgumentIsAConstantToAnInnerGradient) {
  const auto outer = [](const auto& x) {
    return x * Gradient([&](const auto& y) { return x * y; }, 5.0).value();
  };
  EXPECT_EQ(Gradient(outer, 3.0).value(), 3);
}

TEST(Gradient, BothEnginesTakeOneFunction) {
  const auto steep = WithDerivative([](const auto& a, const auto& b) { return a + b; },
                                    [](const auto& dy, const auto& /*y*/, const auto& a, const auto& /*b*/) {
                                      return std::tuple(dy * a, dy * 3);
                                    });
  const auto f = [&](const auto& x) {
    return Sum(Sqrt(x) + Exp(-x) * Log(x) + Sin(x) * Cos(x) + Tanh(x) + steep(x, x));
  };
  F4 expected;
  for (int i = 0; i < 4; ++i) {
    const float x = kLanes[i];
    expected[i] = 0.5F / std::sqrt(x) + std::exp(-x) * (1 / x - std::log(x)) + std::cos(2 * x) +
                  1 / std::pow(std::cosh(x), 2.0F) + x + 3;
  }
  EXPECT_THAT(ToTensor(Gradient(f, kLanes).value()), Near(expected));
  EXPECT_THAT(Gradient(f, ToTensor(kLanes)).value(), Near(expected));
  EXPECT_NEAR(*ValueWithPullback(f, ToTensor(kLanes))->value.data<float>(), f(kLanes), 1e-4);
}

TEST(Gradient, TracesFloatsAlongWithTensors) {
  const auto f = [](const auto& x) { return std::get<0>(x)[0] * std::get<1>(x); };
  const std::tuple x(std::vector{Tensor::Vector<double>({1, 2}), Tensor::Scalar(7.0)}, 3.0);
  const auto [tensors, scale] = Gradient<double>(f, x).value();
  EXPECT_THAT(tensors,
              testing::ElementsAre(TensorEq(Tensor::Vector<double>({3, 3})), TensorEq(Tensor::Scalar(0.0))));
  EXPECT_EQ(scale, 3);
  EXPECT_THAT(Gradient(f, x).status(), IsError(StatusCode::kInvalidArgument, "expects float32"));
}

TEST(Gradient, TakesATypeOfOnesOwn) {
  const auto height =
      WithDerivative([](Angle angle) { return std::sin(angle.radians); },
                     [](double dy, double /*y*/, Angle angle) { return dy * std::cos(angle.radians); });
  EXPECT_DOUBLE_EQ(Gradient([&](const auto& angle) { return 2 * height(angle); }, Angle{1}).value(),
                   2 * std::cos(1.0));
}

TEST(Gradient, CallsAPlanThatAlsoTakesIntegers) {
  const std::function pick = [](Expr<int32_t> i, Expr<float> x) {
    return CallOp<float>("Gather", {x * x, i});
  };
  const Plan plan = CompileFunction(GraphFunction(pick), {{.name = "i", .dtype = DType::kInt32},
                                                          {.name = "x", .dtype = DType::kFloat32}})
                        .value();
  const auto f = [&](const auto& x) {
    return FromTensor<float>(CallPlan(plan, Tensor::Scalar(2), ToTensor(x)));
  };
  EXPECT_EQ(Gradient(f, kLanes).value(), F4(0, 0, 8, 0));
}

TEST(Gradient, CallsALoadedModel) {
  const Plan mlp = Model::Load("tests/passes/gradient/model")->Compile({.signature = "mlp"}).value();
  const F4 half(0.25, -0.625, 1, 0.375);
  const F4 expected = 2 * F4(-0.1848855, -0.1097403, -0.3220027, 0.4504684);  // TensorFlow's.
  const auto bridged = [&](const auto& x) {
    return FromTensor<float>(CallPlan(mlp, ToTensor(x * 2, {1, 4})));
  };
  EXPECT_THAT(ToTensor(Gradient(bridged, half).value()), Near(expected));
  EXPECT_THAT(
      Gradient([&](const auto& x) { return CallPlan(mlp, x * 2); }, ToTensor(half, {1, 4}))->View({4}),
      Near(expected));
  const auto unfit = [&](const auto& x) { return FromTensor<F4>(CallPlan(mlp, ToTensor(x))); };
  EXPECT_THAT(Gradient(unfit, half).status(), IsError(StatusCode::kInvalidArgument, "input x has shape [4]"));
}

}  // namespace
}  // namespace runnel
