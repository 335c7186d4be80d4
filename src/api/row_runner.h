// Runs a plan on batches of rows, and finds the rows that make it fail.
#pragma once

#include <vector>

#include "rows/decoder.h"
#include "runnel/extend/function_ref.h"

namespace runnel {

class RowRunner {
 public:
  // Takes the kept columns and then the outputs, with a first axis for the rows.
  using Sink = FunctionRef<absl::Status(std::vector<Tensor>)>;

  // `feeds` has a tensor for each input of the plan, and no value for those that rows fill.
  RowRunner(Plan plan, std::vector<Tensor> feeds, int64_t batch_size);

  // Adds failed rows to `bad`. Unless it `goes_on`, it stops at the first.
  absl::Status Run(Context& context, const rows::Batch& batch, bool goes_on, std::vector<rows::BadRow>& bad,
                   Sink sink);

 private:
  int64_t StepFor(const rows::Batch& batch) const;
  absl::StatusOr<std::vector<Tensor>> RunRows(Context& context, const rows::Batch& batch, int64_t begin,
                                              int64_t end);
  absl::Status Bisect(Context& context, const rows::Batch& batch, int64_t begin, int64_t end, bool goes_on,
                      std::vector<rows::BadRow>& bad, Sink sink);

  const Plan plan_;
  std::vector<Tensor> feeds_;
  std::vector<size_t> streamed_;
  const int64_t batch_size_;
  bool runs_rows_apart_ = false;  // Some output has no axis for the batch.
  std::optional<bool> is_small_;
};

}  // namespace runnel
