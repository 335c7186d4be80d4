#include "devices/cpu/dense/tail.h"

#include <algorithm>
#include <cmath>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/curves.h"
#include "devices/cpu/dense/weights.h"

namespace runnel::cpu::dense {
namespace {

bool IsView(const Fusion& fusion, int node) {
  const std::string_view op = fusion.node(node).op;
  return op == "Reshape" ||
         (!fusion.derives_shapes() && (op == "ExpandDims" || op == "Squeeze" || op == "EnsureShape"));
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

std::string_view NameOf(const Curve& curve) {
  constexpr std::string_view kPlain[] = {"clamp", "leaky_relu", "sigmoid", "tanh", "erf", "erfc"};
  constexpr std::string_view kGated[] = {"hard_swish", "gated_leaky_relu", "swish", "gelu", "gelu", "gelu"};
  return (curve.gated ? kGated : kPlain)[static_cast<int>(curve.function)];
}

}  // namespace

Tail::Tail(Fusion& fusion, Edge result, Options options)
    : output_(result), columns_(DimOrUnknown(fusion.shape(result), -1)) {
  // A type's size alone is no reason to allocate much.
  constexpr int64_t kMaxColumns = 1 << 22;
  if (columns_ > 0 && columns_ <= kMaxColumns) {
    while (Extend(fusion, [&](Edge edge) { return MatchStep(fusion, edge); })) {
    }
  }
  const auto adds = [](const ColumnStep& step) { return step.kind == Kind::kAdd; };
  if (!std::all_of(steps_.begin(), steps_.end(), adds)) fusion.AddLabel("scale");
  if (options.weights != nullptr) FoldFactor(*options.weights);
  if ((!steps_.empty() && adds(steps_.back())) ||
      Extend(fusion, [&](Edge edge) { return MatchSum(fusion, edge, /*as_bias=*/true); })) {
    fusion.AddLabel("bias");
  }
  if (options.residual &&
      Extend(fusion, [&](Edge edge) { return MatchSum(fusion, edge, /*as_bias=*/false); })) {
    fusion.AddLabel("residual");
  }
  while (Extend(fusion, [&](Edge edge) { return MatchClamp(fusion, edge); })) {
  }
  if (epilogue_.activation.bounds.clamps())
    fusion.AddLabel(epilogue_.activation.bounds == Bounds{.low = 0} ? "relu" : "clamp");
  Extend(fusion, [&](Edge edge) {
    epilogue_.activation.curve = MatchCurve(fusion, edge);
    if (epilogue_.activation.curve) output_ = edge;
    return epilogue_.activation.curve.has_value();
  });
  if (epilogue_.activation.curve) fusion.AddLabel(NameOf(*epilogue_.activation.curve));
  epilogue_.steps.list = steps_;
  if (bias_input_ < 0 && !steps_.empty() && adds(steps_.back())) {
    epilogue_.steps.list = epilogue_.steps.list.first(steps_.size() - 1);
    epilogue_.bias = steps_.back().values.data();
  }
  if (!views_.empty() && fusion.shape(output_).is_static()) static_shape_ = fusion.shape(output_);
}

bool Tail::Extend(Fusion& fusion, FunctionRef<bool(Edge)> match) {
  // A view costs nothing by itself, so it is taken only to reach what follows. The residual has the last
  // shape.
  constexpr size_t kMaxViews = 4;
  std::vector<int> views;
  for (Edge edge = output_; !match(edge); edge = {views.back(), 0}) {
    const int user = fusion.SoleUser(edge);
    if (user < 0 || residual_ >= 0 || views.size() == kMaxViews || !IsView(fusion, user)) return false;
    views.push_back(user);
  }
  for (const int id : views) {
    const Node& node = fusion.node(id);
    views_.push_back({node.kernel, node.inputs.size() > 1 ? fusion.AddInput(node.inputs[1]) : -1});
    fusion.Take(id);
  }
  return true;
}

void Tail::Advance(Fusion& fusion, int node) {
  fusion.Take(node);
  output_ = {node, 0};
}

bool Tail::MatchStep(Fusion& fusion, Edge edge) {
  constexpr size_t kMaxSteps = 8;
  const int user = fusion.SoleUser(edge);
  if (user < 0 || steps_.size() == kMaxSteps) return false;
  const Node& node = fusion.node(user);
  const bool commutes = node.op == "Add" || node.op == "Mul";
  if (!commutes && !((node.op == "Sub" || node.op == "Div") && node.inputs[0] == edge)) return false;
  const Tensor* constant = fusion.constant(OtherOperand(node, edge));
  if (constant == nullptr || !RepeatsInRows(*constant, fusion.shape(edge), columns_)) return false;
  Advance(fusion, user);

  const std::span<const float> values = constant->values<float>();
  ColumnStep step{node.op == "Mul" ? Kind::kMultiply : node.op == "Div" ? Kind::kDivide : Kind::kAdd};
  // A sum is never -0, so adding zeros to it changes nothing.
  if (steps_.empty() && step.kind == Kind::kAdd &&
      std::all_of(values.begin(), values.end(), [](float x) { return x == 0; })) {
    return true;
  }
  step.values.reserve(columns_);
  while (std::ssize(step.values) < columns_)
    step.values.insert(step.values.end(), values.begin(), values.end());
  if (node.op == "Sub") {
    for (float& value : step.values) value = -value;
  } else if (node.op == "Div" && std::all_of(values.begin(), values.end(), HasExactReciprocal)) {
    step.kind = Kind::kMultiply;
    for (float& value : step.values) value = 1 / value;
  }
  steps_.push_back(std::move(step));
  return true;
}

// Only a factor of the bare sum is folded: one after a bias would have to be multiplied out.
void Tail::FoldFactor(const Tensor& weights) {
  if (steps_.empty() || steps_.front().kind != Kind::kMultiply) return;
  // Within these limits, no weight of an ordinary size overflows or vanishes.
  const auto is_moderate = [](float x) { return std::abs(x) >= 0x1p-20F && std::abs(x) <= 0x1p20F; };
  std::vector<float>& factors = steps_.front().values;
  if (!std::all_of(factors.begin(), factors.end(), is_moderate)) return;
  if (!IsPositive(steps_.front()) && (steps_.size() == 1 || !ClearsSignOfZero(steps_[1]))) return;
  const std::span<const float> values = weights.values<float>();
  const auto is_round = [](float x) { return std::trunc(x * kRoundWeightScale) == x * kRoundWeightScale; };
  if (std::all_of(values.begin(), values.end(), is_round)) return;
  scale_ = std::move(factors);
  steps_.erase(steps_.begin());
}

bool Tail::MatchSum(Fusion& fusion, Edge edge, bool as_bias) {
  const int user = fusion.SoleUser(edge);
  if (user < 0 || fusion.node(user).op != "Add") return false;
  const Edge other = OtherOperand(fusion.node(user), edge);
  const Shape &ours = fusion.shape(edge), &theirs = fusion.shape(other);
  if (ours.rank() < 2) return false;
  if (as_bias) {
    if (!Known(columns_) || ours.back() != columns_ || theirs != Shape{columns_}) return false;
  } else {
    if (theirs.rank() != ours.rank()) return false;
    // A size of 1 beside an unknown one is there to be broadcast.
    for (int axis = 0; axis < ours.rank(); ++axis) {
      const int64_t a = ours[axis], b = theirs[axis];
      if (!Compatible(a, b) || (a == 1) != (b == 1)) return false;
    }
  }
  (as_bias ? bias_input_ : residual_) = fusion.AddInput(other);
  Advance(fusion, user);
  return true;
}

bool Tail::MatchClamp(Fusion& fusion, Edge edge) {
  const int user = fusion.SoleUser(edge);
  if (user < 0) return false;
  const Node& node = fusion.node(user);
  if (node.op != "Maximum" && node.op != "Minimum") return false;
  const std::optional<float> bound = fusion.Scalar(OtherOperand(node, edge), edge);
  if (!bound || std::isnan(*bound)) return false;
  // Of two zeros, a clamp gives the sum, and the node gives its second operand.
  if (IsNegativeZero(*bound) || (*bound == 0 && MayGiveNegativeZero(steps_))) return false;
  epilogue_.activation.bounds.Narrow(*bound, /*from_below=*/node.op == "Maximum");
  Advance(fusion, user);
  return true;
}

absl::Status Tail::Prepare(Context& context, std::span<Tensor> inputs, const Shape& result, int64_t depth,
                           Tensor& output, Epilogue& epilogue) const {
  if (static_shape_ && static_shape_->num_elements() != result.num_elements()) return absl::OkStatus();
  Tensor fresh;
  if (!static_shape_ && !views_.empty()) {
    // Views only share elements, so they can run before there are any.
    ASSIGN_OR_RETURN(fresh, context.Allocate(DType::kFloat32, result));
    for (const View& view : views_) {
      const bool has_shape = view.shape_input >= 0;
      Tensor operands[] = {std::exchange(fresh, {}), has_shape ? inputs[view.shape_input] : Tensor()};
      if (!view.kernel->Run(context, {operands, has_shape ? 2U : 1U}, {&fresh, 1}).ok())
        return absl::OkStatus();
    }
  }
  const Shape& shape = static_shape_ ? *static_shape_ : fresh.has_value() ? fresh.shape() : result;
  if (residual_ >= 0) {
    Tensor& residual = inputs[residual_];
    if (residual.shape() != shape) return absl::OkStatus();
    epilogue.residual = residual.data<float>();
    if (residual.is_exclusive() && depth <= kBlockDepth) fresh = std::move(residual);
  }
  if (fresh.has_value()) {
    output = std::move(fresh);
  } else {
    ASSIGN_OR_RETURN(output, context.Allocate(DType::kFloat32, shape));
  }
  return absl::OkStatus();
}

}  // namespace runnel::cpu::dense
