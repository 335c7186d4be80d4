#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "core/subnormals.h"
#include "devices/cpu/vector/agreement.h"
#include "devices/cpu/vector/instructions.h"

namespace runnel {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
const std::vector<float> kSpecial = {0,   -0.0F, 1,      -1,    0.5F,       0.49999997F, -1.5F,      2.5F, 3,
                                     -20, 88.7F, 1e-30F, 1e30F, 8388609.0F, kInfinity,   -kInfinity, kNan};

Tensor Floats(Shape shape, unsigned seed = 1, double low = -3, double high = 3) {
  return RandomTensor(DType::kFloat32, std::move(shape), seed, low, high);
}

double UnitsInLastPlace(float got, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (got == rounded || (std::isnan(got) && std::isnan(exact))) return 0;
  if (!std::isfinite(got) || !std::isfinite(rounded)) return kInfinity;
  if (got == 0 && std::abs(exact) < 0x1p-125) return 0;
  return std::abs(got - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

TEST(VectorMath, StaysWithinItsStatedError) {
  struct Function {
    OpId op;
    double (*exact)(double);
    double bound;
  };
  const Function functions[] = {
      {OpId::kSqrt, std::sqrt, 0.5},
      {OpId::kExp, std::exp, 2},
      {OpId::kExpm1, std::expm1, 5},
      {OpId::kLog, std::log, 2},
      {OpId::kLog1p, std::log1p, 3},
      {OpId::kTanh, std::tanh, 7},
      {OpId::kSigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 3},
      {OpId::kErf, std::erf, 9},
      {OpId::kErfc, std::erfc, 9},
      {OpId::kSin, std::sin, 3},
      {OpId::kCos, std::cos, 3},
  };
  std::vector<float> x = kSpecial;
  for (uint64_t bits = 1; bits >> 32 == 0; bits += 65521)
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  for (int i = -50000; i < 50000; ++i) x.push_back(static_cast<float>(i) * 2e-4F);
  x.resize(cpu::RoundUpToGranule(std::ssize(x)));
  std::vector<float> y(x.size());
  const cpu::Operand operands[] = {cpu::Operand::Array(x.data()), cpu::Operand::Array(y.data())};
  for (const Function& function : functions) {
    const cpu::Instruction code[] = {{cpu::Opcode::kLoad, 0},
                                     {.opcode = cpu::Opcode::kApply, .op = function.op},
                                     {cpu::Opcode::kStore, 1}};
    ForEachTarget([&] {
      {
        const FlushSubnormals flush;
        cpu::Interpret(sizeof(float), code, operands, std::ssize(x));
      }
      for (size_t i = 0; i < x.size(); ++i) {
        ASSERT_LE(UnitsInLastPlace(Flushed(y[i]), function.exact(Flushed(x[i]))), function.bound)
            << NameOf(function.op) << " at " << x[i];
      }
    });
  }
}

TEST(VectorMath, RoundsTheRootOfEverySignificandCorrectly) {
  std::vector<float> x(1 << 24), y(x.size()), roots(x.size());  // From 1 up to 4.
  for (uint32_t i = 0; i < x.size(); ++i) {
    x[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(1.0F) + i);
    roots[i] = std::sqrt(x[i]);
  }
  const cpu::Operand operands[] = {cpu::Operand::Array(x.data()), cpu::Operand::Array(y.data())};
  const cpu::Instruction code[] = {
      {cpu::Opcode::kLoad, 0}, {.opcode = cpu::Opcode::kApply, .op = OpId::kSqrt}, {cpu::Opcode::kStore, 1}};
  ForEachTarget([&] {
    cpu::Interpret(sizeof(float), code, operands, std::ssize(x));
    EXPECT_TRUE(y == roots);
  });
}

TEST(VectorMath, HasEveryElementwiseOpButTheListed) {
  using enum OpId;
  // The first two have opcodes of their own. The rest run on the portable kernels.
  const std::set<OpId> lacking = {kSelect,    kCast,       kFloorDiv,        kFloorMod,  kRem,
                                  kLeftShift, kRightShift, kPopulationCount, kNextAfter, kConj,
                                  kReal,      kImag,       kComplex,         kTan,       kAsin,
                                  kAcos,      kAtan,       kAtan2,           kSinh,      kCosh,
                                  kAsinh,     kAcosh,      kAtanh,           kErfinv,    kLgamma};
  for (const OpId op : kAllOps)
    EXPECT_EQ(cpu::CyclesToApply(op, DType::kFloat32) > 0, TraitsOf(op).elementwise && !lacking.contains(op))
        << NameOf(op);
}

TEST(Elementwise, SaturatesExactly) {
  const auto recipe = [](Builder&, const Values& x) {
    return Values{Tanh(x[0]), Erf(x[0]), Sigmoid(x[0] * 9)};
  };
  ExpectAgreement(recipe, {Tensor::Vector<float>({-1e30F, -15, 15, 1e30F})}, {});
}

TEST(Elementwise, AgreesOnSpecialValues) {
  const Tensor values = Tensor::Vector(kSpecial);
  const std::vector<Tensor> pairs = {values.View({values.size(), 1}), values};
  for (const OpId op : {OpId::kAdd, OpId::kSub, OpId::kMul, OpId::kDiv, OpId::kMaximum, OpId::kMinimum,
                        OpId::kEqual, OpId::kNotEqual, OpId::kLess, OpId::kLessEqual}) {
    SCOPED_TRACE(NameOf(op));
    // The second form has its right operand in the accumulator.
    const auto recipe = [op](Builder&, const Values& x) {
      return Values{Apply(op, x), Apply(op, {x[0], Select(Less(x[0], x[1]), x[0], x[1])})};
    };
    ExpectAgreement(recipe, pairs, {});
  }
  for (const OpId op : {OpId::kNeg, OpId::kAbs, OpId::kSign, OpId::kFloor, OpId::kCeil, OpId::kRound,
                        OpId::kSqrt, OpId::kIsNan, OpId::kIsFinite}) {
    SCOPED_TRACE(NameOf(op));
    ExpectAgreement([op](Builder&, const Values& x) { return Values{Apply(op, x)}; }, {values},
                    {{"elementwise"}});
  }
  const auto rounded = [](Builder&, const Values& x) {
    return Values{Rsqrt(x[0]), Pow(x[0], ScalarLike(x[0], 3))};
  };
  ExpectAgreement(rounded, {values}, {{"elementwise", "elementwise"}, 1e-6});
}

TEST(Elementwise, Broadcasts) {
  const std::pair<Shape, Shape> shapes[] = {{{3}, {}},
                                            {{31}, {31}},
                                            {{33}, {1}},
                                            {{129}, {129}},
                                            {{70001}, {70001}},
                                            {{5, 7}, {7}},
                                            {{9000, 3}, {3}},
                                            {{9000, 3}, {9000, 1}},
                                            {{41, 1500}, {1500}},
                                            {{3, 5000}, {5000}},
                                            {{41, 1}, {1, 1500}},
                                            {{7, 1, 9, 1}, {30, 1, 20}},
                                            {{6, 50, 33}, {6, 1, 33}},
                                            {{0, 4}, {4}},
                                            {{1, 1, 1}, {5}},
                                            {{2, 3}, {4}}};
  const auto recipe = [](Builder&, const Values& x) {
    const Value sum = x[0] + x[1];
    return Values{sum, (sum * x[1] - x[0]) * sum, Less(sum, x[1])};
  };
  for (const auto& [a, b] : shapes) ExpectAgreement(recipe, {Floats(a), Floats(b, 2)}, {});
}

TEST(Elementwise, GivesEachOutputItsOwnShapeWhenAnUnknownSizeIsOne) {
  const auto recipe = [](Builder&, const Values& x) { return Values{-x[0], -x[0] * x[1]}; };
  ExpectAgreement(recipe, {Floats({1, 5}), Floats({4, 5})}, {});
  ExpectAgreement(recipe, {Floats({4, 5}), Floats({4, 5})}, {{"elementwise"}});
}

TEST(Elementwise, ConvertsInputsAndCombinesMasks) {
  const auto recipe = [](Builder&, const Values& x) {
    const Value wide = Cast(x[0], DType::kFloat32);
    const Value large = Less(ScalarLike(wide, 40), wide);
    const Value mask = Or(And(large, x[1]), Not(Xor(large, Equal(large, x[1]))));
    return Values{Select(mask, wide / 127.5 - 1, Cast(mask, DType::kFloat32)), Select(large, mask, x[1])};
  };
  for (DType dtype : {DType::kUInt8, DType::kInt8, DType::kInt16, DType::kInt32, DType::kInt64}) {
    for (const Shape& mask : {Shape{23, 61}, Shape{61}, Shape{}}) {
      ExpectAgreement(recipe,
                      {RandomTensor(dtype, {23, 61}, 1, -100, 100), RandomTensor(DType::kBool, mask, 2)},
                      {{"elementwise"}});
    }
  }
}

// Random graphs reach the corners of grouping, of the reuse of temporaries and of overwriting inputs.
TEST(Elementwise, AgreesOnRandomGraphs) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    const auto recipe = [seed](Builder&, const Values& args) {
      std::mt19937 random(seed);
      Values values = args;
      const auto pick = [&] {
        return values[random() % 3 == 0 ? random() % values.size() : values.size() - 1 - random() % 3];
      };
      for (unsigned i = 0; i < 5 * seed + 3; ++i) {
        const Value a = pick();
        const Value b = pick();
        const Value choices[] = {a - b,         a * 0.5,
                                 Maximum(a, b), Select(Less(a, b), b, -a),
                                 Abs(a) + b,    a - Reduce(ReduceKind::kMax, b, {-1}, true)};
        values.push_back(choices[random() % std::size(choices)]);
      }
      return Values{values.back(), pick(), pick()};
    };
    SCOPED_TRACE(seed);
    ExpectAgreement(recipe, {Floats({9, 150}), Floats({9, 150}, 2), Floats({150}, 3)}, {});
  }
}

TEST(Reductions, Agree) {
  const std::pair<Shape, Axes> cases[] = {
      {{3}, {0}},        {{70001}, {0}},         {{37, 5}, {1}},         {{301, 2}, {1}},
      {{130, 3}, {1}},   {{37, 83}, {0}},        {{3, 20000}, {-1}},     {{2, 700, 300}, {1}},
      {{20000, 3}, {0}}, {{4, 5, 6, 7}, {0, 2}}, {{4, 5, 1, 7}, {1, 3}}, {{4, 0}, {1}},
      {{0, 4}, {1}}};
  for (const auto& test : cases) {
    for (const ReduceKind kind : {ReduceKind::kSum, ReduceKind::kMean, ReduceKind::kMax, ReduceKind::kMin}) {
      const auto recipe = [&](Builder&, const Values& x) {
        return Values{Reduce(kind, x[0], test.second, kind == ReduceKind::kMean)};
      };
      Tensor x = Floats(test.first, 1, 0, 2);
      ExpectAgreement(recipe, {x}, {{"reduce"}, 2e-6});
      if (x.size() == 0 || x.size() > 5000) continue;
      x.mutable_data<float>()[1] = kNan;
      x.mutable_data<float>()[x.size() - 1] = -kInfinity;
      ExpectAgreement(recipe, {x}, {{"reduce"}, 2e-6});
    }
  }
}

TEST(Softmax, Agrees) {
  std::vector<Tensor> inputs = {
      MakeTensor<float>({5, 2}, {-kInfinity, 1, -kInfinity, -kInfinity, 1, kNan, kInfinity, 0, -1e9F, 80})};
  for (const Shape& shape : {Shape{3}, Shape{5, 16}, Shape{300, 1}, Shape{301, 2}, Shape{150, 3},
                             Shape{35, 11}, Shape{2, 400, 77}, Shape{2, 30001}, Shape{0, 3}, Shape{3, 0}}) {
    inputs.push_back(Floats(shape, 1, -9, 9));
  }
  for (const Tensor& input : inputs) {
    ExpectAgreement([](Builder&, const Values& x) { return Values{Softmax(x[0])}; }, {input},
                    {{"softmax"}, 1e-6});
    ExpectAgreement([](Builder&, const Values& x) { return Values{LogSoftmax(x[0])}; }, {input},
                    {{"log-softmax"}, 2e-6});
  }
}

TEST(Normalization, IsRecognisedInEachArrangement) {
  struct Parts {
    Value x, mean, variance, scale, offset;
  };
  const std::pair<std::string, Value (*)(const Parts&)> arrangements[] = {
      {"layer-norm",
       [](const Parts& p) {
         const Value factor = Rsqrt(p.variance + 1e-3) * p.scale;
         return p.x * factor + (-p.mean * factor + p.offset);
       }},
      {"layer-norm",
       [](const Parts& p) {
         const Value factor = Rsqrt(p.variance + 1e-3) * p.scale;
         return p.x * factor + (p.offset - p.mean * factor);
       }},
      {"layer-norm",
       [](const Parts& p) { return p.scale * ((p.x - p.mean) / Sqrt(1e-3 + p.variance)) + p.offset; }},
      {"layer-norm", [](const Parts& p) { return (p.x - p.mean) * Rsqrt(p.variance + 1e-3); }},
      {"layer-norm",
       [](const Parts& p) {
         const Value drift = Reduce(ReduceKind::kMean, p.x - p.mean, {-1}, true);
         return (p.x - p.mean) * (Rsqrt(Maximum(p.variance - drift * drift, 0) + 1e-3) * p.scale) + p.offset;
       }},
      {"layer-norm",
       [](const Parts& p) {
         return (p.x - p.mean) *
                Rsqrt(Reduce(ReduceKind::kMean, p.x * p.x, {-1}, true) - p.mean * p.mean + 1e-3);
       }},
      {"rms-norm",
       [](const Parts& p) {
         return p.scale * (p.x * Rsqrt(Reduce(ReduceKind::kMean, p.x * p.x, {-1}, true) + 1e-6));
       }},
      // These two only look like one.
      {"", [](const Parts& p) { return p.x * Rsqrt(p.variance + 1e-3) * p.scale; }},
      {"", [](const Parts& p) { return (p.x * p.scale - p.mean) * Rsqrt(p.variance + 1e-3); }}};
  for (const auto& arrangement : arrangements) {
    for (const Shape& shape : {Shape{2, 5}, Shape{3, 211, 100}}) {
      const auto recipe = [&](Builder& builder, const Values& x) {
        const Value mean = Reduce(ReduceKind::kMean, x[0], {-1}, true);
        const Value variance = Reduce(ReduceKind::kMean, (x[0] - mean) * (x[0] - mean), {-1}, true);
        return Values{arrangement.second({x[0], mean, variance, builder.Const(Floats({shape.back()}, 2)),
                                          builder.Const(Floats({shape.back()}, 3))})};
      };
      Agreement agreement{.tolerance = 1e-5, .known_axes = 1};
      if (!arrangement.first.empty()) agreement.steps = {arrangement.first};
      ExpectAgreement(recipe, {Floats(shape, 1, -1, 4)}, agreement);
    }
  }
}

TEST(Normalization, IsRecognisedAsABatchWithAChannelForEachRow) {
  const auto recipe = [](Builder& builder, const Values& x) {
    const Value rows = ExpandDims(DimOf(x[0], 0), 0);
    const Value none = builder.Const(Floats({0}));
    const Value batch = Reshape(x[0], std::vector<int64_t>{1, -1, 50, 1});
    const Values inputs = {batch, Fill(rows, ScalarLike(batch, 2)), Fill(rows, ScalarLike(batch, 3)), none,
                           none};
    return Values{builder.Lower("FusedBatchNormV3", inputs, {{"data_format", "NCHW"}})[0]};
  };
  ExpectAgreement(recipe, {Floats({21, 50})}, {.tolerance = 1e-5});
  const std::shared_ptr<Session> session = MakeSession();
  Context context(session->environment());
  for (int64_t rows : {int64_t{21}, Shape::kUnknown}) {
    const auto graph =
        BuildGraph(context, std::vector{TensorType{DType::kFloat32, {rows, 50}}}, recipe, {}).value();
    const std::vector<std::string> steps = StepsOf(*session->Place(graph, context).value());
    EXPECT_THAT(steps, testing::Contains("layer-norm"));
    EXPECT_THAT(steps, testing::Not(testing::Contains(testing::HasSubstr("ranspose"))));
  }
}

TEST(Transpose, Agrees) {
  const std::pair<Shape, Axes> cases[] = {{{2, 3}, {1, 0}},
                                          {{67, 131}, {1, 0}},
                                          {{2, 9, 11, 300}, {0, 3, 1, 2}},
                                          {{2, 300, 9, 11}, {0, 2, 3, 1}},
                                          {{5, 6, 7, 8}, {3, 1, 0, 2}},
                                          {{8, 9, 1}, {2, 1, 0}},
                                          {{1401, 3}, {1, 0}},
                                          {{3, 1401}, {1, 0}},
                                          {{5, 2, 50}, {0, 2, 1}},
                                          {{5, 50, 2}, {0, 2, 1}},
                                          {{9, 4, 3}, {2, 1, 0}}};
  for (const auto& test : cases) {
    ExpectAgreement([&](Builder&, const Values& x) { return Values{Transpose(x[0], test.second)}; },
                    {Floats(test.first)}, {{"transpose"}});
  }
}

}  // namespace
}  // namespace runnel
