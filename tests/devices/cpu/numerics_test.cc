// The rules of docs/numerics.md, each on an input that shows it, optimised and not, on every instruction set.
#include <cmath>
#include <limits>
#include <numbers>

#include "devices/cpu/dense/winograd_guard.h"
#include "devices/cpu/vector/agreement.h"

namespace runnel {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::IsNan;
using Floats = std::vector<float>;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr int64_t kSide = 24, kChannels = 16;

Floats FloatsOf(const Tensor& x) { return {x.values<float>().begin(), x.values<float>().end()}; }
Tensor Filled(const Shape& shape, float value) {
  return MakeTensor(shape, Floats(shape.num_elements(), value));
}
Tensor Uniform(const Shape& shape, unsigned seed, double low = -1, double high = 1) {
  return RandomTensor(DType::kFloat32, shape, seed, low, high);
}

Tensor Compute(const std::function<Value(Value)>& function, const Tensor& x, SessionOptions options = {}) {
  const auto recipe = [&](Builder& /*builder*/, const Values& args) { return Values{function(args[0])}; };
  return RunRecipe(recipe, {x}, std::move(options)).value()[0];
}

void ForEachWay(const std::function<Value(Value)>& function, const Tensor& x,
                const std::function<void(const Floats&)>& check) {
  check(FloatsOf(Compute(function, x, {.optimize = false})));
  ForEachTarget([&] { check(FloatsOf(Compute(function, x))); });
}

void Expect(const std::function<Value(Value)>& function, const Floats& x,
            const testing::Matcher<const Floats&>& matcher) {
  ForEachWay(function, MakeTensor({std::ssize(x), 1}, x), [&](const Floats& y) { EXPECT_THAT(y, matcher); });
}

// A product that gives its input, so that what follows can be fused with it.
Value Dense(Value x) { return MatMul(x, x.builder().Const(Filled({1, 1}, 1))); }

Value Convolve(Value x, const Tensor& filter, bool same = true) {
  return Conv(x, x.builder().Const(filter), {{1, 1}, {1, 1}, same, {0, 0, 0, 0}});
}

Tensor EvenFilter() { return Uniform({3, 3, kChannels, 16}, 1); }

template <class Element>
Tensor Image(const Element& element, int64_t batch = 1) {
  Tensor image = Uniform({batch, kSide, kSide, kChannels}, 2);
  for (int64_t i = 0; i < image.size(); ++i) {
    float& value = image.mutable_data<float>()[i];
    value = element(i / kChannels / kSide, i / kChannels % kSide, i % kChannels, value);
  }
  return image;
}

// Each output is within a small multiple of the sum of |weight * input| over its window, or is the same
// non-finite value.
void ExpectOwnWindowsAlone(const Tensor& image, const Tensor& filter) {
  const auto convolve = [&](Value x) { return Convolve(x, filter); };
  const auto magnitudes = [&](Value x) {
    return Conv(Abs(x), Abs(x.builder().Const(filter)), {{1, 1}, {1, 1}, true, {0, 0, 0, 0}});
  };
  const Floats right = FloatsOf(Compute(convolve, image, {.optimize = false}));
  const Floats terms = FloatsOf(Compute(magnitudes, image, {.optimize = false}));
  ForEachWay(convolve, image, [&](const Floats& y) {
    for (size_t i = 0; i < y.size(); ++i) {
      if (std::isfinite(right[i])) {
        ASSERT_NEAR(y[i], right[i], 1e-5 * terms[i]) << i;
      } else {
        ASSERT_THAT(y[i], testing::NanSensitiveFloatEq(right[i])) << i;
      }
    }
  });
}

TEST(Windows, AnOutlierStaysInItsOwn) {
  for (const float outlier : {1e3F, 1e10F, 3e38F, kInf, kNan}) {
    for (int64_t place = 8; place < 12; ++place) {  // Each place in a tile.
      const auto element = [&](int64_t y, int64_t x, int64_t c, float value) {
        return y == place && x == 19 - place && c == 3 ? outlier : value;
      };
      ExpectOwnWindowsAlone(Image(element), EvenFilter());
    }
  }
  const Tensor ones = Filled({3, 3, kChannels, 16}, 1);
  ForEachWay([&](Value x) { return Convolve(x, ones, false); },
             Image([](int64_t y, int64_t x, int64_t, float) { return y == 5 && x == 5 ? 1e10F : 1; }),
             [](const Floats& y) { EXPECT_EQ(y[0], 144); });
}

TEST(Windows, PaddingColumnsStayInTheirOwn) {
  ExpectOwnWindowsAlone(
      Image([](int64_t, int64_t x, int64_t, float value) { return x >= 17 ? -1e9F : value; }), EvenFilter());
}

TEST(Windows, OneInfinityOrNanReachesNine) {
  for (const float bad : {kInf, kNan}) {
    const Tensor image = Image([&](int64_t y, int64_t x, int64_t c, float value) {
      return y == 7 && x == 8 && c == 0 ? bad : value;
    });
    ForEachWay([](Value x) { return Convolve(x, EvenFilter()); }, image,
               [&](const Floats& y) {
                 const auto is_like = [&](float value) {
                   return std::isnan(bad) ? std::isnan(value) : std::isinf(value);
                 };
                 EXPECT_EQ(std::count_if(y.begin(), y.end(), is_like), 9 * 16);
                 EXPECT_EQ(
                     std::count_if(y.begin(), y.end(), [](float value) { return !std::isfinite(value); }),
                     9 * 16);
               });
  }
}

TEST(Windows, ALargeChannelWithSmallWeightsHidesNoOutlier) {
  Tensor filter = EvenFilter();
  for (int64_t i = 0; i < filter.size(); ++i) {
    if (i / 16 % kChannels < 8) filter.mutable_data<float>()[i] *= 1e-8F;
  }
  const auto element = [](int64_t y, int64_t x, int64_t c, float value) {
    return c < 8 ? value * 1e8F : y == 9 && x == 9 ? 1e6F : value;
  };
  ExpectOwnWindowsAlone(Image(element), filter);
}

TEST(Windows, SparseInputsAndMaskedFiltersKeepToTheirOwnTerms) {
  ExpectOwnWindowsAlone(
      Image([](int64_t, int64_t, int64_t, float value) { return value > 0.96F ? value : 0; }, 8),
      EvenFilter());
  Tensor causal = EvenFilter(), grouped = EvenFilter();
  std::fill(causal.mutable_data<float>() + causal.size() * 4 / 9,
            causal.mutable_data<float>() + causal.size(), 0.0F);
  ExpectOwnWindowsAlone(Image([](int64_t, int64_t, int64_t, float value) { return value; }), causal);
  for (int64_t i = 0; i < grouped.size(); ++i) {
    if ((i / 16 % kChannels < 8) != (i % 16 < 8)) grouped.mutable_data<float>()[i] = 0;
  }
  ExpectOwnWindowsAlone(Image([](int64_t, int64_t x, int64_t c, float value) {
                          return c < 8 && x % 4 != 0 ? value * 1e-6F : value;
                        }),
                        grouped);
}

TEST(Windows, ZerosGiveZeroAndSquaresAreNotNegative) {
  const Tensor half_blank =
      Image([](int64_t, int64_t x, int64_t, float value) { return x < 11 ? 100 * value : 0; });
  ExpectOwnWindowsAlone(half_blank, EvenFilter());
  const Tensor positive = Uniform({3, 3, kChannels, 16}, 1, 0, 1);
  ForEachWay([&](Value x) { return Sqrt(Convolve(x * x, positive) + 1e-6); }, half_blank,
             [](const Floats& y) { EXPECT_THAT(y, Each(testing::Ge(0.00099F))); });
}

TEST(Windows, ARowDependsOnNeitherItsNeighboursNorTheThreads) {
  const auto convolve = [](Value x) { return Convolve(x, EvenFilter()); };
  const auto spoilt_after = [](int64_t line) {
    return Image([=](int64_t y, int64_t x, int64_t,
                     float value) { return (y == 3 || y > line) && x % 7 == 0 ? 1e9F : value; },
                 3);
  };
  ForEachTarget([&] {
    const Tensor calm = Compute(convolve, spoilt_after(3 * kSide), {.threads = 1});
    for (const int threads : {1, 2, 5}) {
      EXPECT_THAT(RowOf(Compute(convolve, spoilt_after(kSide), {.threads = threads}), 0),
                  TensorEq(RowOf(calm, 0)));
    }
    const auto deep = [](Value x) { return MatMul(x, x.builder().Const(Uniform({3000, 40}, 1))); };
    const Tensor rows = Uniform({14, 3000}, 2), together = Compute(deep, rows, {.threads = 1});
    EXPECT_THAT(Compute(deep, rows, {.threads = 2}), TensorEq(together));
    EXPECT_THAT(Compute(deep, RowsOf(rows, 0, 1)), TensorEq(RowsOf(together, 0, 1)));
  });
}

// Or the tests above would pass with the method never used.
TEST(Windows, TheGuardAdmitsOrdinaryFiltersAndTiles) {
  const Tensor filter = EvenFilter(), image = Uniform({36, kChannels}, 2, 0, 1),
               blank = Filled({36, kChannels}, 0);
  ForEachTarget([&] {
    for (const int side : {2, 4}) {
      const cpu::dense::WinogradGuard& guard = cpu::dense::WinogradGuardFor(side);
      Floats importance(kChannels);
      ASSERT_TRUE(guard.survey(cpu::dense::Matrix::RowMajor(filter.data<float>(), 9 * kChannels, 16),
                               importance.data()));
      for (const Tensor& tile : {image, blank}) {
        std::vector<const float*> pixels(36);
        for (int64_t i = 0; i < 36; ++i) pixels[i] = tile.data<float>() + i * kChannels;
        EXPECT_TRUE(guard.admits(pixels.data(), kChannels, importance.data(), side, side));
      }
    }
  });
}

TEST(WholeNumbers, AMaskIsCountedExactly) {
  const Tensor mask = Image([](int64_t, int64_t, int64_t, float value) { return value > 0.9F ? 1.0F : 0; });
  Tensor signs = EvenFilter();
  for (float& weight : signs.mutable_values<float>()) weight = std::copysign(1.0F, weight);
  for (const Tensor& filter : {Filled({3, 3, kChannels, 16}, 1), signs}) {
    const auto count = [&](Value x) { return Convolve(x, filter); };
    const Floats right = FloatsOf(Compute(count, mask, {.optimize = false}));
    ForEachWay(count, mask, [&](const Floats& y) { EXPECT_EQ(y, right); });
  }
}

TEST(WholeNumbers, AQuantizedConvolutionIsExact) {
  const Tensor image = RandomTensor(DType::kUInt8, {1, kSide, kSide, kChannels}, 1, 200, 255);
  const Tensor filter = RandomTensor(DType::kUInt8, {3, 3, kChannels, 16}, 2, 200, 255);
  const Tensor low = Tensor::Scalar(0.0F), high = Tensor::Scalar(255.0F);
  const Attrs attrs = {{"strides", std::vector<int64_t>{1, 1, 1, 1}}, {"padding", "SAME"}};
  const auto in_integers = [&](Value x) {
    return Conv(Cast(x, DType::kInt32), Cast(x.builder().Const(filter), DType::kInt32),
                {{1, 1}, {1, 1}, true, {0, 0, 0, 0}});
  };
  ForEachTarget([&] {
    EXPECT_THAT(RunOp("QuantizedConv2D", {image, filter, low, high, low, high}, attrs).value()[0],
                TensorEq(Compute(in_integers, image)));
  });
}

TEST(Constants, NoneAbsorbsAnother) {
  const auto is_log_of_epsilon = ElementsAre(FloatNear(-18.42068F, 1e-4F));
  Expect([](Value x) { return Log(1 - Sigmoid(Dense(x)) + 1e-8); }, {20}, is_log_of_epsilon);
  Expect([](Value x) { return Log(Dense(x) - 1 + 1e-8); }, {1}, is_log_of_epsilon);
  Expect([](Value x) { return Dense(x) + 0x1.8p23 - 0x1.8p23; }, {0.3F, 2.6F}, ElementsAre(0, 3));
  Expect([](Value x) { return Tanh(Dense(x) * -1 + 0x1.8p23 - 0x1.8p23); }, {0.3F}, ElementsAre(0));
  const auto normalized = [](Value x) {
    return x * Rsqrt(Reduce(ReduceKind::kMean, x * x, {-1}, true) + 1e-3);
  };
  Expect([&](Value x) { return normalized(x) + 0x1.8p23 - 0x1.8p23; }, {0.01F}, ElementsAre(0));
}

TEST(Constants, ABiasAndAResidualComeAfterTheSum) {
  for (const int64_t depth : {2, 3000}) {
    Floats weights(depth * 3);
    std::fill_n(weights.begin(), 3, 1e4F);
    std::fill_n(weights.rbegin(), 3, -1e4F);
    const auto cancelling = [&](Value x) {
      return MatMul(x, x.builder().Const(MakeTensor({depth, 3}, weights)));
    };
    const auto check = [](const Floats& y) { EXPECT_THAT(y, Each(1e-8F)); };
    ForEachWay([&](Value x) { return cancelling(x) + 1e-8; }, Filled({12, depth}, 1), check);
    ForEachWay(
        [&](Value x) {
          return cancelling(x) +
                 Split(x, 1, 2, IntsConst(x.builder(), {1, -1}))[0] * x.builder().Const(Filled({3}, 1e-8F));
        },
        Filled({12, depth}, 1), check);
  }
}

TEST(Quotients, ABoxBlurKeepsEachGreyLevel) {
  Floats levels(256), pixels;
  for (int level = 0; level < 256; ++level)
    pixels.insert(pixels.end(), 9, levels[level] = static_cast<float>(level));
  const auto blur = [](Value x) {
    return Cast(Cast(Convolve(x, Filled({3, 3, 1, 1}, 1), false) / 9, DType::kUInt8), DType::kFloat32);
  };
  ForEachWay(blur, MakeTensor({256, 3, 3, 1}, pixels), [&](const Floats& y) { EXPECT_EQ(y, levels); });
}

TEST(SpecialValues, Survive) {
  Expect(
      [](Value x) {
        const Value z = Dense(x);
        return z + 0 * z;
      },
      {kInf, 2}, ElementsAre(IsNan(), 2));
  Expect([](Value x) { return 1 / (x + 0); }, {-0.0F, 0}, ElementsAre(kInf, kInf));
  Expect([](Value x) { return 1 / (x - -0.0); }, {-0.0F, 0}, ElementsAre(kInf, kInf));
  Expect([](Value x) { return Dense(x) * 0; }, {kInf}, ElementsAre(IsNan()));
  const auto negated = [](Value x) { return MatMul(x, x.builder().Const(Filled({1, 1}, 0.3F))) * -0.7; };
  Expect([&](Value x) { return 1 / negated(x); }, {0}, ElementsAre(-kInf));
  Expect([&](Value x) { return 1 / Maximum(negated(x), 0); }, {0}, ElementsAre(kInf));
  Expect([](Value x) { return 1 / Maximum(Dense(x) * 1e-30, 0); }, {-1e-30F}, ElementsAre(kInf));
}

TEST(SpecialValues, ASelectionDoesNotBecomeArithmetic) {
  const auto positive_or = [](double leak, bool multiplies) {
    return [=](Value x) {
      const Value h = Dense(x);
      return Select(Greater(h, ScalarLike(h, 0)), h, multiplies ? h * leak : ScalarLike(h, 0));
    };
  };
  Expect(positive_or(0, false), {kNan, -kInf, 2}, ElementsAre(0, 0, 2));
  Expect(positive_or(0, true), {kNan, -kInf, 2}, ElementsAre(IsNan(), IsNan(), 2));
  Expect(
      [](Value x) {
        const Value h = Dense(x);
        return Maximum(h, h * 0);
      },
      {kInf}, ElementsAre(IsNan()));
}

TEST(Polynomials, AreNotMultipliedOut) {
  Expect([](Value x) { return Sigmoid((Maximum(Dense(x), 0) - 1000.1) * 1000); }, {1000.099F},
         ElementsAre(FloatNear(0.273574F, 1e-6F)));
  Expect([](Value x) { return (Dense(x) - 1000.1) * 1000; }, {1000.099F}, ElementsAre(-0.9765625F));
}

TEST(Activations, StayWithinTheirStatedError) {
  struct Activation {
    Value (*spelling)(Value);
    double (*exact)(double);
  };
  constexpr double kRoot2 = std::numbers::sqrt2;
  const auto gelu = [](double x) { return x * std::erfc(-x / kRoot2) / 2; };
  const Activation activations[] = {
      {[](Value x) { return x * Sigmoid(x); }, [](double x) { return x / (1 + std::exp(-x)); }},
      {[](Value x) { return x * Sigmoid(1.702 * x); },
       [](double x) { return x / (1 + std::exp(-1.702 * x)); }},
      {[](Value x) { return 0.5 * x * (1 + Erf(x / kRoot2)); }, gelu},
      {[](Value x) { return 0.5 * x * Erfc(-x / kRoot2); }, gelu},
      {[](Value x) { return 0.5 * x * (1 + Tanh(0.7978845608 * (x + 0.044715 * (x * x * x)))); },
       [](double x) { return x * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2; }},
      {[](Value x) { return x * Minimum(Maximum(x + 3, 0), 6) / 6; },
       [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }},
  };
  Floats x = {kInf, -kInf, kNan};
  for (int i = -20000; i < 20000; ++i) x.push_back(static_cast<float>(i) * 1e-3F);
  for (int exponent = -100; exponent < 120; ++exponent)
    x.insert(x.end(), {std::ldexp(1.3F, exponent), std::ldexp(-1.7F, exponent)});
  for (const Activation& activation : activations) {
    ForEachWay([&](Value value) { return activation.spelling(Dense(value)); },
               MakeTensor({std::ssize(x), 1}, x),
               [&](const Floats& y) {
                 EXPECT_THAT(std::span(y).first(3), ElementsAre(kInf, IsNan(), IsNan()));
                 for (size_t i = 3; i < x.size(); ++i) {
                   ASSERT_NEAR(y[i], activation.exact(x[i]), 5e-7 * std::abs(x[i])) << x[i];
                   ASSERT_TRUE(x[i] > -110 || y[i] == 0) << x[i];
                 }
               });
  }
}

TEST(Subnormals, AreZeroInEveryKernelAndOnEveryThread) {
  const auto inverse_square = [](Value x) {
    return x.builder().Lower("DivNoNan", {ScalarLike(x, 1), x * x})[0];
  };
  for (const int64_t size : {1, 5, 200'000}) Expect(inverse_square, Floats(size, 1e-20F), Each(0));
  Expect([&](Value x) { return x + inverse_square(ScalarLike(x, 1e-20)); }, {0}, ElementsAre(0));  // Folded.
  for (const int64_t size : {1, 40}) {
    Expect([](Value x) { return Log(x); }, Floats(size, 1e-40F), Each(-kInf));
    Expect([](Value x) { return Dense(x) * 1e30; }, Floats(size, 1e-40F), Each(0));
  }
  const volatile float subnormal = 1e-40F;
  EXPECT_GT(subnormal * 2, 0) << "the caller's thread must be left as it was";
}

}  // namespace
}  // namespace runnel
