// Evaluates nodes on formulas in x in place of numbers, so that each spelling of a function has one form.
#include "devices/cpu/dense/curves.h"

#include <algorithm>
#include <array>
#include <cmath>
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

// sum += a * b. False when that has too high a degree.
bool AddProduct(const Polynomial& a, const Polynomial& b, Polynomial& sum) {
  if (Degree(a) + Degree(b) >= kTerms) return false;
  for (int i = 0; i < kTerms; ++i) {
    for (int j = 0; i + j < kTerms; ++j) sum[i + j] += a[i] * b[j];
  }
  return true;
}

struct Call {
  Function function;
  Polynomial argument;
  Bounds bounds;
  double leak = 0;
  bool operator==(const Call&) const = default;
};

// plain(x) + factor(x) * call(x).
struct Formula {
  Polynomial plain{};
  Polynomial factor{};
  std::optional<Call> call;
  bool is_test = false;  // It stands for plain(x) > 0.

  static Formula Constant(double value) { return {.plain = {value}}; }
  static Formula Of(const Call& call) { return {.factor = {1}, .call = call}; }
  bool is_constant() const { return !call && Degree(plain) <= 0; }
};

std::optional<Formula> Sum(Formula a, const Formula& b, double sign) {
  if (a.call && b.call && a.call != b.call) return std::nullopt;
  AddProduct(b.plain, {sign}, a.plain);
  AddProduct(b.factor, {sign}, a.factor);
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

// x where it is positive, and a multiple of x elsewhere.
std::optional<Formula> Leaky(const Formula& value, const Formula& other) {
  if (value.call || other.call || value.plain != Polynomial{0, 1}) return std::nullopt;
  const double leak = other.plain[1];
  if (other.plain != Polynomial{0, leak}) return std::nullopt;
  return Formula::Of({.function = Function::kLeak, .argument = value.plain, .leak = leak});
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
  if (op == "Add" || op == "Sub") return Sum(a, b, op == "Add" ? 1 : -1);
  if (op == "Mul") return Times(a, b);
  if (op == "Less" && !a.call && Degree(a.plain) < 0 && !b.call)
    return Formula{.plain = b.plain, .is_test = true};
  if (op == "Maximum" && !a.is_constant() && !b.is_constant()) {
    return a.plain[1] > b.plain[1] ? Leaky(a, b) : Leaky(b, a);
  }
  if (op == "Maximum" || op == "Minimum") {
    return a.is_constant() ? Clamped(b, a, op == "Maximum") : Clamped(a, b, op == "Maximum");
  }
  if (!b.is_constant()) return std::nullopt;
  if (op == "Div") return Times(a, Formula::Constant(1 / b.plain[0]));
  if (op != "Pow" || (b.plain[0] != 2 && b.plain[0] != 3)) return std::nullopt;
  const std::optional<Formula> square = Times(a, a);
  return square && b.plain[0] == 3 ? Times(*square, a) : square;
}

std::optional<Formula> Evaluate(std::string_view op, const std::vector<Formula>& operands) {
  if (op == "Select")
    return operands[0].plain == operands[1].plain ? Leaky(operands[1], operands[2]) : std::nullopt;
  const auto is_test = [](const Formula& operand) { return operand.is_test; };
  if (operands.size() > 2 || std::any_of(operands.begin(), operands.end(), is_test)) return std::nullopt;
  return operands.size() == 1 ? Evaluate(op, operands[0]) : Evaluate(op, operands[0], operands[1]);
}

std::optional<Curve> AsCurve(const Formula& formula) {
  if (formula.is_test) return std::nullopt;
  if (!formula.call)
    return Degree(formula.plain) == 1 ? AsCurve(Formula::Of({Function::kClamp, formula.plain}))
                                      : std::nullopt;
  const Call& call = *formula.call;
  const int power = Degree(formula.factor);
  if (power < 0 || power > 1 || Degree(formula.plain) > power || call.argument[2] != 0) return std::nullopt;
  if (power == 1 && (formula.plain[0] != 0 || formula.factor[0] != 0)) return std::nullopt;
  const Curve curve{.function = call.function,
                    .bounds = call.bounds,
                    .leak = static_cast<float>(call.leak),
                    .constant = static_cast<float>(call.argument[0]),
                    .linear = static_cast<float>(call.argument[1]),
                    .cubic = static_cast<float>(call.argument[3]),
                    .offset = static_cast<float>(formula.plain[power]),
                    .scale = static_cast<float>(formula.factor[power]),
                    .gated = power == 1};
  const bool finite = std::isfinite(curve.constant + curve.linear + curve.cubic + curve.offset + curve.scale);
  return finite ? std::optional(curve) : std::nullopt;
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
  constexpr size_t kMaxNodes = 16;
  Walk walk(fusion, edge);
  std::optional<Curve> longest;
  size_t length = 0;
  while (walk.values().size() <= kMaxNodes && walk.Step()) {
    if (!walk.is_closed()) continue;
    if (const std::optional<Curve> curve = AsCurve(walk.values().back().second)) {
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
