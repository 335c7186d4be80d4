// `run --data`: a model that takes its inputs from a pipeline.
#pragma once

#include <string>
#include <vector>

#include "cli/model_flags.h"
#include "runnel/dataset.h"
#include "runnel/extend/function_ref.h"

namespace runnel::cli {

absl::StatusOr<Dataset> LoadPipeline(const std::string& path, bool must_end, const Settings& settings);

class StreamJob {
 public:
  // `binds` are the values of --bind.
  static absl::StatusOr<StreamJob> Prepare(const RunFlags& flags, const std::vector<std::string>& binds,
                                           const Settings& settings);

  // Gives `sink` the outputs for each element, whose components fill the inputs that have no --feed. They
  // follow the components that `keep` names.
  absl::Status ForEach(const Dataset& dataset, const RunOptions& run,
                       FunctionRef<absl::Status(std::vector<Tensor>)> sink,
                       const std::vector<std::string>& keep = {}) const;
  // Gives `sink` a feed for each input instead, and runs nothing.
  absl::Status ForEachFeeds(const Dataset& dataset, const RunOptions& run,
                            FunctionRef<absl::Status(std::span<const Tensor>)> sink) const;
  // Joins the outputs into FOLDER/NAME.npy, calls `advance` after each element, and returns the number of
  // elements.
  absl::StatusOr<int64_t> Write(const Dataset& dataset, const std::string& folder, const RunOptions& run,
                                FunctionRef<absl::Status()> advance) const;

  const Plan& plan() const { return plan_; }
  NamedTensors fixed_feeds() const;
  std::vector<TensorInfo> streamed_inputs() const;

 private:
  explicit StreamJob(Plan plan) : plan_(std::move(plan)) {}
  absl::Status Feed(
      const Dataset& dataset, const RunOptions& run, const std::vector<std::string>& keep,
      FunctionRef<absl::Status(std::span<const Tensor> feeds, std::span<const Tensor> kept)> sink) const;

  Plan plan_;
  std::vector<Tensor> feeds_;
  std::vector<size_t> streamed_;  // The inputs that elements fill.
  std::vector<InputBinding> bindings_;
};

}  // namespace runnel::cli
