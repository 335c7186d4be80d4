// Reductions and softmax.
#include <algorithm>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/rows.h"
#include "devices/cpu/vector/singles.h"

namespace runnel::cpu {
namespace {

constexpr double kNanosecondsToRead = 0.08;  // One float, from the second-level cache.

// Neighbouring axes that are reduced together, in a tensor seen as [outer, length, inner].
struct Extent {
  int64_t outer;
  int64_t length;
  int64_t inner;

  // How much of the length one task takes. It does not depend on the threads, and so neither does the result.
  int64_t piece() const { return std::min<int64_t>(length, inner == 1 ? 8192 : 128); }
  int64_t pieces() const { return CeilDiv(length, piece()); }
};

// Reduces each piece, into [outer, pieces, inner].
void ReducePieces(const Context& context, Combiner combiner, const Extent& extent, float divisor,
                  const float* x, float* y) {
  const int64_t piece = extent.piece();
  const int64_t pieces = extent.pieces();
  if (extent.inner == 1 && pieces == 1) {
    return context.ParallelFor(extent.outer, 3 + kNanosecondsToRead * piece, [&](int64_t begin, int64_t end) {
      ReduceEachRow({combiner, x + begin * piece, end - begin, piece, piece, divisor}, y + begin);
    });
  }
  const int64_t strip = std::min<int64_t>(extent.inner, 256);
  const int64_t strips = CeilDiv(extent.inner, strip);
  const double cost = 10 + kNanosecondsToRead * static_cast<double>(piece * strip);
  context.ParallelFor(extent.outer * pieces * strips, cost, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t result = task / strips;
      const int64_t column = task % strips * strip;
      const int64_t first = result % pieces * piece;
      const int64_t count = std::min(piece, extent.length - first);
      const float* from = x + (result / pieces * extent.length + first) * extent.inner + column;
      float* to = y + result * extent.inner + column;
      if (extent.inner == 1) {
        ReduceEachRow({combiner, from, 1, count, count, divisor}, to);
      } else {
        const int64_t columns = std::min(strip, extent.inner - column);
        ReduceEachColumn({combiner, from, count, columns, extent.inner, divisor}, to);
      }
    }
  });
}

class ReduceKernel final : public Kernel {
 public:
  static std::shared_ptr<const Kernel> Make(const Graph& graph, const Node& node) {
    const auto& [kind, axes, keep_dims] = *node.As<op::Reduce>();
    const int rank = graph.type(node.inputs[0]).shape.rank();
    if (kind == ReduceKind::kProd || rank < 0) return nullptr;
    auto kernel = std::make_shared<ReduceKernel>();
    kernel->portable_ = node.kernel;
    kernel->combiner_ = kind == ReduceKind::kMax   ? Combiner::kMax
                        : kind == ReduceKind::kMin ? Combiner::kMin
                                                   : Combiner::kSum;
    kernel->averages_ = kind == ReduceKind::kMean;
    kernel->keep_dims_ = keep_dims;
    kernel->reduced_.resize(rank);
    for (int64_t axis : axes) {
      if (axis < -rank || axis >= rank || kernel->reduced_[(axis + rank) % rank]) return nullptr;
      kernel->reduced_[(axis + rank) % rank] = true;
    }
    return kernel;
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    if (inputs[0].size() == 0) return portable_->Run(context, inputs, outputs);
    Tensor x = std::move(inputs[0]);
    const Shape shape = x.shape();
    Shape result;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!reduced_[axis] || keep_dims_) result.push_back(reduced_[axis] ? 1 : shape[axis]);
    }
    const int64_t result_size = result.num_elements();
    const int64_t count = x.size() / result_size;

    // Each run of reduced axes in turn, and each as a tree, which keeps a sum's error small.
    int64_t inner = 1;
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      int64_t length = 1;
      for (; axis >= 0 && (reduced_[axis] || shape[axis] == 1); --axis) length *= shape[axis];
      while (length > 1) {
        const Extent extent{x.size() / length / inner, length, inner};
        length = extent.pieces();
        const int64_t size = extent.outer * length * inner;
        const float divisor = averages_ && size == result_size ? static_cast<float>(count) : 1;
        ASSIGN_OR_RETURN(Tensor y, context.Allocate(DType::kFloat32, {size}));
        ReducePieces(context, combiner_, extent, divisor, x.data<float>(), y.mutable_data<float>());
        x = std::move(y);
      }
      if (axis >= 0) inner *= shape[axis];
    }
    outputs[0] = x.View(std::move(result));
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const Kernel> portable_;
  Combiner combiner_ = Combiner::kSum;
  bool averages_ = false;
  bool keep_dims_ = false;
  std::vector<bool> reduced_;
};

class SoftmaxKernel final : public Kernel {
 public:
  static std::shared_ptr<const Kernel> Make(const Graph& /*graph*/, const Node& node) {
    return std::make_shared<SoftmaxKernel>(node);
  }

  explicit SoftmaxKernel(const Node& node)
      : portable_(node.kernel), rows_(node.op == OpId::kSoftmax ? SoftmaxRows : LogSoftmaxRows) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    const Tensor& x = inputs[0];
    if (x.size() == 0 || x.rank() == 0) return portable_->Run(context, inputs, outputs);
    ASSIGN_OR_RETURN(outputs[0], ReuseOrAllocate(context, x));
    float* y = outputs[0].mutable_data<float>();
    const int64_t columns = x.shape().back();
    context.ParallelFor(x.size() / columns, 15 + 0.3 * static_cast<double>(columns),
                        [&](int64_t begin, int64_t end) {
                          rows_(x.data<float>() + begin * columns, end - begin, columns, y + begin * columns);
                        });
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const Kernel> portable_;
  decltype(&SoftmaxRows) rows_;
};

}  // namespace

void ClaimReductions(Claims& claims) {
  ClaimSingles(claims, OpId::kReduce, "reduce", ReduceKernel::Make);
  ClaimSingles(claims, OpId::kSoftmax, "softmax", SoftmaxKernel::Make);
  ClaimSingles(claims, OpId::kLogSoftmax, "log-softmax", SoftmaxKernel::Make);
}

}  // namespace runnel::cpu
