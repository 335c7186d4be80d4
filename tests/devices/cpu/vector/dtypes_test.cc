// The vector kernels on other dtypes than float32, and with their neighbours fused in.
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "core/subnormals.h"
#include "devices/cpu/vector/agreement.h"
#include "devices/cpu/vector/instructions.h"

namespace runnel {
namespace {

using enum DType;
using Exact = long double;

template <class T>
double UnitsOff(T got, Exact exact) {
  using Limits = std::numeric_limits<T>;
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(got) || std::isnan(exact)) return std::isnan(got) == std::isnan(exact) ? 0 : HUGE_VAL;
  if (std::signbit(got) != std::signbit(rounded)) return HUGE_VAL;
  if (got == rounded || (std::abs(got) < Limits::min() && std::abs(exact) < 2 * Limits::min())) return 0;
  if (!std::isfinite(got) || !std::isfinite(rounded)) return HUGE_VAL;
  return static_cast<double>(std::abs(got - exact) / std::ldexp(Exact{Limits::epsilon()}, std::ilogb(exact)));
}

template <class T>
void ExpectWithin(double bound, OpId op, std::vector<T> x, std::vector<T> a, Exact (*exact)(Exact, Exact)) {
  x.resize(cpu::RoundUpToGranule(std::ssize(x)));
  a.resize(x.size());
  std::vector<T> y(x.size());
  const cpu::Operand operands[] = {cpu::Operand::Array(x.data()), cpu::Operand::Array(a.data()),
                                   cpu::Operand::Array(y.data())};
  const cpu::Instruction code[] = {
      {cpu::Opcode::kLoad, 0}, {.opcode = cpu::Opcode::kApply, .a = 1, .op = op}, {cpu::Opcode::kStore, 2}};
  std::vector<Exact> expected(x.size());
  std::transform(x.begin(), x.end(), a.begin(), expected.begin(), exact);
  ForEachTarget([&] {
    {
      const FlushSubnormals flush;
      cpu::Interpret(sizeof(T), code, operands, std::ssize(x));
    }
    for (size_t i = 0; i < x.size(); ++i)
      ASSERT_LE(UnitsOff(y[i], expected[i]), bound) << NameOf(op) << " at " << x[i] << ", " << a[i];
  });
}

const std::vector<double> kEdges = {0,    -0.0, 1,  -1,    0.5, -2.5,     3,         -3,
                                    1e-9, 1e30, 20, -1e30, 709, HUGE_VAL, -HUGE_VAL, NAN};

TEST(VectorMath, Float64StaysWithinItsStatedError) {
  std::vector<double> x = kEdges;
  std::mt19937_64 random(1);
  for (int i = 0; i < 20000; ++i) {
    const auto any = std::bit_cast<double>(random());
    const double unit = std::ldexp(static_cast<double>(static_cast<int64_t>(random())), -63);
    x.insert(x.end(), {std::isnormal(any) ? any : 1, unit, 9 * unit, 720 * unit, i * M_PI_2});
  }
  ExpectWithin<double>(2, OpId::kExp, x, {}, [](Exact v, Exact) { return std::exp(v); });
  ExpectWithin<double>(4, OpId::kExpm1, x, {}, [](Exact v, Exact) { return std::expm1(v); });
  ExpectWithin<double>(2, OpId::kLog, x, {}, [](Exact v, Exact) { return std::log(v); });
  ExpectWithin<double>(3, OpId::kLog1p, x, {}, [](Exact v, Exact) { return std::log1p(v); });
  ExpectWithin<double>(5, OpId::kTanh, x, {}, [](Exact v, Exact) { return std::tanh(v); });
  ExpectWithin<double>(4, OpId::kSigmoid, x, {}, [](Exact v, Exact) { return 1 / (1 + std::exp(-v)); });
  ExpectWithin<double>(3, OpId::kSin, x, {}, [](Exact v, Exact) { return std::sin(v); });
  ExpectWithin<double>(3, OpId::kCos, x, {}, [](Exact v, Exact) { return std::cos(v); });
}

template <class T>
void ExpectPowersWithin(double bound) {
  std::vector<T> bases, exponents, whole_bases, whole_exponents;
  for (const double base : kEdges) {
    bases.insert(bases.end(), kEdges.size(), static_cast<T>(base));
    exponents.insert(exponents.end(), kEdges.begin(), kEdges.end());
  }
  std::mt19937 random(1);
  std::uniform_real_distribution<T> unit(-1, 1);
  for (int i = 0; i < 20000; ++i) {
    // The first exponent takes the result anywhere in its range.
    const T base = std::exp(unit(random) * (i % 2 == 0 ? 1 : 80));
    bases.insert(bases.end(), {base, base, -base});
    exponents.insert(exponents.end(),
                     {unit(random) * std::log(std::numeric_limits<T>::max()) / std::log(base),
                      unit(random) * 4, std::round(unit(random) * 20)});
  }
  const auto power = [](Exact base, Exact exponent) { return std::pow(base, exponent); };
  ExpectWithin<T>(bound, OpId::kPow, bases, exponents, power);
  for (int root = 1; root < 14; ++root) {
    for (int halves = 0; halves < 7; ++halves) {
      whole_bases.push_back(static_cast<T>(root * root));
      whole_exponents.push_back(static_cast<T>(halves) / 2);
    }
  }
  ExpectWithin<T>(0, OpId::kPow, whole_bases, whole_exponents, power);
}

TEST(VectorMath, PowersAreCloseAndWholeOnesExact) {
  ExpectPowersWithin<float>(1);
  ExpectPowersWithin<double>(16);
}

const DType kLaneDTypes[] = {kBool,  kInt8,    kUInt8,    kInt16,   kUInt16, kInt32,
                             kInt64, kFloat16, kBFloat16, kFloat32, kFloat64};

// Numbers at the ends of each dtype's range, and ties of the narrow floats, in that dtype.
Tensor Awkward(DType dtype) {
  std::vector<double> values = kEdges;
  for (const double limit :
       {128.0, 256.0, 2048.0, 32768.0, 65520.0, 0x1p24, 0x1p31, 0x1p63, 0x1p-14, 0x1p-24}) {
    for (const double near : {limit - 1, limit, limit + 1, limit + 3, limit * 1.5})
      values.insert(values.end(), {near, -near});
  }
  const Recipe cast = [dtype](Builder&, const Values& x) { return Values{Cast(x[0], dtype)}; };
  return RunRecipe(cast, {Tensor::Vector(values)}, {.optimize = false}).value()[0];
}

TEST(Elementwise, CastsBetweenAnyTwoDTypes) {
  for (const DType from : kLaneDTypes) {
    for (const DType to : kLaneDTypes) {
      SCOPED_TRACE(Cat(from, " to ", to));
      // The first is converted as it is fetched, and the second in the registers.
      const auto recipe = [to](Builder&, const Values& x) {
        return Values{Cast(x[0], to), Cast(Select(x[1], x[0], ScalarLike(x[0], 1)), to)};
      };
      ExpectAgreement(recipe, {Awkward(from), RandomTensor(kBool, Awkward(from).shape(), 1)}, {});
    }
  }
}

TEST(Elementwise, ComputesInEveryDTypeAsThePortableKernelsDo) {
  using enum OpId;
  for (const DType dtype : std::span(kLaneDTypes).subspan(1)) {
    SCOPED_TRACE(Cat(dtype));
    const Tensor values = Awkward(dtype);
    const auto recipe = [dtype](Builder&, const Values& x) {
      Values results;
      for (const OpId op : {kAdd, kSub, kMul, kMaximum, kMinimum, kEqual, kNotEqual, kLess, kLessEqual})
        results.push_back(Apply(op, x));
      results.insert(results.end(), {Abs(x[1]), Sign(x[1]), Less(x[0] - x[1], x[1] * x[0])});
      if (!kUnsigned.contains(dtype)) results.push_back(-x[1]);
      if (kIntegers.contains(dtype)) results.push_back(Less(Not(Xor(And(x[0], x[1]), Or(x[0], x[1]))), x[1]));
      return results;
    };
    ExpectAgreement(recipe, {values.View({values.size(), 1}), values}, {});
    const auto chain = [](Builder&, const Values& x) {
      return Values{Select(Less(x[0], x[1]), x[0] * x[1] + x[0], Maximum(x[0] - x[1], 3))};
    };
    ExpectAgreement(chain, {RandomTensor(dtype, {50, 77}, 1, 0, 99), RandomTensor(dtype, {50, 77}, 2, 0, 99)},
                    {{"elementwise"}});
  }
}

TEST(Elementwise, AComplexMagnitudeNeitherOverflowsNorMissesAnInfinity) {
  const Tensor parts = Awkward(kFloat32);
  ExpectAgreement([](Builder&, const Values& x) { return Values{Abs(Complex(x[0], x[1]))}; },
                  {parts.View({parts.size(), 1}), parts}, {{"Complex", "magnitude"}, 1e-7});
}

TEST(Reductions, ReadAnElementwiseGroupPieceByPiece) {
  const Shape shape = {40, 300, 9};
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const Axes& axes : {Axes{2}, Axes{1}, Axes{0}, Axes{0, 2}, Axes{0, 1, 2}}) {
      for (const ReduceKind kind : {ReduceKind::kMean, ReduceKind::kMax}) {
        const auto recipe = [&](Builder&, const Values& x) {
          return Values{Reduce(kind, (x[0] - x[1]) * (x[0] - x[1]), axes)};
        };
        ExpectAgreement(recipe,
                        {RandomTensor(dtype, {shape[0], 1, shape[2]}, 1),
                         RandomTensor(dtype, {1, shape[1], shape[2]}, 2)},
                        {.tolerance = dtype == kFloat32 ? 1e-5 : 1e-13});
      }
    }
    const auto sum = [](Builder&, const Values& x) {
      return Values{Reduce(ReduceKind::kSum, Abs(x[0]), {1})};
    };
    for (const Shape& each : {Shape{3, 20000}, Shape{20000, 2}})
      ExpectAgreement(sum, {RandomTensor(dtype, each, 1)}, {{"elementwise+reduce"}, 1e-5});
  }
}

TEST(Softmax, AgreesInFloat64) {
  for (const Shape& shape : {Shape{5, 3}, Shape{70, 131}}) {
    const auto recipe = [](Builder&, const Values& x) { return Values{Softmax(x[0]), LogSoftmax(x[0])}; };
    ExpectAgreement(recipe, {RandomTensor(kFloat64, shape, 1, -9, 9)}, {{"softmax", "log-softmax"}, 1e-14});
  }
}

// Short rows are taken many at a time, and those that are left over one by one.
TEST(Reductions, AShortRowHasTheSameBitsWhereverItLies) {
  const Recipe recipe = [](Builder&, const Values& x) {
    return Values{Softmax(x[0]), LogSoftmax(x[0]), Reduce(ReduceKind::kMean, x[0], {1})};
  };
  for (const int64_t columns : {7, 21}) {
    const Tensor x = RandomTensor(kFloat32, {64, columns}, 1, -5, 5);
    const std::vector<Tensor> together = RunRecipe(recipe, {x}).value();
    for (int64_t row = 0; row < x.dim(0); row += 2) {
      const std::vector<Tensor> apart = RunRecipe(recipe, {RowsOf(x, row, row + 2)}).value();
      for (size_t i = 0; i < apart.size(); ++i)
        ASSERT_THAT(apart[i], TensorEq(RowsOf(together[i], row, row + 2)));
    }
  }
}

TEST(Segments, SumInTheGraphsOrderStraightFromTheTable) {
  for (const DType dtype : {kFloat32, kFloat64}) {
    for (const int64_t width : {1, 16, 37}) {
      const Tensor table = RandomTensor(dtype, {90, width}, 1), rows = RandomTensor(kInt32, {4000}, 2, 0, 89);
      Tensor ids = RandomTensor(kInt64, {4000}, 3, -2, 2999);
      const auto recipe = [](op::Segment how) {
        return [how](Builder& builder, const Values& x) {
          return Values{Apply(how, {Gather(x[0], x[1]), x[2], IntScalar(builder, 3000)})};
        };
      };
      ExpectAgreement(recipe({ReduceKind::kSum}), {table, rows, ids}, {{"gather+segment_sum"}});
      const auto plain = [](Builder& builder, const Values& x) {
        return Values{Apply(op::Segment{ReduceKind::kSum}, {x[0], x[1], IntScalar(builder, 3000)})};
      };
      ExpectAgreement(plain, {RandomTensor(dtype, {4000, width}, 4), ids}, {{"segment_sum"}});
      // These two are errors: a row out of range, and ids out of order.
      ExpectAgreement(recipe({ReduceKind::kSum}), {RowsOf(table, 0, 80), rows, ids}, {});
      ExpectAgreement(recipe({ReduceKind::kSum, true}), {table, rows, ids}, {});
      for (int64_t& id : ids.mutable_values<int64_t>()) id = std::abs(id);
      std::sort(ids.mutable_data<int64_t>(), ids.mutable_data<int64_t>() + ids.size());
      ExpectAgreement(recipe({ReduceKind::kMean, true}), {table, rows, ids}, {{"gather+segment_sum"}});
      const auto lookup = [](Builder& builder, const Values& x) {
        return Values{Apply(op::Segment{ReduceKind::kSum, true},
                            {Gather(x[0], x[1]), x[2], IntScalar(builder, 3000), x[3]})};
      };
      for (const int64_t listed : {90, 60})
        ExpectAgreement(lookup, {table, RowsOf(rows, 0, listed), ids, rows}, {{"gather+segment_sum"}});
    }
  }
}

}  // namespace
}  // namespace runnel
