// Evaluates nodes on formulas in x in place of numbers, so that each spelling of an activation has one form.
//
// Algebra can hide what a graph's author meant: x + 0 * x is not x at infinity, and (x + 1e8) - 1e8 rounds.
// So constants are moderate, like terms never meet, and the result must be one of a few known functions.
#include "devices/cpu/dense/curves.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>
#include <vector>

namespace runnel::cpu::dense {
namespace {

using Function = Curve::Function;

constexpr int kTerms = 4;
using Polynomial = std::array<double, kTerms>;  // The constant term first.

int Degree(const Polynomial& p) {
  int degree = kTerms - 1;
  while (degree >= 0 && p[degree] == 0) --degree;
  return degree;
}

// sum += a * b. False when that has too high a degree, or two terms of one degree would meet.
bool AddProduct(const Polynomial& a, const Polynomial& b, Polynomial& sum) {
  for (int i = 0; i < kTerms; ++i) {
    for (int j = 0; j < kTerms; ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= kTerms || sum[i + j] != 0) return false;
      sum[i + j] = a[i] * b[j];
    }
  }
  return true;
}

struct Call {
  Function function;
  Polynomial argument;
  Bounds bounds;
  bool operator==(const Call&) const = default;
};

// plain(x) + factor(x) * call(x).
struct Formula {
  Polynomial plain{};
  Polynomial factor{};
  std::optional<Call> call;

  static Formula Constant(double value) { return {.plain = {value}}; }
  static Formula Of(const Call& call) { return {.factor = {1}, .call = call}; }
  bool is_constant() const { return !call && Degree(plain) <= 0; }
};

std::optional<Formula> Sum(Formula a, const Formula& b, double sign) {
  if (a.call && b.call && a.call != b.call) return std::nullopt;
  if (!AddProduct(b.plain, {sign}, a.plain) || !AddProduct(b.factor, {sign}, a.factor)) return std::nullopt;
  if (b.call) a.call = b.call;
  return a;
}

std::optional<Formula> Times(const Formula& a, const Formula& b) {
  Formula product{.call = a.call ? a.call : b.call};
  const bool fits = !(a.call && b.call) && AddProduct(a.plain, b.plain, product.plain) &&
                    AddProduct(a.plain, b.factor, product.factor) &&
                    AddProduct(a.factor, b.plain, product.factor);
  return fits ? std::optional(product) : std::nullopt;
}

std::optional<Formula> Clamped(const Formula& value, const Formula& limit, bool is_low) {
  if (!limit.is_constant()) return std::nullopt;
  Call call = value.call.value_or(Call{Function::kClamp, value.plain});
  if (call.function != Function::kClamp) return std::nullopt;
  if (value.call && (Degree(value.plain) >= 0 || value.factor != Polynomial{1})) return std::nullopt;
  call.bounds.Narrow(static_cast<float>(limit.plain[0]), is_low);
  return Formula::Of(call);
}

std::optional<Formula> Evaluate(std::string_view op, const Formula& a) {
  constexpr std::pair<std::string_view, Function> kFunctions[] = {{"Sigmoid", Function::kSigmoid},
                                                                  {"Tanh", Function::kTanh},
                                                                  {"Erf", Function::kErf},
                                                                  {"Erfc", Function::kErfc}};
  if (op == "Neg") return Sum({}, a, -1);
  for (const auto& [name, function] : kFunctions) {
    if (op == name && !a.call) return Formula::Of({function, a.plain});
  }
  return std::nullopt;
}

std::optional<Formula> Evaluate(std::string_view op, const Formula& a, const Formula& b) {
  if (op == "Maximum" || op == "Minimum") {
    return a.is_constant() ? Clamped(b, a, op == "Maximum") : Clamped(a, b, op == "Maximum");
  }
  const auto is_immoderate = [](const Formula& operand) {
    const double size = std::abs(operand.plain[0]);
    return operand.is_constant() && !(size >= 0x1p-6 && size <= 0x1p6);
  };
  if (is_immoderate(a) || is_immoderate(b)) return std::nullopt;
  if (op == "Add" || op == "Sub") return Sum(a, b, op == "Add" ? 1 : -1);
  if (op == "Mul") return Times(a, b);
  if (!b.is_constant()) return std::nullopt;
  if (op == "Div") return Times(a, Formula::Constant(1 / b.plain[0]));
  if (op != "Pow" || (b.plain[0] != 2 && b.plain[0] != 3)) return std::nullopt;
  const std::optional<Formula> square = Times(a, a);
  return square && b.plain[0] == 3 ? Times(*square, a) : square;
}

std::optional<Formula> Evaluate(std::string_view op, const std::vector<Formula>& operands) {
  if (operands.size() > 2) return std::nullopt;
  return operands.size() == 1 ? Evaluate(op, operands[0]) : Evaluate(op, operands[0], operands[1]);
}

constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
constexpr float kGeluSlope = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr Curve kActivations[] = {
    {.function = Function::kSigmoid},
    {.function = Function::kTanh},
    {.function = Function::kErf},
    {.function = Function::kErfc},
    // Swish, and three spellings of GELU.
    {.function = Function::kSigmoid, .gated = true},
    {.function = Function::kSigmoid, .linear = 1.702F, .gated = true},
    {.function = Function::kErf, .linear = kRootHalf, .offset = 0.5F, .scale = 0.5F, .gated = true},
    {.function = Function::kErfc, .linear = -kRootHalf, .scale = 0.5F, .gated = true},
    {.function = Function::kTanh,
     .linear = kGeluSlope,
     .cubic = kGeluSlope * 0.044715F,
     .offset = 0.5F,
     .scale = 0.5F,
     .gated = true},
    // Hard swish.
    {.bounds = {0, 6}, .constant = 3, .scale = 1.0F / 6, .gated = true},
    {.bounds = {0, 1}, .constant = 0.5F, .linear = 1.0F / 6, .gated = true},
    {.bounds = {0, 1}, .constant = 0.5F, .linear = 0.2F, .gated = true},
};

// Authors write irrational constants to a few digits. The kernel uses theirs.
bool IsSpellingOf(const Curve& curve, const Curve& known) {
  const auto is_near = [](float a, float b) { return std::abs(a - b) <= 1e-3F * std::abs(b); };
  const bool is_plain = !known.gated;
  return curve.function == known.function && curve.gated == known.gated && curve.bounds == known.bounds &&
         curve.constant == known.constant && curve.offset == known.offset &&
         (is_plain ? curve.linear == 1 : is_near(curve.linear, known.linear)) &&
         is_near(curve.cubic, known.cubic) &&
         (known.function == Function::kClamp ? is_near(curve.scale, known.scale)
                                             : curve.scale == known.scale);
}

std::optional<Curve> AsActivation(const Formula& formula) {
  if (!formula.call) return std::nullopt;
  const Call& call = *formula.call;
  const int power = Degree(formula.factor);
  if (power < 0 || power > 1 || Degree(formula.plain) > power || call.argument[2] != 0) return std::nullopt;
  if (power == 1 && (formula.plain[0] != 0 || formula.factor[0] != 0)) return std::nullopt;
  const auto term = [](double value) { return value == 0 ? -0.0F : static_cast<float>(value); };
  const Curve curve{.function = call.function,
                    .bounds = call.bounds,
                    .constant = term(call.argument[0]),
                    .linear = static_cast<float>(call.argument[1]),
                    .cubic = static_cast<float>(call.argument[3]),
                    .offset = term(formula.plain[power]),
                    .scale = static_cast<float>(formula.factor[power]),
                    .gated = power == 1};
  const auto is_spelt = [&](const Curve& known) { return IsSpellingOf(curve, known); };
  return std::any_of(std::begin(kActivations), std::end(kActivations), is_spelt) ? std::optional(curve)
                                                                                 : std::nullopt;
}

// Select(0 < x, x, x * leak), or Maximum(x, x * leak) where that is the same. The kernel computes just that.
std::optional<Curve> MatchLeakyRelu(Fusion& fusion, Edge& x) {
  const std::vector<int> users = fusion.Users(x);
  const auto user_with = [&](std::string_view op) {
    const auto found = std::find_if(users.begin(), users.end(),
                                    [&](int id) { return fusion.IsFree(id) && fusion.node(id).op == op; });
    return found == users.end() ? -1 : *found;
  };
  const int product = user_with("Mul"), test = user_with("Less");
  const int choice = product < 0 ? -1 : fusion.SoleUser({product, 0});
  if (choice < 0) return std::nullopt;
  const std::vector<Edge>&factors = fusion.node(product).inputs, &options = fusion.node(choice).inputs;
  const std::optional<float> leak = fusion.Scalar(factors[factors[0] == x ? 1 : 0], x);
  if (!leak) return std::nullopt;
  if (choice == user_with("Select") && test >= 0 && users.size() == 3) {
    if (options != std::vector<Edge>{{test, 0}, x, {product, 0}} || fusion.SoleUser({test, 0}) != choice ||
        fusion.Scalar(fusion.node(test).inputs[0], x) != 0.0F) {
      return std::nullopt;
    }
    fusion.Take(test);
  } else if (choice != user_with("Maximum") || users.size() != 2 || !(*leak > 0 && *leak < 1)) {
    return std::nullopt;
  }
  fusion.Take(product);
  fusion.Take(choice);
  x = {choice, 0};
  return Curve{.function = Function::kLeak, .leak = *leak};
}

// Visits the uses of x, and of what follows from it, in the graph's order.
class Walk {
 public:
  Walk(const Fusion& fusion, Edge x) : fusion_(fusion), x_(x) { Define(x, {.plain = {0, 1}}); }

  // Evaluates the next node. False when it is beyond the formulas.
  bool Step() {
    if (pending_.empty()) return false;
    const int id = *std::min_element(pending_.begin(), pending_.end());
    if (!fusion_.IsFree(id)) return false;
    const Node& node = fusion_.node(id);
    std::vector<Formula> operands;
    for (Edge input : node.inputs) {
      const std::optional<Formula> operand = FormulaOf(input);
      if (!operand) return false;
      operands.push_back(*operand);
    }
    const std::optional<Formula> result = Evaluate(node.op, operands);
    if (!result) return false;
    std::erase(pending_, id);
    closed_ = pending_.empty();
    Define({id, 0}, *result);
    return true;
  }

  // Whether nothing but the last value is needed from here on.
  bool is_closed() const { return closed_; }
  const std::vector<std::pair<Edge, Formula>>& values() const { return values_; }

 private:
  void Define(Edge edge, const Formula& formula) {
    values_.emplace_back(edge, formula);
    const std::vector<int> users = fusion_.Users(edge);
    pending_.insert(pending_.end(), users.begin(), users.end());
  }

  std::optional<Formula> FormulaOf(Edge edge) const {
    for (const auto& [known, formula] : values_) {
      if (known == edge) return formula;
    }
    const std::optional<float> scalar = fusion_.Scalar(edge, x_);
    return scalar && std::isfinite(*scalar) ? std::optional(Formula::Constant(*scalar)) : std::nullopt;
  }

  const Fusion& fusion_;
  const Edge x_;
  std::vector<std::pair<Edge, Formula>> values_;
  std::vector<int> pending_;
  bool closed_ = false;
};

}  // namespace

std::optional<Curve> MatchCurve(Fusion& fusion, Edge& edge) {
  if (const std::optional<Curve> leaky = MatchLeakyRelu(fusion, edge)) return leaky;
  constexpr size_t kMaxNodes = 16;
  Walk walk(fusion, edge);
  std::optional<Curve> longest;
  size_t length = 0;
  while (walk.values().size() <= kMaxNodes && walk.Step()) {
    if (!walk.is_closed()) continue;
    if (const std::optional<Curve> curve = AsActivation(walk.values().back().second)) {
      longest = curve;
      length = walk.values().size();
    }
  }
  for (size_t index = 1; index < length; ++index) {
    edge = walk.values()[index].first;
    fusion.Take(edge.node);
  }
  return longest;
}

}  // namespace runnel::cpu::dense
