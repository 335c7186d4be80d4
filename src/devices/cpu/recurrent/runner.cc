#include "devices/cpu/recurrent/runner.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/elements.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/tasks.h"
#include "devices/cpu/vector/convert.h"

namespace runnel::cpu::recurrent {
namespace {

void CopyAsFloats(const Tensor& from, int64_t first, int64_t count, float* to) {
  if (from.dtype() == DType::kFloat32)
    return static_cast<void>(std::copy_n(from.data<float>() + first, count, to));
  Convert(from.dtype(), from.data<std::byte>() + first * ElementSize(from.dtype()), DType::kFloat32, to,
          count);
}

bool Fits(const Setting& setting, const Tensor& value, int64_t batch) {
  if (value.shape() == Shape{batch, setting.field.width}) return true;
  return setting.may_broadcast && value.rank() <= 2 && value.size() == setting.field.width &&
         (value.rank() == 0 || value.shape().back() == value.size());
}

absl::StatusOr<dense::Panels> PanelsOf(Context& context, const Factor& factor) {
  dense::Panels panels = dense::Panels::Layout(factor.matrix.rows, factor.matrix.columns);
  const auto pack = [&](float* packed) {
    for (int64_t panel = 0; panel < panels.count; ++panel) panels.Pack(factor.matrix, nullptr, panel, packed);
    return absl::OkStatus();
  };
  Tensor unused;  // A constant's packed form is kept with it.
  ASSIGN_OR_RETURN(panels.data, factor.packed.Packed(context, 0, panels.size(), unused, pack));
  return panels;
}

}  // namespace

int64_t Scan::StepWeights() const {
  int64_t weights = 0;
  for (const Step& step : steps) {
    if (const auto* product = std::get_if<ProductStep>(&step))
      weights += product->from.width * product->to.width;
  }
  return weights;
}

int64_t Scan::FeedWeights() const {
  int64_t weights = 0;
  for (const Feed& feed : feeds) weights += feed.factor ? feed.width * feed.field.width : 0;
  return weights;
}

int64_t Scan::StepWork() const {
  constexpr int64_t kWorkOfAValue = 8;  // In multiplications, for its share of the elementwise ops.
  return StepWeights() + FeedWeights() + kWorkOfAValue * record_size;
}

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

absl::Status Runner::Run() {
  // Enough rows for a product to be efficient, and few enough for its result to stay in the cache.
  constexpr int64_t kFewestRows = 96;
  constexpr int64_t kCachedFloats = 96 << 10;
  int64_t columns = 0;
  for (const Feed& feed : scan_.feeds) columns += feed.field.width;
  RETURN_IF_ERROR(Start(CeilDiv(std::max(kFewestRows, kCachedFloats / columns), extent_.batch)));
  const int64_t blocks = CountBlocks();
  const bool shares_products = blocks == 1 && scan_.StepWeights() > kCachedWeights;
  for (; !is_done(); time_ = ChunkEnd()) {
    MultiplyAhead(time_, /*assisting=*/false, /*shared=*/true);
    RETURN_IF_ERROR(dense::RunTasks(context_, context_.threads(), blocks, [&](int64_t block) {
      RunSteps({dense::PartStart(extent_.batch, blocks, block),
                dense::PartStart(extent_.batch, blocks, block + 1), shares_products});
    }));
  }
  return Finish();
}

absl::Status Runner::Start(int64_t chunk) {
  chunk_ = std::min(chunk, extent_.steps);
  for (const Factor& factor : scan_.factors) {
    ASSIGN_OR_RETURN(factors_.emplace_back(), PanelsOf(context_, factor));
  }
  for (const Result& result : scan_.results) {
    ASSIGN_OR_RETURN(outputs_.emplace_back(), MakeOutput(result));
  }
  for (const Feed& feed : scan_.feeds) {
    Tensor& product = ahead_.emplace_back();
    if (!feed.factor) continue;
    ASSIGN_OR_RETURN(product, context_.Allocate(DType::kFloat32, {chunk_, extent_.batch, feed.field.width}));
  }
  ASSIGN_OR_RETURN(records_, context_.Zeros(DType::kFloat32, {extent_.batch, scan_.record_size}));
  for (const Setting& setting : scan_.settings) {
    const Tensor& value = setting.source.Get(inputs_);
    const int64_t width = setting.field.width;
    for (int64_t row = 0; row < extent_.batch; ++row) {
      CopyAsFloats(value, value.size() == width ? 0 : row * width, width, At(row, setting.field.offset));
    }
  }
  return absl::OkStatus();
}

absl::Status Runner::ShareFeeds(double share) {
  share_ = share;
  odd_ahead_ = ahead_;
  for (Tensor& product : odd_ahead_) {
    if (!product.has_value()) continue;
    ASSIGN_OR_RETURN(product, context_.Allocate(DType::kFloat32, product.shape()));
  }
  return absl::OkStatus();
}

void Runner::Assist(int64_t chunk) {
  if (share_ > 0) MultiplyAhead(chunk * chunk_, /*assisting=*/true, /*shared=*/false);
}

void Runner::Advance() {
  MultiplyAhead(time_, /*assisting=*/false, /*shared=*/false);
  RunSteps({0, extent_.batch});
  time_ = ChunkEnd();
}

absl::Status Runner::Finish() {
  // An interrupted product or step has left its work undone.
  RETURN_IF_ERROR(context_.CheckInterrupt());
  for (size_t index = 0; index < outputs_.size(); ++index) {
    if (scan_.results[index].kind == Result::Kind::kState) Collect(index, 0, {0, extent_.batch});
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Runner::MakeOutput(const Result& result) const {
  const int64_t width = result.field.width;
  if (result.kind == Result::Kind::kState) return context_.Allocate(DType::kFloat32, {extent_.batch, width});
  const Tensor& number = result.source.Get(inputs_);
  if (result.kind != Result::Kind::kCounter) {
    return context_.Allocate(DType::kFloat32, {IntAt(number, 0), extent_.batch, width});
  }
  const uint64_t end = static_cast<uint64_t>(IntAt(number, 0)) + extent_.steps;
  return number.dtype() == DType::kInt32 ? Tensor::Scalar(static_cast<int32_t>(end))
                                         : Tensor::Scalar(static_cast<int64_t>(end));
}

// Each block of rows reads all the weights at every step. When those outgrow a core's cache and the rows are
// few, it is better that threads share out the columns of each product.
int64_t Runner::CountBlocks() const {
  constexpr int64_t kRowsToHideWeights = 8;      // They take as long as reading the weights does.
  constexpr int64_t kMostRows = 24;              // A block's records stay in the nearest cache.
  constexpr int64_t kLeastSharedWork = 1 << 19;  // In multiplications: a few microseconds.
  const int64_t threads = context_.threads();
  if (scan_.StepWeights() > kCachedWeights && extent_.batch < kRowsToHideWeights * threads) return 1;
  if (MultiplyDims(scan_.StepWork(), extent_.batch * chunk_) < kLeastSharedWork) return 1;
  return std::min(extent_.batch, CeilDiv(CeilDiv(extent_.batch, kMostRows), threads) * threads);
}

void Runner::Multiply(const dense::Product& product, bool shared) const {
  if (shared) {
    dense::Multiply(context_, product).IgnoreError();  // Finish reports an interruption.
  } else {
    dense::Multiply(product);
  }
}

void Runner::MultiplyAhead(int64_t time, bool assisting, bool shared) {
  for (size_t index = 0; index < ahead_.size(); ++index) {
    const Feed& feed = scan_.feeds[index];
    if (!feed.factor) continue;
    const dense::Panels& panels = factors_[*feed.factor];
    const int64_t split = std::lround(share_ * static_cast<double>(panels.count));
    const int64_t begin = assisting ? 0 : split, end = assisting ? split : panels.count;
    if (begin == end) continue;
    const float* x = feed.sequence.Get(inputs_).data<float>() + time * extent_.batch * feed.width;
    const auto items =
        dense::Matrix::RowMajor(x, std::min(chunk_, extent_.steps - time) * extent_.batch, feed.width);
    float* const to = AheadAt(time, index).mutable_data<float>();
    Multiply(dense::Product::Of(items, panels, to, feed.field.width).Slice(begin, end), shared);
  }
}

void Runner::RunSteps(Rows rows) {
  for (int64_t time = time_; time < ChunkEnd() && context_.CheckInterrupt().ok(); ++time) {
    for (size_t index = 0; index < ahead_.size(); ++index) {
      const Feed& feed = scan_.feeds[index];
      const Tensor& from = feed.factor ? AheadAt(time_, index) : feed.sequence.Get(inputs_);
      const int64_t first = (feed.factor ? time - time_ : time) * extent_.batch;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        CopyAsFloats(from, (first + row) * feed.field.width, feed.field.width, At(row, feed.field.offset));
      }
    }
    rows.is_odd_step = time % 2 == 1;
    for (const Step& step : scan_.steps) std::visit([&](const auto& work) { Do(work, rows); }, step);
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const Result::Kind kind = scan_.results[index].kind;
      if (kind == Result::Kind::kEveryStep) Collect(index, time, rows);
      if (kind == Result::Kind::kLastStep && time + 1 == extent_.steps) Collect(index, 0, rows);
    }
    for (const CopyStep& carry : scan_.carries) Do(carry, rows);
  }
}

void Runner::Do(const CopyStep& step, Rows rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (step.from.width == 1) {
      std::fill_n(At(row, step.to.offset), step.to.width, *At(row, step.from.offset));
    } else {
      std::copy_n(At(row, step.from.offset), step.to.width, At(row, step.to.offset));
    }
  }
}

void Runner::Do(const ProductStep& step, Rows rows) {
  const dense::Matrix left{At(rows.begin, step.from.offset), rows.end - rows.begin, step.from.width,
                           scan_.record_size};
  dense::Product product =
      dense::Product::Of(left, factors_[step.factor], At(rows.begin, step.to.offset), scan_.record_size);
  product.backwards = rows.is_odd_step;
  Multiply(product, rows.shares_products);
}

void Runner::Do(const ProgramStep& step, Rows rows) {
  VectorProgram::Frame frame(step.program);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (size_t index = 0; index < step.offsets.size(); ++index) {
      frame.Bind(index, Operand::Array(At(row, step.offsets[index])));
    }
    frame.Run(step.width);
  }
}

void Runner::Collect(size_t output, int64_t item, Rows rows) {
  const Field& field = scan_.results[output].field;
  float* to = outputs_[output].mutable_data<float>() + item * extent_.batch * field.width;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    std::copy_n(At(row, field.offset), field.width, to + row * field.width);
  }
}

}  // namespace runnel::cpu::recurrent
