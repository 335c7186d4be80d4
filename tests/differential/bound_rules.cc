// How each core op passes on its inputs' radii, and what it may add of its own.
#include <algorithm>
#include <cmath>

#include "bounds.h"
#include "core/dtypes.h"
#include "core/elements.h"
#include "core/status.h"

namespace runnel::differential {
namespace {

using Reals = std::vector<double>;

bool IsAmong(const Op& op, std::initializer_list<OpId> ids) {
  return std::find(ids.begin(), ids.end(), op.id()) != ids.end();
}

std::optional<ReduceKind> ReductionOf(const Node& node) {
  if (const auto* reduce = node.As<op::Reduce>()) return reduce->kind;
  if (const auto* cumulative = node.As<op::Cumulative>()) return cumulative->kind;
  const auto* pool = node.As<op::Pool>();
  if (pool == nullptr) return std::nullopt;
  return pool->kind == PoolKind::kMax ? ReduceKind::kMax : ReduceKind::kMean;
}

bool IsFloat(DType dtype) { return (kFloating | kHalves).contains(dtype); }

struct Format {
  explicit Format(DType dtype) {
    if (dtype == DType::kFloat64) *this = {0x1p-53, 0x1p-1022, 0x1p1023};
    if (dtype == DType::kFloat16) *this = {0x1p-11, 0x1p-14, 0x1p15};
    if (dtype == DType::kBFloat16) unit = 0x1p-8;
  }
  Format(double unit, double tiny, double huge) : unit(unit), tiny(tiny), huge(huge) {}

  double unit = 0x1p-24;  // The most relative error of one rounding.
  double tiny = 0x1p-126;
  double huge = 0x1p127;
};

Reals RealsOf(const Tensor& x) {
  Reals reals(x.size());
  OrThrow(Dispatch<kReal | kHalves | DType::kBool>(x.dtype(), [&]<class T>() {
    using Wide = std::conditional_t<kIsHalf<T>, float, T>;
    for (int64_t i = 0; i < x.size(); ++i) reals[i] = static_cast<double>(static_cast<Wide>(x.data<T>()[i]));
  }));
  return reals;
}

// A tensor like x, whose elements are `element(value, radius)`.
template <class Element>
Tensor Mapped(const Bounded& x, const Element& element) {
  Reals reals = RealsOf(x.value);
  std::transform(reals.begin(), reals.end(), x.radii.begin(), reals.begin(), element);
  Tensor mapped = OrThrow(Tensor::Zeros(x.value.dtype(), x.value.shape()));
  OrThrow(Dispatch<kReal | kHalves | DType::kBool>(mapped.dtype(), [&]<class T>() {
    using Wide = std::conditional_t<kIsHalf<T>, float, T>;
    std::transform(reals.begin(), reals.end(), mapped.mutable_data<T>(),
                   [](double real) { return T(static_cast<Wide>(real)); });
  }));
  return mapped;
}

bool AnyNonzero(const Reals& reals) {
  return std::any_of(reals.begin(), reals.end(), [](double real) { return real != 0; });
}

Reals BroadcastReals(const Reals& reals, const Shape& from, const Shape& to) {
  if (from == to) return reals;
  Reals spread(to.num_elements());
  const Dims strides = RowMajorStrides(from);
  for (int64_t i = 0; i < std::ssize(spread); ++i) {
    int64_t offset = 0, rest = i;
    for (int back = 1; back <= from.rank(); rest /= to[to.rank() - back++]) {
      const int axis = from.rank() - back;
      if (from[axis] != 1) offset += rest % from[axis] * strides[axis];
    }
    spread[i] = reals[offset];
  }
  return spread;
}

// The point of an element's range on that side: -1 and 1 are its ends, and 0 is the point nearest to zero.
// `slack` widens even an exact element, by that much of its size.
Tensor Corner(const Bounded& x, int side, double slack) {
  const double unit = Format(x.value.dtype()).unit;
  return Mapped(x, [=](double value, double radius) {
    if (!std::isfinite(value) || !std::isfinite(radius) || (radius == 0 && (slack == 0 || value == 0)))
      return value;
    radius += (2 * unit + slack) * std::abs(value);  // Rounding the end must not bring it inward.
    return side == 0 ? std::clamp(0.0, value - radius, value + radius) : value + side * radius;
  });
}

// The radius around `value` that holds `other`.
double Distance(double value, double other, DType dtype) {
  if (std::isnan(value) || std::isnan(other))
    return std::isnan(value) == std::isnan(other) ? 0 : kUndetermined;
  if (value == other) return std::signbit(value) == std::signbit(other) ? 0 : Format(dtype).tiny;
  // The difference of two small float64s may itself be flushed to zero.
  return IsFloat(dtype) ? std::max(std::abs(value - other), 0x1p-1022) : kUndetermined;
}

// A function whose argument is far enough out gives its limit exactly.
bool Saturates(const Op& op, DType dtype, double low, double high) {
  const bool is_wide = dtype == DType::kFloat64;
  const double vanishing = is_wide ? -750 : -110, flat = is_wide ? 20 : 12;
  if (op == OpId::kSigmoid) return low > (is_wide ? 40 : 20) || high < vanishing;
  if (op == OpId::kTanh) return low > flat || high < -flat;
  if (op == OpId::kErf) return low > 6 || high < -6;
  if (op == OpId::kErfc) return low > (is_wide ? 28 : 11) || high < -6;
  return op == OpId::kExp && high < vanishing;
}

class Rule {
 public:
  Rule(Context& context, const Node& node, const std::vector<Bounded>& inputs)
      : context_(context), node_(node), inputs_(inputs) {
    for (const Bounded& input : inputs) values_.push_back(input.value);
    for (Tensor& value : Run(values_)) outputs_.push_back(Bounded::Exact(std::move(value)));
  }

  std::vector<Bounded> Apply() && {
    const Op& op = node_.op;
    const std::optional<ReduceKind> kind = ReductionOf(node_);
    if (outputs_.empty() || op == OpId::kShape) return std::move(outputs_);
    const bool is_float = IsFloat(outputs_[0].value.dtype());
    if (op == OpId::kSelect) {
      Selection();
    } else if (node_.op.traits().elementwise) {
      Elementwise();
    } else if (IsAmong(op, {OpId::kListReserve, OpId::kListFromTensor, OpId::kListGetItem, OpId::kListSetItem,
                            OpId::kListStack}) ||
               IsAmong(op,
                       {OpId::kReshape, OpId::kExpandDims, OpId::kSqueeze, OpId::kTranspose, OpId::kSlice,
                        OpId::kStridedSlice, OpId::kSplit, OpId::kGather, OpId::kTile, OpId::kBroadcastTo,
                        OpId::kReverse, OpId::kEnsureShape, OpId::kEnsureAlike, OpId::kConcat, OpId::kPad})) {
      Movement();
    } else if (is_float &&
               IsAmong(op, {OpId::kMatMul, OpId::kConv, OpId::kConvInputGrad, OpId::kConvFilterGrad})) {
      Product(op == OpId::kConvInputGrad ? 1 : 0, op == OpId::kMatMul || op == OpId::kConv ? 1 : 2);
    } else if (is_float && kind && *kind != ReduceKind::kProd) {
      Reduction(*kind);
    } else if (op == OpId::kSoftmax || op == OpId::kLogSoftmax) {
      Softmax(op == OpId::kLogSoftmax);
    } else if (std::any_of(inputs_.begin(), inputs_.end(),
                           [](const Bounded& x) { return AnyNonzero(x.radii); })) {
      for (Bounded& output : outputs_) std::fill(output.radii.begin(), output.radii.end(), kUndetermined);
    }
    return std::move(outputs_);
  }

 private:
  std::vector<Tensor> Run(std::vector<Tensor> operands) const {
    std::vector<Tensor> results(node_.outputs.size());
    OrThrow(node_.kernel->Run(context_, operands, results));
    return results;
  }

  // The result with other values for some inputs.
  Reals With(std::initializer_list<std::pair<int, Tensor>> changes) const {
    std::vector<Tensor> operands = values_;
    for (const auto& [position, value] : changes) operands[position] = value;
    return RealsOf(Run(std::move(operands))[0]);
  }

  Reals Spread(const Reals& reals, int input) const {
    return BroadcastReals(reals, values_[input].shape(), outputs_[0].value.shape());
  }

  // Calls `more(i, value)` for each element of the result, and adds what it gives to the radius.
  template <class More>
  void Widen(const More& more) {
    const Reals values = RealsOf(outputs_[0].value);
    const double huge = Format(outputs_[0].value.dtype()).huge;
    for (size_t i = 0; i < values.size(); ++i) {
      double& radius = outputs_[0].radii[i];
      radius += more(i, values[i]);
      if (!std::isfinite(values[i]) && std::isfinite(radius)) radius = 0;
      if (std::isnan(radius) || (radius > 0 && std::abs(values[i]) + radius > huge)) radius = kUndetermined;
    }
  }

  void Include(const Reals& others) {
    Widen([&](size_t i, double value) {
      const double radius = outputs_[0].radii[i],
                   distance = Distance(value, others[i], outputs_[0].value.dtype());
      return distance > radius ? distance - radius : 0;
    });
  }

  void UndeterminedWhere(const Reals& marks) {
    Widen([&](size_t i, double /*value*/) { return marks[i] != 0 ? kUndetermined : 0; });
  }

  void Selection() {
    const Reals condition = Spread(RealsOf(values_[0]), 0);
    const Reals first = Spread(inputs_[1].radii, 1), second = Spread(inputs_[2].radii, 2);
    Widen([&](size_t i, double /*value*/) { return condition[i] != 0 ? first[i] : second[i]; });
    UndeterminedWhere(Spread(inputs_[0].radii, 0));
  }

  // Between the corners of its inputs' ranges, an op is monotonic.
  void Elementwise() {
    const DType dtype = values_[0].dtype();
    const bool is_approximated =
        IsFloat(dtype) &&
        IsAmong(node_.op, {OpId::kSin, OpId::kCos, OpId::kExp, OpId::kExpm1, OpId::kLog, OpId::kLog1p,
                           OpId::kTanh, OpId::kSigmoid, OpId::kErf, OpId::kErfc, OpId::kPow});
    // The generator marks the nodes of an activation or a normalisation, which may be rearranged as a whole.
    const bool is_recognized = dtype == DType::kFloat32 && node_.origin->name.ends_with("_recognized");
    const double slack = is_recognized ? 4 * Format(dtype).unit : 0;
    const bool is_pair = inputs_.size() == 2 && node_.inputs[0] != node_.inputs[1];
    const auto corners = [&](const Bounded& x) {
      if (!IsFloat(dtype) || (slack == 0 && !AnyNonzero(x.radii))) return std::vector{x.value};
      return std::vector{Corner(x, -1, slack), Corner(x, 0, slack), Corner(x, 1, slack)};
    };
    const std::vector<Tensor> seconds = corners(inputs_.back());
    for (const Tensor& first : corners(inputs_[0])) {
      for (const Tensor& second : is_pair ? seconds : std::vector{first})
        Include(With({{0, first}, {static_cast<int>(inputs_.size()) - 1, second}}));
    }

    const int last = static_cast<int>(inputs_.size()) - 1;
    const Reals a = Spread(RealsOf(values_[0]), 0), b = Spread(RealsOf(values_[last]), last);
    const Reals a_radii = Spread(inputs_[0].radii, 0), b_radii = Spread(inputs_[last].radii, last);
    const Format format(dtype);
    const bool compares = IsAmong(node_.op, {OpId::kEqual, OpId::kNotEqual}),
               is_periodic = IsAmong(node_.op, {OpId::kSin, OpId::kCos});
    const bool underflows = IsAmong(node_.op, {OpId::kExp, OpId::kSigmoid, OpId::kErfc});
    Widen([&](size_t i, double value) {
      const double radius = a_radii[i] + b_radii[i];
      if (std::isinf(radius) || (compares && radius > 0 && std::abs(a[i] - b[i]) <= radius))
        return kUndetermined;
      if (is_recognized && !std::isfinite(value) && std::isfinite(a[i]) && std::isfinite(b[i]))
        return kUndetermined;
      if (is_periodic && radius > 0) return a_radii[i] + 8 * format.unit;
      if (!std::isfinite(value) || Saturates(node_.op, dtype, a[i] - a_radii[i], a[i] + a_radii[i]))
        return 0.0;
      const double size = std::abs(value) + outputs_[0].radii[i];
      // The vector functions are within 9 units in the last place, and the C library's within 2.
      // A radius is itself a float64, and must not underflow.
      if (is_approximated && size > 0 && size < 0x1p-960) return 22 * format.unit * 0x1p-960;
      if (is_approximated) return 22 * format.unit * size + (underflows ? 4 * format.tiny : 0);
      return is_recognized ? format.tiny : 0;
    });
  }

  // The op moves the radii as it moves the elements.
  void Movement() {
    std::vector<Tensor> operands = values_;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const DType dtype = values_[i].dtype();
      const bool is_data = node_.op == OpId::kConcat || (i == 0 && node_.op != OpId::kListReserve) ||
                           (i == 2 && IsAmong(node_.op, {OpId::kPad, OpId::kListSetItem}));
      if (dtype == DType::kVariant) {
        operands[i] = inputs_[i].list_radii;
      } else if (is_data) {
        const Format format(dtype);
        operands[i] = Mapped(inputs_[i], [&](double /*value*/, double radius) {
          return radius == 0 ? 0 : IsFloat(dtype) ? std::max(radius * (1 + 2 * format.unit), format.tiny) : 1;
        });
      } else if (node_.op != OpId::kEnsureAlike) {
        Determined(inputs_[i]);
      }
    }
    const std::vector<Tensor> moved = Run(std::move(operands));
    for (size_t i = 0; i < moved.size(); ++i) {
      if (moved[i].dtype() == DType::kVariant) {
        outputs_[i].list_radii = moved[i];
        continue;
      }
      outputs_[i].radii = RealsOf(moved[i]);
      if (!IsFloat(moved[i].dtype()))
        std::replace(outputs_[i].radii.begin(), outputs_[i].radii.end(), 1.0, kUndetermined);
    }
  }

  // These describe an element, for an op to sum or to count.
  static double Magnitude(double value, double radius) {
    return std::isfinite(value + radius) ? std::abs(value) + radius : 0;
  }
  static double Radius(double value, double radius) { return std::isfinite(value + radius) ? radius : 0; }
  static double IsTerm(double value, double radius) { return value != 0 || radius != 0 ? 1 : 0; }
  static double IsInexact(double value, double radius) {
    return radius != 0 || (std::isfinite(value) && value != std::trunc(value)) ? 1 : 0;
  }
  static double IsUndetermined(double /*value*/, double radius) { return std::isinf(radius) ? 1 : 0; }
  static double IsInfinite(double value, double /*radius*/) { return std::isinf(value) ? 1 : 0; }
  static double HasNoSign(double value, double radius) {
    return radius > 0 && std::abs(value) <= 2 * radius ? 1 : 0;
  }
  static double One(double /*value*/, double /*radius*/) { return 1; }

  // What summing in another order may change, given the sum of the terms' magnitudes.
  double RoundingOfSum(double magnitude, double terms, bool is_whole) const {
    const Format format(outputs_[0].value.dtype());
    constexpr double kFoldedFactor = 0x1p20;
    if (!(magnitude * kFoldedFactor < format.huge)) return kUndetermined;
    if (terms == 0 || (is_whole && magnitude * format.unit < 1)) return 0;
    // Each order rounds once for each term. Winograd's method rounds its transforms too.
    const double roundings = 2 * terms + (IsAmong(node_.op, {OpId::kConv, OpId::kConvInputGrad}) ? 256 : 8);
    return roundings * format.unit * magnitude + terms * kFoldedFactor * format.tiny;
  }

  // The op sums products of two inputs' elements, so it can sum their magnitudes, their radii or their
  // number.
  void Product(int first, int second) {
    using Describe = double (*)(double, double);
    const Bounded &a = inputs_[first], &b = inputs_[second];
    const auto sum = [&](Describe of_a, Describe of_b) {
      const Tensor left = Mapped(a, of_a), right = Mapped(b, of_b);
      if (!AnyNonzero(RealsOf(left)) || !AnyNonzero(RealsOf(right))) return Reals(outputs_[0].radii.size());
      return With({{first, left}, {second, right}});
    };
    const Reals magnitudes = sum(Magnitude, Magnitude), terms = sum(IsTerm, IsTerm);
    const Reals of_a = sum(Radius, Magnitude), of_b = sum(Magnitude, Radius);
    const bool has_whole_weights = !AnyNonzero(RealsOf(Mapped(b, IsInexact)));
    const Reals inexact = has_whole_weights ? sum(IsInexact, IsTerm) : terms;
    Widen([&](size_t i, double /*value*/) {
      return 1.001 * (of_a[i] + of_b[i]) + RoundingOfSum(magnitudes[i], terms[i], inexact[i] == 0);
    });
    UndeterminedWhere(sum(IsUndetermined, One));
    UndeterminedWhere(sum(One, IsUndetermined));
    UndeterminedWhere(sum(IsInfinite, HasNoSign));
    UndeterminedWhere(sum(HasNoSign, IsInfinite));
  }

  void Reduction(ReduceKind kind) {
    const Bounded& x = inputs_[0];
    if (x.value.size() == 0) return;
    if (AnyNonzero(x.radii)) {
      for (const int side : {-1, 1}) Include(With({{0, Corner(x, side, 0)}}));
      const double sign = kind == ReduceKind::kMin ? -1 : 1;
      UndeterminedWhere(With({{0, Mapped(x, [&](double value, double radius) {
                                 return sign * IsUndetermined(value, radius);
                               })}}));
    }
    if (kind == ReduceKind::kMax || kind == ReduceKind::kMin) {
      // Which of two zeros wins depends on the order.
      return Widen([&](size_t /*i*/, double value) { return value == 0 ? Format(x.value.dtype()).tiny : 0; });
    }
    const auto* window = node_.op == OpId::kPool ? &node_.As<op::Pool>()->pool.sizes : nullptr;
    const int64_t count = window != nullptr           ? Shape(*window).num_elements()
                          : node_.op == OpId::kReduce ? x.value.size() / outputs_[0].value.size()
                                                      : 0;  // A scan has one order.
    const double divisor = kind == ReduceKind::kSum ? 1 : static_cast<double>(count);
    const Reals magnitudes = With({{0, Mapped(x, Magnitude)}}), inexact = With({{0, Mapped(x, IsInexact)}});
    Widen([&](size_t i, double /*value*/) {
      if (magnitudes[i] == 0 && inexact[i] == 0) return 0.0;
      return RoundingOfSum(magnitudes[i] * divisor, static_cast<double>(count), inexact[i] == 0) / divisor;
    });
  }

  void Softmax(bool is_logarithm) {
    const Reals x = RealsOf(values_[0]);
    const Reals& radii = inputs_[0].radii;
    const Format format(values_[0].dtype());
    const int64_t columns = values_[0].shape().back();
    const double relative = (32 + 2 * static_cast<double>(columns)) * format.unit;
    Reals lows(x.size()), highs(x.size());
    for (int64_t first = 0; first < std::ssize(x); first += columns) {
      const double largest = *std::max_element(&x[first], &x[first] + columns);
      double low_sum = 0, high_sum = 0;
      for (int64_t i = first; i < first + columns; ++i) {
        const double shifted = x[i] - largest;
        const double radius = radii[i] + (std::isfinite(shifted) ? 4 * format.unit * std::abs(shifted) : 0);
        low_sum += std::exp(lows[i] = shifted - radius);
        high_sum += std::exp(highs[i] = shifted + radius);
      }
      const bool is_undetermined =
          std::find(&radii[first], &radii[first] + columns, kUndetermined) != &radii[first] + columns;
      for (int64_t i = first; i < first + columns; ++i) {
        lows[i] -= std::log(high_sum);
        highs[i] -= std::log(low_sum);
        if (is_undetermined) outputs_[0].radii[i] = kUndetermined;
      }
    }
    Widen([&](size_t i, double value) {
      if (!std::isfinite(value)) return 0.0;
      if (is_logarithm) return highs[i] - lows[i] + relative;
      if (highs[i] < std::log(format.tiny) - 20) return 0.0;
      const double high = std::min(std::exp(highs[i]), 1.0);
      return high - std::exp(lows[i]) + relative * high + 4 * format.tiny;
    });
  }

  Context& context_;
  const Node& node_;
  const std::vector<Bounded>& inputs_;
  std::vector<Tensor> values_;
  std::vector<Bounded> outputs_;
};

}  // namespace

std::vector<Bounded> RunWithBounds(Context& context, const Node& node, const std::vector<Bounded>& inputs) {
  return Rule(context, node, inputs).Apply();
}

}  // namespace runnel::differential
