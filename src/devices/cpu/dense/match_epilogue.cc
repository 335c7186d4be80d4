#include <algorithm>
#include <cmath>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/epilogue_plan.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu::dense {
namespace {

bool IsView(const Fusion& fusion, int node) {
  const Op& op = fusion.node(node).op;
  return op == OpId::kReshape || (op.traits().view && !fusion.ignores_shapes());
}

Edge OtherOperand(const Node& node, Edge edge) { return node.inputs[node.inputs[0] == edge ? 1 : 0]; }

// Whether broadcasting `constant` to `shape` repeats it whole within each `columns` elements.
bool RepeatsInRows(const Tensor& constant, const Shape& shape, int64_t columns) {
  if (constant.size() == 0 || constant.rank() > shape.rank() || columns % constant.size() != 0) return false;
  int64_t covered = 1;
  for (int axis = 1; covered < constant.size(); ++axis) {
    const int64_t size = constant.dim(constant.rank() - axis);
    if (size != shape[shape.rank() - axis]) return false;
    covered *= size;
  }
  return true;
}

using Kind = ColumnStep::Kind;

bool IsNegativeZero(float x) { return x == 0 && std::signbit(x); }

// Whether a step gives +0 for both zeros, or hides their difference otherwise.
bool ClearsSignOfZero(const ColumnStep& step) {
  return step.kind == Kind::kAdd && std::none_of(step.values.begin(), step.values.end(), IsNegativeZero);
}

bool IsPositive(const ColumnStep& step) {
  return std::all_of(step.values.begin(), step.values.end(), [](float x) { return x > 0; });
}

// A sum starts from +0, so only a factor can make it -0: a negative one, or one under which it underflows.
bool MayGiveNegativeZero(std::span<const ColumnStep> steps) {
  bool may = false;
  for (const ColumnStep& step : steps) may = step.kind != Kind::kAdd || (may && !ClearsSignOfZero(step));
  return may;
}

// Whether multiplying by 1 / x is the same as dividing by x.
bool HasExactReciprocal(float x) {
  int exponent = 0;
  return std::abs(std::frexp(x, &exponent)) == 0.5F && std::isnormal(x) && std::isnormal(1 / x);
}

// A composite, or one of the ops that are an activation by themselves.
std::optional<op::Activation> ActivationOf(const Node& node) {
  using Named = op::Activation::Kind;
  using Function = op::Activation::Function;
  if (const auto* activation = node.As<op::Activation>()) return *activation;
  if (node.op == OpId::kSigmoid) return op::Activation{Named::kSigmoid, Function::kSigmoid};
  if (node.op == OpId::kTanh) return op::Activation{Named::kTanh, Function::kTanh};
  if (node.op == OpId::kErf) return op::Activation{Named::kErf, Function::kErf};
  if (node.op == OpId::kErfc) return op::Activation{Named::kErfc, Function::kErfc};
  return std::nullopt;
}

// Each Match method takes the node that reads `edge`, if that fits, and says whether it did.
class EpilogueMatcher {
 public:
  EpilogueMatcher(Fusion& fusion, Edge& result) : fusion_(fusion), output_(result) {}
  EpiloguePlan Run(const EpilogueOptions& options);

 private:
  // Tries `match` on the output, and on each view of it in turn.
  bool Extend(FunctionRef<bool(Edge)> match);
  void Advance(int node);
  bool MatchStep(Edge edge);
  void FoldFactor(const Tensor& weights);
  bool MatchSum(Edge edge, bool as_bias);
  bool MatchClamp(Edge edge);
  bool MatchActivation(Edge edge);

  Fusion& fusion_;
  Edge& output_;
  EpiloguePlan plan_;
};

EpiloguePlan EpilogueMatcher::Run(const EpilogueOptions& options) {
  plan_.columns = DimOrUnknown(fusion_.shape(output_), -1);
  // A type's size alone is no reason to allocate much.
  constexpr int64_t kMaxColumns = 1 << 22;
  if (plan_.columns > 0 && plan_.columns <= kMaxColumns) {
    while (Extend([&](Edge edge) { return MatchStep(edge); })) {
    }
  }
  const auto adds = [](const ColumnStep& step) { return step.kind == Kind::kAdd; };
  if (!std::all_of(plan_.steps.begin(), plan_.steps.end(), adds)) fusion_.AddLabel("scale");
  if (options.weights != nullptr) FoldFactor(*options.weights);
  if ((!plan_.steps.empty() && adds(plan_.steps.back())) ||
      Extend([&](Edge edge) { return MatchSum(edge, /*as_bias=*/true); })) {
    fusion_.AddLabel("bias");
  }
  if (options.residual && Extend([&](Edge edge) { return MatchSum(edge, /*as_bias=*/false); })) {
    fusion_.AddLabel("residual");
  }
  while (Extend([&](Edge edge) { return MatchClamp(edge); })) {
  }
  if (plan_.nonlinearity.bounds.clamps())
    fusion_.AddLabel(plan_.nonlinearity.bounds == Bounds{.low = 0} ? "relu" : "clamp");
  Extend([&](Edge edge) { return MatchActivation(edge); });
  if (!plan_.views.empty() && fusion_.shape(output_).is_static()) plan_.static_shape = fusion_.shape(output_);
  return std::move(plan_);
}

bool EpilogueMatcher::Extend(FunctionRef<bool(Edge)> match) {
  // A view costs nothing by itself, so it is taken only to reach what follows. The residual has the last
  // shape.
  constexpr size_t kMaxViews = 4;
  std::vector<int> views;
  for (Edge edge = output_; !match(edge); edge = {views.back(), 0}) {
    const int user = fusion_.SoleUser(edge);
    if (user < 0 || plan_.residual_input >= 0 || views.size() == kMaxViews || !IsView(fusion_, user))
      return false;
    views.push_back(user);
  }
  for (const int id : views) {
    const Node& node = fusion_.node(id);
    plan_.views.push_back({node.kernel, node.inputs.size() > 1 ? fusion_.AddInput(node.inputs[1]) : -1});
    fusion_.Take(id);
  }
  return true;
}

void EpilogueMatcher::Advance(int node) {
  fusion_.Take(node);
  output_ = {node, 0};
}

bool EpilogueMatcher::MatchStep(Edge edge) {
  constexpr size_t kMaxSteps = 8;  // A bias and an unfolded batch normalisation take five.
  const int user = fusion_.SoleUser(edge);
  if (user < 0 || plan_.steps.size() == kMaxSteps) return false;
  const Node& node = fusion_.node(user);
  const bool commutes = node.op == OpId::kAdd || node.op == OpId::kMul;
  if (!commutes && !((node.op == OpId::kSub || node.op == OpId::kDiv) && node.inputs[0] == edge))
    return false;
  const Tensor* constant = fusion_.constant(OtherOperand(node, edge));
  if (constant == nullptr || !RepeatsInRows(*constant, fusion_.shape(edge), plan_.columns)) return false;
  Advance(user);

  const std::span<const float> values = constant->values<float>();
  ColumnStep step{node.op == OpId::kMul   ? Kind::kMultiply
                  : node.op == OpId::kDiv ? Kind::kDivide
                                          : Kind::kAdd};
  // A sum is never -0, so adding zeros to it changes nothing.
  if (plan_.steps.empty() && step.kind == Kind::kAdd &&
      std::all_of(values.begin(), values.end(), [](float x) { return x == 0; })) {
    return true;
  }
  step.values.reserve(plan_.columns);
  while (std::ssize(step.values) < plan_.columns)
    step.values.insert(step.values.end(), values.begin(), values.end());
  if (node.op == OpId::kSub) {
    for (float& value : step.values) value = -value;
  } else if (node.op == OpId::kDiv && std::all_of(values.begin(), values.end(), HasExactReciprocal)) {
    step.kind = Kind::kMultiply;
    for (float& value : step.values) value = 1 / value;
  }
  plan_.steps.push_back(std::move(step));
  return true;
}

// Only a factor of the bare sum is folded: one after a bias would have to be multiplied out.
void EpilogueMatcher::FoldFactor(const Tensor& weights) {
  if (plan_.steps.empty() || plan_.steps.front().kind != Kind::kMultiply) return;
  // Within these limits, no weight of an ordinary size overflows or vanishes.
  const auto is_moderate = [](float x) { return std::abs(x) >= 0x1p-20F && std::abs(x) <= 0x1p20F; };
  std::vector<float>& factors = plan_.steps.front().values;
  if (!std::all_of(factors.begin(), factors.end(), is_moderate)) return;
  if (!IsPositive(plan_.steps.front()) && (plan_.steps.size() == 1 || !ClearsSignOfZero(plan_.steps[1])))
    return;
  const std::span<const float> values = weights.values<float>();
  const auto is_round = [](float x) { return std::trunc(x * kRoundWeightScale) == x * kRoundWeightScale; };
  if (std::all_of(values.begin(), values.end(), is_round)) return;
  plan_.weight_scale = std::move(factors);
  plan_.steps.erase(plan_.steps.begin());
}

bool EpilogueMatcher::MatchSum(Edge edge, bool as_bias) {
  const int user = fusion_.SoleUser(edge);
  if (user < 0 || fusion_.node(user).op != OpId::kAdd) return false;
  const Edge other = OtherOperand(fusion_.node(user), edge);
  const Shape &ours = fusion_.shape(edge), &theirs = fusion_.shape(other);
  if (ours.rank() < 2) return false;
  if (as_bias) {
    if (!Known(plan_.columns) || ours.back() != plan_.columns || theirs != Shape{plan_.columns}) return false;
  } else {
    if (theirs.rank() != ours.rank()) return false;
    // A size of 1 beside an unknown one is there to be broadcast.
    for (int axis = 0; axis < ours.rank(); ++axis) {
      const int64_t a = ours[axis], b = theirs[axis];
      if (!Compatible(a, b) || (a == 1) != (b == 1)) return false;
    }
  }
  (as_bias ? plan_.bias_input : plan_.residual_input) = fusion_.AddInput(other);
  Advance(user);
  return true;
}

bool EpilogueMatcher::MatchClamp(Edge edge) {
  const int user = fusion_.SoleUser(edge);
  if (user < 0) return false;
  const Node& node = fusion_.node(user);
  if (node.op != OpId::kMaximum && node.op != OpId::kMinimum) return false;
  const std::optional<float> bound = fusion_.Scalar(OtherOperand(node, edge), edge);
  if (!bound || std::isnan(*bound)) return false;
  // Of two zeros, a clamp gives the sum, and the node gives its second operand.
  if (IsNegativeZero(*bound) || (*bound == 0 && MayGiveNegativeZero(plan_.steps))) return false;
  plan_.nonlinearity.bounds.Narrow(*bound, /*from_below=*/node.op == OpId::kMaximum);
  Advance(user);
  return true;
}

bool EpilogueMatcher::MatchActivation(Edge edge) {
  const int user = fusion_.SoleUser(edge);
  const std::optional<op::Activation> activation = user < 0 ? std::nullopt : ActivationOf(fusion_.node(user));
  if (!activation) return false;
  plan_.nonlinearity.activation = activation;
  fusion_.AddLabel(NameOf(activation->kind));
  Advance(user);
  return true;
}

}  // namespace

EpiloguePlan MatchEpilogue(Fusion& fusion, Edge& result, const EpilogueOptions& options) {
  if (const DType dtype = fusion.graph().type(result).dtype; dtype != DType::kFloat32)
    return {.dtype = dtype};
  EpilogueMatcher matcher(fusion, result);
  return matcher.Run(options);
}

}  // namespace runnel::cpu::dense
