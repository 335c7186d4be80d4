// Evenly spaced numbers.
#include <cmath>

#include "ops/math/map_elements.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

template <class T>
absl::StatusOr<int64_t> CountSteps(T start, T limit, T delta) {
  if (delta == 0) return Invalid("delta must not be zero");
  if (delta > 0 ? !(start <= limit) : !(start >= limit)) {
    return Invalid("steps of ", delta, " do not lead from ", start, " to ", limit);
  }
  if constexpr (std::is_integral_v<T>) {
    const auto distance = [](T low, T high) {
      return static_cast<uint64_t>(+high) - static_cast<uint64_t>(+low);
    };
    const uint64_t span = delta > 0 ? distance(start, limit) : distance(limit, start);
    const uint64_t step = delta > 0 ? distance(0, delta) : distance(delta, 0);
    const uint64_t count = span / step + (span % step == 0 ? 0 : 1);
    if (count <= INT64_MAX) return static_cast<int64_t>(count);
  } else {
    const T count = std::ceil(std::abs((limit - start) / delta));
    if (count < static_cast<T>(INT64_MAX)) return static_cast<int64_t>(count);
  }
  return Invalid("there are too many steps of ", delta, " from ", start, " to ", limit);
}

struct RangeOp {
  static RangeOp Parse(NodeSpec& node) {
    node.Expect(0, kReal);
    node.ExpectSame(1, 0);
    node.ExpectSame(2, 0);
    return {};
  }

  static absl::StatusOr<Shape> Infer(const Operand& start, const Operand& limit, const Operand& delta) {
    bool known = true;
    for (const Operand* input : {&start, &limit, &delta}) {
      // Old graphs give vectors of one element.
      if (input->shape.rank() != 0 && !Compatible(input->shape, Shape{1})) {
        return Invalid("start, limit and delta must be scalars, but one has shape ", input->shape);
      }
      known = known && input->value != nullptr;
    }
    if (!known) return Shape::OfRank(1);
    absl::StatusOr<int64_t> count;
    RETURN_IF_ERROR(Dispatch<kReal>(start.dtype, [&]<class T>() {
      count = CountSteps(*start.value->data<T>(), *limit.value->data<T>(), *delta.value->data<T>());
    }));
    RETURN_IF_ERROR(count.status());
    return Shape{*count};
  }

  static absl::Status Run(Context& /*context*/, const Tensor& start, const Tensor& /*limit*/,
                          const Tensor& delta, Tensor& out) {
    return Dispatch<kReal>(out.dtype(), [&]<class T>() {
      const auto first = Wrapping(*start.data<T>());
      const auto step = Wrapping(*delta.data<T>());
      const std::span<T> values = out.mutable_values<T>();
      for (int64_t i = 0; i < std::ssize(values); ++i)
        values[i] = static_cast<T>(first + static_cast<decltype(step)>(i) * step);
    });
  }

  static void Grad(Backward& /*backward*/) {}
};

struct LinSpaceOp {
  static LinSpaceOp Parse(NodeSpec& node) {
    node.Expect(0, kFloating);
    node.Expect(2, kIndices);
    return {};
  }

  static absl::StatusOr<Shape> Infer(const Shape& start, const Shape& stop, const Operand& num) {
    RETURN_IF_ERROR(WithRank(start, 0, "start").status());
    RETURN_IF_ERROR(WithRank(stop, 0, "stop").status());
    if (num.value == nullptr) return Shape::OfRank(1);
    ASSIGN_OR_RETURN(const int64_t count, ScalarInt(*num.value, "num"));
    if (count <= 0) return Invalid("num must be positive, but it is ", count);
    return Shape{count};
  }

  static absl::Status Run(Context& /*context*/, const Tensor& start, const Tensor& stop,
                          const Tensor& /*num*/, Tensor& out) {
    return Dispatch<kFloating>(out.dtype(), [&]<class T>() {
      const T first = *start.data<T>();
      const std::span<T> values = out.mutable_values<T>();
      const int64_t last = out.size() - 1;
      values[last] = *stop.data<T>();
      const T step = (values[last] - first) / static_cast<T>(last);
      values[0] = first;
      for (int64_t i = 1; i < last; ++i) values[i] = first + step * static_cast<T>(i);
    });
  }

  static void Grad(Backward& /*backward*/) {}
};

}  // namespace

void RegisterRangeOps(OpRegistry& ops) {
  ops.Core<RangeOp>(OpId::kRange);
  ops.Host<LinSpaceOp>("LinSpace", {.widens = true});
}

}  // namespace runnel
