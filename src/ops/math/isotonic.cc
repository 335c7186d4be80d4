// Isotonic regression, by pooling adjacent violators.
#include <vector>

#include "graph/define.h"
#include "ops/array/rules.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

// The nearest sequence that never rises, along the last axis, and the number of each element's level run.
struct DescendingFit {
  static DescendingFit Parse(NodeSpec& node) {
    node.Output(node.Expect(0, kFloating));
    node.Output(DType::kInt32);
    return {};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& x) { return std::vector(2, x); }

  template <class T>
  static void FitRow(const T* x, int64_t length, T* fit, int32_t* runs) {
    struct Pool {
      T mean() const { return sum / static_cast<T>(count); }
      T sum;
      int64_t count;
    };
    std::vector<Pool> pools;
    for (int64_t i = 0; i < length; ++i) {
      Pool last = {x[i], 1};
      for (; !pools.empty() && last.mean() > pools.back().mean(); pools.pop_back())
        last = {pools.back().sum + last.sum, pools.back().count + last.count};
      pools.push_back(last);
    }
    for (size_t i = 0; i < pools.size(); ++i) {
      fit = std::fill_n(fit, pools[i].count, pools[i].mean());
      runs = std::fill_n(runs, pools[i].count, static_cast<int32_t>(i));
    }
  }
  static absl::Status Run(Context& context, const Tensor& x, Tensor& fit, Tensor& runs) {
    if (x.size() == 0) return absl::OkStatus();
    const int64_t length = x.rank() == 0 ? 1 : x.dim(x.rank() - 1);
    return Dispatch<kFloating>(x.dtype(), [&]<class T>() {
      context.ParallelFor(
          x.size() / length, 10.0 * static_cast<double>(length), [&](int64_t begin, int64_t end) {
            for (int64_t at = begin * length; at < end * length; at += length)
              FitRow(x.data<T>() + at, length, fit.mutable_data<T>() + at, runs.mutable_data<int32_t>() + at);
          });
    });
  }
  // Each element gets the mean of its run's cotangents.
  static void Grad(Backward& backward) {
    const Value dy = backward.cotangent(0), shape = ShapeOf(dy), size = ReduceAll(ReduceKind::kProd, shape);
    const Value length = Maximum(DimOf(dy, -1), 1);
    const Value runs = Iota(size) / length * length + Cast(Flatten(backward.outputs()[1]), DType::kInt64);
    const auto summed = [&](Value x) {
      return Gather(dy.builder().Lower("UnsortedSegmentSum", {Flatten(x), runs, size})[0], runs);
    };
    backward.Add(0, Reshape(summed(dy) / summed(OnesLike(dy)), shape));
  }
};

}  // namespace

void RegisterIsotonicOps(OpRegistry& ops) { ops.Private<DescendingFit>("DescendingFit"); }

}  // namespace runnel
