#include "api/row_runner.h"

#include <algorithm>
#include <bit>

#include "core/elements.h"
#include "core/environment.h"
#include "core/status.h"

namespace runnel {
namespace {

bool TakesOneRow(const TensorInfo& input, const Tensor& rows) {
  return input.shape.has_rank() && rows.rank() > input.shape.rank();
}

// A batch of a fixed size is filled up with copies of its last row.
absl::StatusOr<Tensor> FilledUp(Context& context, const Tensor& rows, int64_t size) {
  if (rows.dim(0) >= size) return rows;
  ASSIGN_OR_RETURN(Tensor filled,
                   context.Allocate(rows.dtype(), Concatenate({size}, SubShape(rows.shape(), 1))));
  const int64_t width = rows.size() / rows.dim(0);
  for (int64_t row = 0; row < size; ++row)
    CopyElements(rows, std::min(row, rows.dim(0) - 1) * width, filled, row * width, width);
  return filled;
}

}  // namespace

RowRunner::RowRunner(Plan plan, std::vector<Tensor> feeds, int64_t batch_size)
    : plan_(std::move(plan)), feeds_(std::move(feeds)), batch_size_(batch_size) {
  bool has_fixed_batch = false;
  for (size_t i = 0; i < feeds_.size(); ++i) {
    if (feeds_[i].has_value()) continue;
    streamed_.push_back(i);
    has_fixed_batch |= Known(DimOrUnknown(plan_.inputs()[i].shape, 0));
  }
  for (const TensorInfo& output : plan_.outputs())
    runs_rows_apart_ |=
        output.shape.rank() == 0 || (!has_fixed_batch && Known(DimOrUnknown(output.shape, 0)));
}

int64_t RowRunner::StepFor(const rows::Batch& batch) const {
  int64_t most = INT64_MAX, row_bytes = 1;
  for (size_t i = 0; i < streamed_.size(); ++i) {
    const TensorInfo& input = plan_.inputs()[streamed_[i]];
    const Tensor& rows = batch.inputs[i];
    if (runs_rows_apart_ || TakesOneRow(input, rows)) return 1;
    if (Known(DimOrUnknown(input.shape, 0))) most = std::clamp<int64_t>(input.shape[0], 1, most);
    row_bytes += rows.size() / rows.dim(0) * static_cast<int64_t>(ElementSize(rows.dtype()));
  }
  if (batch_size_ > 0 || most < INT64_MAX) return batch_size_ > 0 ? std::min(batch_size_, most) : most;
  // A large model's activations leave the caches long before its inputs do. The choice goes by sizes and not
  // by times, since the last bits of an answer may depend on it.
  constexpr int64_t kBatchBytes = 1 << 20, kLargeModelRows = 32;
  const auto fitting = static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(kBatchBytes / row_bytes, 1))));
  return is_small_.value_or(false) ? fitting : std::min(fitting, kLargeModelRows);
}

absl::StatusOr<std::vector<Tensor>> RowRunner::RunRows(Context& context, const rows::Batch& batch,
                                                       int64_t begin, int64_t end) {
  std::vector<Tensor> feeds = feeds_;
  int64_t size = 0;  // Of the model's batch.
  for (size_t i = 0; i < streamed_.size(); ++i) {
    const TensorInfo& input = plan_.inputs()[streamed_[i]];
    Tensor& feed = feeds[streamed_[i]] = RowOf(batch.inputs[i], begin);
    if (TakesOneRow(input, batch.inputs[i])) continue;
    ASSIGN_OR_RETURN(feed,
                     FilledUp(context, RowsOf(batch.inputs[i], begin, end), DimOrUnknown(input.shape, 0)));
    size = feed.dim(0);
  }
  ASSIGN_OR_RETURN(std::vector<Tensor> outputs, plan_.RunInOrder(feeds, context.run_options()));
  for (size_t i = 0; i < outputs.size(); ++i) {
    Tensor& output = outputs[i];
    if (size > 0 && output.rank() > 0 && output.dim(0) == size) {
      output = RowsOf(output, 0, end - begin);
    } else if (size <= 1) {
      output = output.View(Concatenate({1}, output.shape()));
    } else {
      runs_rows_apart_ = true;
      return Invalid("output ", plan_.outputs()[i].name, " has shape ", output.shape(),
                     ", and so no row for each of ", size, " in a batch");
    }
  }
  return outputs;
}

absl::Status RowRunner::Bisect(Context& context, const rows::Batch& batch, int64_t begin, int64_t end,
                               bool goes_on, std::vector<rows::BadRow>& bad, Sink sink) {
  const size_t known = bad.size();
  if (!runs_rows_apart_ || end - begin == 1) {
    absl::StatusOr<std::vector<Tensor>> outputs = RunRows(context, batch, begin, end);
    if (outputs.ok()) {
      for (size_t i = 0; i < batch.kept.size(); ++i)
        outputs->insert(outputs->begin() + static_cast<ptrdiff_t>(i), RowsOf(batch.kept[i], begin, end));
      return sink(*std::move(outputs));
    }
    if (rows::EndsJob(outputs.status())) return outputs.status();
    if (end - begin == 1) {
      bad.push_back({batch.records[begin], outputs.status()});
      return absl::OkStatus();
    }
  }
  const int64_t middle = begin + (end - begin) / 2;
  RETURN_IF_ERROR(Bisect(context, batch, begin, middle, goes_on, bad, sink));
  return goes_on || bad.size() == known ? Bisect(context, batch, middle, end, goes_on, bad, sink)
                                        : absl::OkStatus();
}

absl::Status RowRunner::Run(Context& context, const rows::Batch& batch, bool goes_on,
                            std::vector<rows::BadRow>& bad, Sink sink) {
  const size_t known = bad.size();
  for (int64_t begin = 0, count = std::ssize(batch.records);
       begin < count && (goes_on || bad.size() == known);) {
    const int64_t end = begin + std::min(StepFor(batch), count - begin);
    RETURN_IF_ERROR(Bisect(context, batch, std::exchange(begin, end), end, goes_on, bad, sink));
    // The first run has brought in the weights.
    constexpr int64_t kSmallModelBytes = 8 << 20;
    if (!is_small_) is_small_ = context.environment().allocator().used() < kSmallModelBytes;
  }
  return absl::OkStatus();
}

}  // namespace runnel
