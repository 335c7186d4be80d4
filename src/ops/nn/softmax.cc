// Softmax, and the losses.
#include <algorithm>
#include <cmath>

#include "graph/define.h"
#include "ops/nn/loops.h"
#include "ops/nn/register.h"

namespace runnel {
namespace {

template <class T>
void SoftmaxOfRow(const T* x, int64_t count, bool logarithm, T* y) {
  const T largest = *std::max_element(x, x + count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    y[i] = std::exp(x[i] - largest);
    sum += y[i];
  }
  if (logarithm) {
    const auto log_sum = static_cast<T>(std::log(sum));
    ForEachLane(count, [=](int64_t i) { y[i] = (x[i] - largest) - log_sum; });
  } else {
    const auto scale = static_cast<T>(1 / sum);
    ForEachLane(count, [=](int64_t i) { y[i] *= scale; });
  }
}

Value RowSums(Value x) { return Reduce(ReduceKind::kSum, x, {-1}, true); }

struct SoftmaxOp {
  bool logarithm;

  static SoftmaxOp Parse(NodeSpec& node) {
    node.Expect(0, kFloating);
    return {node.id() == OpId::kLogSoftmax};
  }

  static absl::StatusOr<Shape> Infer(const Shape& logits) {
    RETURN_IF_ERROR(RequireRankAtLeast(logits, 1, "the logits"));
    return logits;
  }

  absl::Status Run(Context& context, const Tensor& x, Tensor& y) const {
    if (x.size() == 0) return absl::OkStatus();
    const int64_t classes = x.shape().back();
    return Dispatch<kFloating>(x.dtype(), [&]<class T>() {
      return ParallelEach(context, x.size() / classes, 6 * static_cast<double>(classes), [&](int64_t row) {
        SoftmaxOfRow(x.data<T>() + row * classes, classes, logarithm, y.mutable_data<T>() + row * classes);
      });
    });
  }

  void Grad(Backward& backward) const {
    const Value y = backward.output(), dy = backward.cotangent();
    backward.Add(0, logarithm ? dy - RowSums(dy) * Exp(y) : (dy - RowSums(dy * y)) * y);
  }
};

}  // namespace

void RegisterSoftmaxOps(OpRegistry& ops) {
  ops.Core<SoftmaxOp>(OpId::kSoftmax);
  ops.Core<SoftmaxOp>(OpId::kLogSoftmax);
}

}  // namespace runnel
