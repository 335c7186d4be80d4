// Ops that walk along one axis: running totals, and the positions of extremes.
#include <cmath>
#include <functional>

#include "ops/math/combiners.h"
#include "ops/math/lines.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

struct LogSumExping {
  static constexpr DTypeSet kTypes = kFloating;
  template <class T>
  static T Neutral() {
    return -std::numeric_limits<T>::infinity();
  }
  template <class T>
  static T Combine(T a, T b) {
    const T larger = Larger(a, b);
    return std::isinf(larger) ? larger : larger + std::log1p(std::exp(Smaller(a, b) - larger));
  }
};

using CumulativeLoop = void (*)(const Tensor& x, Tensor& out, int64_t first, int64_t step, int64_t length,
                                bool exclusive);

template <class F, class T>
void ScanLine(const Tensor& x, Tensor& out, int64_t first, int64_t step, int64_t length, bool exclusive) {
  const T* from = x.data<T>();
  T* to = out.mutable_data<T>();
  T total = F::template Neutral<T>();
  for (int64_t i = 0, at = first; i < length; ++i, at += step) {
    const T next = F::Combine(total, from[at]);
    to[at] = exclusive ? total : next;
    total = next;
  }
}

template <class F>
CumulativeLoop CumulativeLoopFor(const NodeSpec& node) {
  CumulativeLoop loop = nullptr;
  OrThrow(Dispatch<F::kTypes>(node.Expect(0, F::kTypes), [&]<class T>() { loop = ScanLine<F, T>; }));
  return loop;
}

struct CumulativeOp {
  using enum ReduceKind;

  ReduceKind kind;
  CumulativeLoop loop;
  int64_t axis;
  bool exclusive;
  bool reverse;

  static CumulativeOp Parse(NodeSpec& node) {
    const auto& [kind, axis, exclusive, reverse] = node.As<op::Cumulative>();
    const CumulativeLoop loop = kind == kSum    ? CumulativeLoopFor<Summing>(node)
                                : kind == kProd ? CumulativeLoopFor<Multiplying>(node)
                                                : CumulativeLoopFor<LogSumExping>(node);
    return {kind, loop, axis, exclusive, reverse};
  }

  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (x.has_rank()) RETURN_IF_ERROR(ResolveAxis(axis, x.rank()).status());
    return x;
  }

  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    if (x.size() == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Lines lines, Lines::Along(x.shape(), axis));
    const int64_t skip = reverse ? (lines.length - 1) * lines.inner : 0;
    lines.ForEach(context, [&](int64_t /*line*/, int64_t first) {
      loop(x, out, first + skip, reverse ? -lines.inner : lines.inner, lines.length, exclusive);
    });
    return absl::OkStatus();
  }

  // A zero factor cannot be divided out. It matters only to the products in which it is the one zero.
  Value ProdGrad(Value x, Value y, Value dy) const {
    const Value is_zero = IsZero(x);
    const Value nonzero = Select(is_zero, ScalarLike(x, 1), x);
    const Value zeros = Cumulative(ReduceKind::kSum, Cast(is_zero, DType::kInt64), axis, exclusive, reverse);
    const Value others =
        KeepWhere(IsZero(zeros - 1), Cumulative(ReduceKind::kProd, nonzero, axis, exclusive, reverse) * dy);
    return Select(is_zero, Cumulative(ReduceKind::kSum, others, axis, exclusive, !reverse),
                  Cumulative(ReduceKind::kSum, y * dy, axis, exclusive, !reverse) / nonzero);
  }

  // The part of the gradient that the positive elements of dy give, summed as logarithms to avoid overflow.
  Value LogSumExpGrad(Value x, Value y, Value dy) const {
    const Value positive = Greater(dy, ScalarLike(dy, 0));
    const double lowest = x.dtype() == DType::kFloat32 ? std::numeric_limits<float>::lowest()
                                                       : std::numeric_limits<double>::lowest();
    const Value terms = KeepWhere(And(positive, IsFinite(y)), Log(KeepWhere(positive, dy, 1)) - y, lowest);
    return Exp(Cumulative(ReduceKind::kLogSumExp, terms, axis, exclusive, !reverse) + x);
  }

  void Grad(Backward& backward) const {
    const Value x = backward.input(0);
    const Value y = backward.output();
    const Value dy = backward.cotangent();
    if (kind == kSum) {
      backward.Add(0, Cumulative(ReduceKind::kSum, dy, axis, exclusive, !reverse));
    } else if (kind == kProd) {
      backward.Add(0, ProdGrad(Conj(x), Conj(y), dy));
    } else {
      backward.Add(0, LogSumExpGrad(x, y, dy) - LogSumExpGrad(x, y, -dy));
    }
  }
};

// The first position of the best element. As in TensorFlow, a NaN never wins.
template <class T, class Better>
int64_t BestPosition(const T* x, int64_t step, int64_t length, T best, Better better) {
  int64_t position = 0;
  for (int64_t i = 0; i < length; ++i) {
    if (better(x[i * step], best)) {
      best = x[i * step];
      position = i;
    }
  }
  return position;
}

struct ArgReduceOp {
  static constexpr DTypeSet kTypes = kReal | DType::kBool;
  bool largest;
  int64_t axis;

  static ArgReduceOp Parse(NodeSpec& node) {
    node.Expect(0, kTypes);
    node.Output(DType::kInt64);
    const auto& [kind, axis] = node.As<op::ArgReduce>();
    return {kind == ReduceKind::kMax, axis};
  }

  absl::StatusOr<Shape> Infer(const Shape& x) const {
    if (!x.has_rank()) return x;
    ASSIGN_OR_RETURN(const int at, ResolveAxis(axis, x.rank()));
    if (x[at] == 0) return Invalid("axis ", axis, " of shape ", x, " is empty");
    return Concatenate(SubShape(x, 0, at), SubShape(x, at + 1));
  }

  absl::Status Run(Context& context, const Tensor& x, Tensor& out) const {
    ASSIGN_OR_RETURN(const Lines lines, Lines::Along(x.shape(), axis));
    return Dispatch<kTypes>(x.dtype(), [&]<class T>() {
      using Limits = std::numeric_limits<T>;
      lines.ForEach(context, [&](int64_t line, int64_t first) {
        const T* elements = x.data<T>() + first;
        out.mutable_data<int64_t>()[line] =
            largest ? BestPosition(elements, lines.inner, lines.length, Limits::lowest(), std::greater<T>())
                    : BestPosition(elements, lines.inner, lines.length, Limits::max(), std::less<T>());
      });
    });
  }
};

}  // namespace

Value Cumulative(ReduceKind kind, Value x, int64_t axis, bool exclusive, bool reverse) {
  return Apply(op::Cumulative{kind, axis, exclusive, reverse}, {x});
}

void RegisterCumulativeOps(OpRegistry& ops) {
  ops.Core<CumulativeOp>(OpId::kCumulative);
  ops.Core<ArgReduceOp>(OpId::kArgReduce);
}

}  // namespace runnel
