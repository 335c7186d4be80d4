// The rules of elementwise ops, and of batch normalisation, which is made of them.
#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/site.h"

namespace runnel::stablehlo {
namespace {

Arrays OverOperands(const Site& site, int64_t count, FunctionRef<Value(const Values&)> function) {
  RequireLength(site.operands().size(), count, "its operands");
  return {Elementwise(site.operands(), function)};
}

Rule CoreRule(OpId op, int64_t count) {
  return [=](const Site& site) {
    return OverOperands(site, count, [&](const Values& x) { return Apply(op, x); });
  };
}

Rule UnaryRule(Value (*function)(Value)) {
  return [=](const Site& site) {
    return OverOperands(site, 1, [&](const Values& x) { return function(x[0]); });
  };
}

Rule BinaryRule(Value (*function)(Value, Value)) {
  return [=](const Site& site) {
    return OverOperands(site, 2, [&](const Values& x) {
      Require(x[0].dtype() == x[1].dtype(), "its operands are ", x[0].dtype(), " and ", x[1].dtype());
      return function(x[0], x[1]);
    });
  };
}

Arrays LowerCompare(const Site& site) {
  constexpr int64_t kTotalOrder = 2;
  const int64_t direction = site.Int("comparison_direction");
  Require(direction >= 0 && direction <= static_cast<int64_t>(Direction::kLess), "there is no comparison ",
          direction);
  return OverOperands(site, 2, [&](const Values& x) {
    return Compare(static_cast<Direction>(direction), x[0], x[1], site.Int("compare_type") == kTotalOrder);
  });
}

Arrays LowerBitcast(const Site& site) {
  const Array& x = site.operand(0);
  const DType dtype = site.result().dtype;
  if (dtype == x.dtype()) return {x};
  const auto bitcast = [&](const Values& bits) { return Apply(op::Bitcast{dtype}, bits); };
  return {ElementSize(dtype) == ElementSize(x.dtype()) ? Elementwise({x}, bitcast)
                                                       : Array(bitcast({x.Dense()}))};
}

Arrays LowerMap(const Site& site) {
  Values inputs;
  for (const Array& x : site.operands()) {
    RequireSameSizes(x.sizes(), site.operand(0).sizes());
    inputs.push_back(x.Dense());
  }
  const Sizes& sizes = site.operand(0).sizes();
  const Values results = site.Body()(inputs);
  RequireLength(results.size(), 1, "its body's results");
  return {{results[0], sizes}};
}

// What the three ops of batch normalisation share. Values are dense, with the features last.
class BatchNormalization {
 public:
  explicit BatchNormalization(const Site& site) : site_(site) {
    const int64_t features = site.Int("feature_index");
    RequireAxes({features}, site.operand(0).rank(), "feature_index");
    layout_ = Chain(OtherAxes(site.operand(0).rank(), {features}), {features});
  }

  Value Image(size_t position) const {
    RequireSameSizes(site_.operand(position).sizes(), site_.operand(0).sizes());
    return site_.operand(position).Dense(layout_);
  }
  Value Vector(size_t position) const { return site_.operand(position).Dense(); }
  Value Total(ReduceKind kind, Value x) const { return Reduce(kind, x, AllAxes(std::ssize(layout_) - 1)); }
  Value InverseDeviation(Value variance) const {
    return Rsqrt(variance + site_.Get("epsilon", Attribute::Kind::kFloat).real);
  }
  Array Result(Value image) const { return {image, layout_, site_.operand(0).sizes()}; }
  Array Normalized(Value mean, Value variance) const {
    return Result((Image(0) - mean) * (Vector(1) * InverseDeviation(variance)) + Vector(2));
  }

 private:
  const Site& site_;
  Axes layout_;
};

Arrays LowerBatchNormTraining(const Site& site) {
  const BatchNormalization norm(site);
  const Value mean = norm.Total(ReduceKind::kMean, norm.Image(0)), distance = norm.Image(0) - mean;
  const Value variance = norm.Total(ReduceKind::kMean, distance * distance);
  return {norm.Normalized(mean, variance), Array(mean), Array(variance)};
}

Arrays LowerBatchNormGrad(const Site& site) {
  const BatchNormalization norm(site);
  const Value inverse = norm.InverseDeviation(norm.Vector(3)), dy = norm.Image(4);
  const Value unit = (norm.Image(0) - norm.Vector(2)) * inverse;
  const Value centered =
      dy - norm.Total(ReduceKind::kMean, dy) - unit * norm.Total(ReduceKind::kMean, dy * unit);
  return {norm.Result(centered * (norm.Vector(1) * inverse)), Array(norm.Total(ReduceKind::kSum, dy * unit)),
          Array(norm.Total(ReduceKind::kSum, dy))};
}

}  // namespace

void AddElementwiseRules(Rules& rules) {
  // clang-format off
  constexpr std::pair<const char*, OpId> kUnary[] = {
      {"abs", OpId::kAbs},            {"negate", OpId::kNeg},       {"not", OpId::kNot},
      {"ceil", OpId::kCeil},          {"floor", OpId::kFloor},      {"round_nearest_even", OpId::kRound},
      {"sqrt", OpId::kSqrt},          {"rsqrt", OpId::kRsqrt},      {"is_finite", OpId::kIsFinite},
      {"exponential", OpId::kExp},    {"log", OpId::kLog},          {"exponential_minus_one", OpId::kExpm1},
      {"log_plus_one", OpId::kLog1p}, {"logistic", OpId::kSigmoid}, {"tanh", OpId::kTanh},
      {"sine", OpId::kSin},           {"cosine", OpId::kCos},       {"tan", OpId::kTan},
      {"@chlo.erf", OpId::kErf},      {"@mhlo.erf", OpId::kErf},    {"@chlo.erfc", OpId::kErfc},
      {"@mhlo.tan", OpId::kTan}};
  constexpr std::pair<const char*, OpId> kBinary[] = {
      {"and", OpId::kAnd}, {"or", OpId::kOr}, {"xor", OpId::kXor}, {"atan2", OpId::kAtan2}, {"complex", OpId::kComplex}};
  constexpr std::pair<const char*, Value (*)(Value)> kUnaryFunctions[] = {
      {"real", Real},        {"imag", Imag},     {"sign", SignOf}, {"round_nearest_afz", RoundAwayFromZero},
      {"popcnt", CountOnes}, {"cbrt", CubeRoot}, {"count_leading_zeros", CountLeadingZeros}};
  constexpr std::pair<const char*, Value (*)(Value, Value)> kBinaryFunctions[] = {
      {"add", Sum},              {"subtract", Difference}, {"multiply", Times}, {"divide", Quotient},
      {"remainder", Remainder},  {"maximum", Greatest},    {"minimum", Least},  {"power", Power},
      {"shift_left", ShiftLeft}, {"shift_right_logical", ShiftRightLogical},
      {"shift_right_arithmetic", ShiftRightArithmetic}};
  // clang-format on
  for (const auto& [name, op] : kUnary) rules[name] = CoreRule(op, 1);
  for (const auto& [name, op] : kBinary) rules[name] = CoreRule(op, 2);
  for (const auto& [name, function] : kUnaryFunctions) rules[name] = UnaryRule(function);
  for (const auto& [name, function] : kBinaryFunctions) rules[name] = BinaryRule(function);

  rules["compare"] = LowerCompare;
  rules["select"] = [](const Site& site) {
    return OverOperands(site, 3, [](const Values& x) { return Choose(x[0], x[1], x[2]); });
  };
  rules["clamp"] = [](const Site& site) {
    return OverOperands(site, 3, [](const Values& x) { return Least(Greatest(x[1], x[0]), x[2]); });
  };
  rules["convert"] = [](const Site& site) { return Arrays{Converted(site.operand(0), site.result().dtype)}; };
  rules["bitcast_convert"] = LowerBitcast;
  rules["reduce_precision"] = [](const Site& site) {
    return OverOperands(site, 1, [&](const Values& x) {
      return ReducePrecision(x[0], site.Int("exponent_bits"), site.Int("mantissa_bits"));
    });
  };
  rules["map"] = LowerMap;
  rules["batch_norm_inference"] = [](const Site& site) {
    const BatchNormalization norm(site);
    return Arrays{norm.Normalized(norm.Vector(3), norm.Vector(4))};
  };
  rules["batch_norm_training"] = LowerBatchNormTraining;
  rules["batch_norm_grad"] = LowerBatchNormGrad;
}

}  // namespace runnel::stablehlo
