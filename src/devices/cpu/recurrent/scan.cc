#include "devices/cpu/recurrent/scan.h"

#include <algorithm>
#include <limits>

#include "core/elements.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/vector/rows.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu::recurrent {
namespace {

struct Extent {
  int64_t steps;
  int64_t batch;
};

bool Fits(const Setting& setting, const Tensor& value, int64_t batch) {
  if (value.shape() == Shape{batch, setting.field.width}) return true;
  return setting.may_broadcast && value.rank() <= 2 && value.size() == setting.field.width &&
         (value.rank() == 0 || value.shape().back() == value.size());
}

// Nothing unless every list is read within its bounds and filled, and all have one batch.
std::optional<Extent> Measure(const Scan& scan, std::span<const Tensor> inputs) {
  const auto integer = [&](const Source& source) { return IntAt(source.Get(inputs), 0); };
  int64_t steps = std::numeric_limits<int64_t>::max();
  for (const Bound& bound : scan.bounds) {
    if (integer(bound.start) < 0 || integer(bound.limit) <= integer(bound.start)) return std::nullopt;
    steps = std::min(steps, integer(bound.limit) - integer(bound.start));
  }
  for (const Source& start : scan.index_starts) {
    if (integer(start) != 0) return std::nullopt;
  }
  int64_t batch = scan.batch;
  for (const Feed& feed : scan.feeds) {
    const Tensor& x = feed.sequence.Get(inputs);
    if (x.rank() != 3 || x.dim(0) < steps || !Compatible(batch, x.dim(1)) || x.dim(2) != feed.width) {
      return std::nullopt;
    }
    batch = x.dim(1);
  }
  for (const Setting& setting : scan.settings) {
    if (!Fits(setting, setting.source.Get(inputs), batch)) return std::nullopt;
  }
  for (const Result& result : scan.results) {
    if (result.kind == Result::Kind::kEveryStep && integer(result.source) != steps) return std::nullopt;
    if (result.kind == Result::Kind::kLastStep && integer(result.source) != 1) return std::nullopt;
  }
  if (batch == 0) return std::nullopt;
  return Extent{steps, batch};
}

// One run of a scan.
class Runner {
 public:
  Runner(const Scan& scan, const Context& context, Extent extent, std::span<const Tensor> inputs,
         std::span<Tensor> outputs)
      : scan_(scan), context_(context), extent_(extent), inputs_(inputs), outputs_(outputs) {}

  absl::Status Run() {
    RETURN_IF_ERROR(Prepare());
    const int64_t blocks = CountBlocks();
    for (int64_t begin = 0; begin < extent_.steps; begin += chunk_) {
      RETURN_IF_ERROR(context_.CheckInterrupt());
      const int64_t end = std::min(begin + chunk_, extent_.steps);
      RETURN_IF_ERROR(MultiplyAhead(begin, end));
      if (blocks == 1) {
        RunSteps(begin, end, {0, extent_.batch, /*alone=*/false});
        continue;
      }
      context_.ParallelTasks(blocks, [&](int64_t block) {
        RunSteps(begin, end, {extent_.batch * block / blocks, extent_.batch * (block + 1) / blocks, false});
      });
    }
    // An interrupted product or block has left its work undone.
    RETURN_IF_ERROR(context_.CheckInterrupt());
    for (size_t index = 0; index < outputs_.size(); ++index) {
      if (scan_.results[index].kind == Result::Kind::kState) Collect(index, 0, {0, extent_.batch});
    }
    return absl::OkStatus();
  }

 private:
  struct Rows {
    int64_t begin;
    int64_t end;
    bool alone = false;  // No other block is running, so products may use the threads.
  };

  float* At(int64_t row, int64_t offset) {
    return records_.mutable_data<float>() + row * scan_.record_size + offset;
  }

  absl::StatusOr<Tensor> MakeOutput(const Result& result) const {
    const int64_t width = result.field.width;
    if (result.kind == Result::Kind::kState)
      return context_.Allocate(DType::kFloat32, {extent_.batch, width});
    const Tensor& number = result.source.Get(inputs_);
    if (result.kind != Result::Kind::kCounter) {
      return context_.Allocate(DType::kFloat32, {IntAt(number, 0), extent_.batch, width});
    }
    const uint64_t end = static_cast<uint64_t>(IntAt(number, 0)) + extent_.steps;
    return number.dtype() == DType::kInt32 ? Tensor::Scalar(static_cast<int32_t>(end))
                                           : Tensor::Scalar(static_cast<int64_t>(end));
  }

  absl::Status Prepare() {
    for (size_t index = 0; index < outputs_.size(); ++index) {
      ASSIGN_OR_RETURN(outputs_[index], MakeOutput(scan_.results[index]));
    }
    ASSIGN_OR_RETURN(records_, context_.Zeros(DType::kFloat32, {extent_.batch, scan_.record_size}));
    for (const Setting& setting : scan_.settings) {
      const Tensor& value = setting.source.Get(inputs_);
      const int64_t width = setting.field.width;
      for (int64_t row = 0; row < extent_.batch; ++row) {
        Widen(value.dtype(), value.data<std::byte>(), value.size() == width ? 0 : row * width, width,
              At(row, setting.field.offset));
      }
    }

    // Enough rows for a product to be efficient, and few enough for its result to stay in the cache.
    constexpr int64_t kFewestRows = 96;
    constexpr int64_t kCachedFloats = 96 << 10;
    int64_t columns = 0;
    for (const Feed& feed : scan_.feeds) columns += feed.field.width;
    chunk_ = std::min(extent_.steps, CeilDiv(std::max(kFewestRows, kCachedFloats / columns), extent_.batch));
    ahead_.resize(scan_.feeds.size());
    for (size_t index = 0; index < ahead_.size(); ++index) {
      const Feed& feed = scan_.feeds[index];
      if (!feed.weights) continue;
      ASSIGN_OR_RETURN(ahead_[index],
                       context_.Allocate(DType::kFloat32, {chunk_, extent_.batch, feed.field.width}));
    }
    return absl::OkStatus();
  }

  // Each block reads all the weights at every step. When those outgrow a core's cache and the rows are few,
  // it is better that threads share out the columns of each product.
  int64_t CountBlocks() const {
    constexpr int64_t kCachedWeights = 192 << 10;
    constexpr int64_t kRowsToHideWeights = 8;
    constexpr int64_t kMostRows = 24;
    constexpr int64_t kLeastSharedWork = 1 << 19;
    int64_t weights = 0;
    for (const Step& step : scan_.steps) {
      if (const auto* product = std::get_if<ProductStep>(&step))
        weights += product->from.width * product->to.width;
    }
    const int64_t threads = context_.threads();
    if (weights > kCachedWeights && extent_.batch < kRowsToHideWeights * threads) return 1;
    const int64_t work = MultiplyDims(weights + 16 * scan_.record_size, extent_.batch * chunk_);
    if (work < kLeastSharedWork) return 1;
    return std::min(extent_.batch, CeilDiv(CeilDiv(extent_.batch, kMostRows), threads) * threads);
  }

  absl::Status MultiplyAhead(int64_t begin, int64_t end) {
    for (size_t index = 0; index < ahead_.size(); ++index) {
      const Feed& feed = scan_.feeds[index];
      if (!feed.weights) continue;
      const float* x = feed.sequence.Get(inputs_).data<float>() + begin * extent_.batch * feed.width;
      const auto items = dense::Matrix::RowMajor(x, (end - begin) * extent_.batch, feed.width);
      RETURN_IF_ERROR(dense::Multiply(
          context_, dense::Product::Of(items, feed.weights->panels(), ahead_[index].mutable_data<float>(),
                                       feed.field.width)));
    }
    return absl::OkStatus();
  }

  void RunSteps(int64_t begin, int64_t end, Rows rows) {
    for (int64_t time = begin; time < end && context_.CheckInterrupt().ok(); ++time) {
      for (size_t index = 0; index < ahead_.size(); ++index) {
        const Feed& feed = scan_.feeds[index];
        const Tensor& from = feed.weights ? ahead_[index] : feed.sequence.Get(inputs_);
        const int64_t first = (feed.weights ? time - begin : time) * extent_.batch;
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          Widen(from.dtype(), from.data<std::byte>(), (first + row) * feed.field.width, feed.field.width,
                At(row, feed.field.offset));
        }
      }
      for (const Step& step : scan_.steps) std::visit([&](const auto& work) { Do(work, rows); }, step);
      for (size_t index = 0; index < outputs_.size(); ++index) {
        const Result::Kind kind = scan_.results[index].kind;
        if (kind == Result::Kind::kEveryStep) Collect(index, time, rows);
        if (kind == Result::Kind::kLastStep && time + 1 == extent_.steps) Collect(index, 0, rows);
      }
      for (const CopyStep& carry : scan_.carries) Do(carry, rows);
    }
  }

  void Do(const CopyStep& step, Rows rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      if (step.from.width == 1) {
        std::fill_n(At(row, step.to.offset), step.to.width, *At(row, step.from.offset));
      } else {
        std::copy_n(At(row, step.from.offset), step.to.width, At(row, step.to.offset));
      }
    }
  }

  void Do(const ProductStep& step, Rows rows) {
    const dense::Matrix left{At(rows.begin, step.from.offset), rows.end - rows.begin, step.from.width,
                             scan_.record_size};
    const auto product =
        dense::Product::Of(left, step.weights.panels(), At(rows.begin, step.to.offset), scan_.record_size);
    if (rows.alone) {
      dense::Multiply(context_, product).IgnoreError();
    } else {
      dense::Multiply(product);
    }
  }

  void Do(const ProgramStep& step, Rows rows) {
    Program::Frame frame(step.program);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (size_t index = 0; index < step.offsets.size(); ++index) {
        frame.Bind(index, Operand::Array(At(row, step.offsets[index])));
      }
      frame.Run(step.width);
    }
  }

  void Collect(size_t output, int64_t item, Rows rows) {
    const Field& field = scan_.results[output].field;
    float* to = outputs_[output].mutable_data<float>() + item * extent_.batch * field.width;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      std::copy_n(At(row, field.offset), field.width, to + row * field.width);
    }
  }

  const Scan& scan_;
  const Context& context_;
  const Extent extent_;
  const std::span<const Tensor> inputs_;
  const std::span<Tensor> outputs_;
  Tensor records_;
  int64_t chunk_ = 1;          // The steps whose feeds are multiplied at once.
  std::vector<Tensor> ahead_;  // Those products, for each feed that has weights.
};

class ScanKernel final : public Kernel {
 public:
  ScanKernel(Scan scan, const Graph& graph, const Cluster& cluster)
      : scan_(std::move(scan)), unfused_(graph, cluster) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    const std::optional<Extent> extent = Measure(scan_, inputs);
    if (!extent) return unfused_.Run(context, inputs, outputs);
    return Runner(scan_, context, *extent, inputs, outputs).Run();
  }

 private:
  const Scan scan_;
  const Unfused unfused_;
};

}  // namespace

std::shared_ptr<const Kernel> MakeScanKernel(Scan scan, const Graph& graph, const Cluster& cluster) {
  return std::make_shared<ScanKernel>(std::move(scan), graph, cluster);
}

}  // namespace runnel::cpu::recurrent
