#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "devices/cpu/recurrent/scan.h"

namespace runnel::cpu::recurrent {

// Weights beyond this many do not stay in one core's cache from step to step.
inline constexpr int64_t kCachedWeights = 192 << 10;

struct Extent {
  bool operator==(const Extent&) const = default;

  int64_t steps;
  int64_t batch;
};

// Nothing unless every list is read within its bounds and filled, and all have one batch.
std::optional<Extent> Measure(const Scan& scan, std::span<const Tensor> inputs);

// One run of a scan, on inputs that Measure accepts.
class Runner {
 public:
  Runner(const Scan& scan, Context& context, Extent extent, std::vector<Tensor> inputs)
      : scan_(scan), context_(context), extent_(extent), inputs_(std::move(inputs)) {}

  // Does everything, on as many threads as it is worth.
  absl::Status Run();

  // The same in parts. Start allocates the outputs, and each call of Advance takes the next `chunk` steps on
  // the calling thread.
  absl::Status Start(int64_t chunk);
  void Advance();
  // Leaves that share of the feeds' products to Assist, which another thread must call for each chunk, in
  // order: once its items exist, and not before the Advance two chunks earlier has returned.
  absl::Status ShareFeeds(double share);
  void Assist(int64_t chunk);
  bool is_done() const { return time_ == extent_.steps; }
  absl::Status Finish();

  std::vector<Tensor>& outputs() { return outputs_; }

 private:
  struct Rows {
    int64_t begin;
    int64_t end;
    bool shares_products = false;  // Among the threads.
    bool is_odd_step = false;
  };

  float* At(int64_t row, int64_t offset) {
    return records_.mutable_data<float>() + row * scan_.record_size + offset;
  }
  int64_t ChunkEnd() const { return std::min(time_ + chunk_, extent_.steps); }
  absl::StatusOr<Tensor> MakeOutput(const Result& result) const;
  int64_t CountBlocks() const;
  void Multiply(const dense::Product& product, bool shared) const;
  // The columns of the chunk that starts at `time`: those that are left to Assist, or the others.
  void MultiplyAhead(int64_t time, bool assisting, bool shared);
  Tensor& AheadAt(int64_t time, size_t feed) {
    return (share_ > 0 && time / chunk_ % 2 == 1 ? odd_ahead_ : ahead_)[feed];
  }
  void RunSteps(Rows rows);
  void Do(const CopyStep& step, Rows rows);
  void Do(const ProductStep& step, Rows rows);
  void Do(const ProgramStep& step, Rows rows);
  void Collect(size_t output, int64_t item, Rows rows);

  const Scan& scan_;
  Context& context_;
  const Extent extent_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<dense::Panels> factors_;
  Tensor records_;
  int64_t time_ = 0;
  int64_t chunk_ = 1;          // The steps whose feeds are multiplied at once.
  std::vector<Tensor> ahead_;  // Those products, for each feed that has a factor.
  double share_ = 0;
  std::vector<Tensor> odd_ahead_;  // With a share, two chunks are under way at once.
};

}  // namespace runnel::cpu::recurrent
