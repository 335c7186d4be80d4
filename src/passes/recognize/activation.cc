// Evaluates nodes on formulas in x in place of numbers, so that each spelling of an activation has one form.
//
// Algebra can hide what a graph's author meant: x + 0 * x is not x at infinity, and (x + 1e8) - 1e8 rounds.
// So constants are moderate, like terms never meet, and the result must be one of a few known functions.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "passes/recognize/patterns.h"

namespace runnel {
namespace {

using Function = op::Activation::Function;
using ActivationKind = op::Activation::Kind;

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

struct Applied {
  Function function;
  Polynomial argument;
  Bounds bounds;
  bool operator==(const Applied&) const = default;
};

// plain(x) + factor(x) * call(x).
struct Formula {
  Polynomial plain{};
  Polynomial factor{};
  std::optional<Applied> call;

  static Formula Constant(double value) { return {.plain = {value}}; }
  static Formula Of(const Applied& call) { return {.factor = {1}, .call = call}; }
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
  Applied call = value.call.value_or(Applied{Function::kClamp, value.plain});
  if (call.function != Function::kClamp) return std::nullopt;
  if (value.call && (Degree(value.plain) >= 0 || value.factor != Polynomial{1})) return std::nullopt;
  call.bounds.Narrow(static_cast<float>(limit.plain[0]), is_low);
  return Formula::Of(call);
}

std::optional<Formula> Evaluate(OpId op, const Formula& a) {
  constexpr std::pair<OpId, Function> kFunctions[] = {{OpId::kSigmoid, Function::kSigmoid},
                                                      {OpId::kTanh, Function::kTanh},
                                                      {OpId::kErf, Function::kErf},
                                                      {OpId::kErfc, Function::kErfc}};
  if (op == OpId::kNeg) return Sum({}, a, -1);
  for (const auto& [name, function] : kFunctions) {
    if (op == name && !a.call) return Formula::Of({function, a.plain});
  }
  return std::nullopt;
}

std::optional<Formula> Evaluate(OpId op, const Formula& a, const Formula& b) {
  if (op == OpId::kMaximum || op == OpId::kMinimum) {
    return a.is_constant() ? Clamped(b, a, op == OpId::kMaximum) : Clamped(a, b, op == OpId::kMaximum);
  }
  const auto is_immoderate = [](const Formula& operand) {
    const double size = std::abs(operand.plain[0]);
    return operand.is_constant() && !(size >= 0x1p-6 && size <= 0x1p6);
  };
  if (is_immoderate(a) || is_immoderate(b)) return std::nullopt;
  if (op == OpId::kAdd || op == OpId::kSub) return Sum(a, b, op == OpId::kAdd ? 1 : -1);
  if (op == OpId::kMul) return Times(a, b);
  if (!b.is_constant()) return std::nullopt;
  if (op == OpId::kDiv) return Times(a, Formula::Constant(1 / b.plain[0]));
  if (op != OpId::kPow || (b.plain[0] != 2 && b.plain[0] != 3)) return std::nullopt;
  const std::optional<Formula> square = Times(a, a);
  return square && b.plain[0] == 3 ? Times(*square, a) : square;
}

std::optional<Formula> Evaluate(OpId op, const std::vector<Formula>& operands) {
  if (operands.size() > 2) return std::nullopt;
  return operands.size() == 1 ? Evaluate(op, operands[0]) : Evaluate(op, operands[0], operands[1]);
}

constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
constexpr float kGeluSlope = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
// Swish and its "quick GELU" form; GELU by erf, erfc and tanh; hard swish as MobileNetV3 and Keras spell it.
constexpr op::Activation kActivations[] = {
    {.kind = ActivationKind::kSwish, .function = Function::kSigmoid, .gated = true},
    {.kind = ActivationKind::kSwish, .function = Function::kSigmoid, .linear = 1.702F, .gated = true},
    {.kind = ActivationKind::kGelu,
     .function = Function::kErf,
     .linear = kRootHalf,
     .offset = 0.5F,
     .scale = 0.5F,
     .gated = true},
    {.kind = ActivationKind::kGelu,
     .function = Function::kErfc,
     .linear = -kRootHalf,
     .scale = 0.5F,
     .gated = true},
    {.kind = ActivationKind::kGelu,
     .function = Function::kTanh,
     .linear = kGeluSlope,
     .cubic = kGeluSlope * 0.044715F,
     .offset = 0.5F,
     .scale = 0.5F,
     .gated = true},
    {.kind = ActivationKind::kHardSwish, .bounds = {0, 6}, .constant = 3, .scale = 1.0F / 6, .gated = true},
    {.kind = ActivationKind::kHardSwish,
     .bounds = {0, 1},
     .constant = 0.5F,
     .linear = 1.0F / 6,
     .gated = true},
    {.kind = ActivationKind::kHardSwish, .bounds = {0, 1}, .constant = 0.5F, .linear = 0.2F, .gated = true},
};

// Authors write irrational constants to a few digits. The kernel uses theirs.
bool IsSpellingOf(const op::Activation& activation, const op::Activation& known) {
  const auto is_near = [](float a, float b) { return std::abs(a - b) <= 1e-3F * std::abs(b); };
  return activation.function == known.function && activation.gated == known.gated &&
         activation.bounds == known.bounds && activation.constant == known.constant &&
         activation.offset == known.offset && is_near(activation.linear, known.linear) &&
         is_near(activation.cubic, known.cubic) &&
         (known.function == Function::kClamp ? is_near(activation.scale, known.scale)
                                             : activation.scale == known.scale);
}

std::optional<op::Activation> AsActivation(const Formula& formula) {
  if (!formula.call) return std::nullopt;
  const Applied& call = *formula.call;
  const int power = Degree(formula.factor);
  if (power < 0 || power > 1 || Degree(formula.plain) > power || call.argument[2] != 0) return std::nullopt;
  if (power == 1 && (formula.plain[0] != 0 || formula.factor[0] != 0)) return std::nullopt;
  const auto term = [](double value) { return value == 0 ? -0.0F : static_cast<float>(value); };
  op::Activation activation{.function = call.function,
                            .bounds = call.bounds,
                            .constant = term(call.argument[0]),
                            .linear = static_cast<float>(call.argument[1]),
                            .cubic = static_cast<float>(call.argument[3]),
                            .offset = term(formula.plain[power]),
                            .scale = static_cast<float>(formula.factor[power]),
                            .gated = power == 1};
  for (const op::Activation& known : kActivations) {
    activation.kind = known.kind;
    if (IsSpellingOf(activation, known)) return activation;
  }
  return std::nullopt;
}

// Select(0 < x, x, x * leak), or with 0 <= x or Maximum(x, x * leak) where that is the same. The kernel
// computes just that.
std::optional<op::Activation> MatchLeakyRelu(NodeGroup& group, Edge& x) {
  const std::vector<int> users = group.Users(x);
  const auto user_with = [&](OpId op) {
    const auto found = std::find_if(users.begin(), users.end(),
                                    [&](int id) { return group.IsFree(id) && group.node(id).op == op; });
    return found == users.end() ? -1 : *found;
  };
  const int product = user_with(OpId::kMul);
  const int choice = product < 0 ? -1 : group.SoleUser({product, 0});
  if (choice < 0) return std::nullopt;
  const std::vector<Edge>&factors = group.node(product).inputs, &options = group.node(choice).inputs;
  const std::optional<float> leak = group.Scalar(factors[factors[0] == x ? 1 : 0], x);
  if (!leak) return std::nullopt;
  const bool is_fraction = *leak > 0 && *leak < 1;
  const int test = std::max(user_with(OpId::kLess), is_fraction ? user_with(OpId::kLessEqual) : -1);
  if (choice == user_with(OpId::kSelect) && test >= 0 && users.size() == 3) {
    if (options != std::vector<Edge>{{test, 0}, x, {product, 0}} || group.SoleUser({test, 0}) != choice ||
        group.Scalar(group.node(test).inputs[0], x) != 0.0F) {
      return std::nullopt;
    }
    group.Take(test);
  } else if (choice != user_with(OpId::kMaximum) || users.size() != 2 || !is_fraction) {
    return std::nullopt;
  }
  group.Take(product);
  group.Take(choice);
  x = {choice, 0};
  return op::Activation{.kind = ActivationKind::kLeakyRelu, .function = Function::kLeak, .leak = *leak};
}

// Visits the uses of x, and of what follows from it, in the graph's order.
class Walk {
 public:
  Walk(const NodeGroup& group, Edge x) : group_(group), x_(x) { Define(x, {.plain = {0, 1}}); }

  // Evaluates the next node. False when it is beyond the formulas.
  bool Step() {
    if (pending_.empty()) return false;
    const int id = *std::min_element(pending_.begin(), pending_.end());
    if (!group_.IsFree(id)) return false;
    const Node& node = group_.node(id);
    std::vector<Formula> operands;
    for (Edge input : node.inputs) {
      const std::optional<Formula> operand = FormulaOf(input);
      if (!operand) return false;
      operands.push_back(*operand);
    }
    const std::optional<Formula> result = Evaluate(node.op.id(), operands);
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
    const std::vector<int> users = group_.Users(edge);
    pending_.insert(pending_.end(), users.begin(), users.end());
  }

  std::optional<Formula> FormulaOf(Edge edge) const {
    for (const auto& [known, formula] : values_) {
      if (known == edge) return formula;
    }
    const std::optional<float> scalar = group_.Scalar(edge, x_);
    return scalar && std::isfinite(*scalar) ? std::optional(Formula::Constant(*scalar)) : std::nullopt;
  }

  const NodeGroup& group_;
  const Edge x_;
  std::vector<std::pair<Edge, Formula>> values_;
  std::vector<int> pending_;
  bool closed_ = false;
};

// Takes the nodes, and moves `edge` to their end.
std::optional<op::Activation> TakeActivation(NodeGroup& group, Edge& edge) {
  if (const std::optional<op::Activation> leaky = MatchLeakyRelu(group, edge)) return leaky;
  constexpr size_t kMaxNodes = 16;
  Walk walk(group, edge);
  std::optional<op::Activation> longest;
  size_t length = 0;
  while (walk.values().size() <= kMaxNodes && walk.Step()) {
    if (!walk.is_closed()) continue;
    if (const std::optional<op::Activation> activation = AsActivation(walk.values().back().second)) {
      longest = activation;
      length = walk.values().size();
    }
  }
  for (size_t index = 1; index < length; ++index) {
    edge = walk.values()[index].first;
    group.Take(edge.node);
  }
  return longest;
}

}  // namespace

std::optional<Match> MatchActivation(const UseIndex& uses, Edge x) {
  // Each reads x twice at least. One with many more uses is a shared value, and not worth a walk.
  constexpr size_t kMostUses = 16;
  if (uses.users(x).size() < 2 || uses.users(x).size() > kMostUses) return std::nullopt;
  NodeGroup group(uses);
  group.IgnoreShapeUses();
  Edge y = x;
  const std::optional<op::Activation> activation = TakeActivation(group, y);
  if (!activation) return std::nullopt;
  return Match{*activation, group.nodes(), {x}, {y}, group.ShapeGroups(y)};
}

}  // namespace runnel
