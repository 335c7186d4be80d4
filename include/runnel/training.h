// Fine-tuning a loaded model:
//
//   absl::StatusOr<runnel::Plan> step = runnel::CompileTrainingStep(model, {.labels = ..., .loss = ...});
//   absl::StatusOr<double> loss = runnel::Train(*step, batches);
//   absl::Status saved = runnel::SaveModel(model, "path/to/tuned");
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/dataset.h"
#include "runnel/export.h"
#include "runnel/graph_builder.h"
#include "runnel/model.h"

namespace runnel {

// Those that the model's author left trainable, so not a frozen Keras layer's or LoRA's base kernel; every
// floating-point one where the file does not say.
RUNNEL_API std::vector<TensorInfo> TrainableVariables(const Model& model);

// These two have Keras's formulas and defaults. Of a variable that is only gathered from, such as an
// embedding, they update just the rows that the step read, and just those rows' moments.
struct Sgd {
  double learning_rate = 0.01;
  double momentum = 0;
};
struct Adam {
  double learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-7;
};

struct TrainingOptions {
  Request request = {};
  std::vector<TensorInfo> labels = {};  // Inputs that only `loss` takes. Each needs a name and a dtype.
  // Takes the request's outputs and then the labels, and gives one tensor, whose mean is minimised. Without
  // it, that tensor is the request's only output.
  std::optional<GraphFunction> loss = {};
  std::variant<Sgd, Adam> optimizer = Adam();
  std::vector<std::string> variables = {};  // Empty means every trainable one.
  // Averages the loss and the gradients over the ranks of a Job (distributed.h), each weighted by the size of
  // its first input's first axis. The ranks must start with the same weights.
  bool distributed = false;
};

// A plan that takes the request's inputs and then the labels, updates the model's variables once, and gives
// the "loss" from before that. The model's other plans see the new values. The optimizer's moments stay with
// the model, so a step compiled later, such as with a lower rate, goes on from them. Run one step at a time.
RUNNEL_API absl::StatusOr<Plan> CompileTrainingStep(const Model& model, const TrainingOptions& options,
                                                    const RunOptions& run = {});

// Runs `step` on each element, and returns the mean of the losses. BindInputs (dataset.h) matches components
// to inputs. Unless there are `bindings`, a component that no input takes is an error.
RUNNEL_API absl::StatusOr<double> Train(const Plan& step, const Dataset& batches, const RunOptions& run = {},
                                        const std::vector<InputBinding>& bindings = {});

// The same from where `batches` stands, for at most `most_steps`, giving each step's loss. In both, a rank
// whose batches have ended steps on empty ones until every rank's have, and one rank's error is that of all.
RUNNEL_API absl::StatusOr<std::vector<double>> TrainSteps(const Plan& step, Iterator& batches,
                                                          int64_t most_steps, const RunOptions& run = {},
                                                          const std::vector<InputBinding>& bindings = {});

// One checkpoint of all that training needs to go on: the variables, the optimizer's moments, and the
// position of every rank's `batches`. It appears whole or not at all, and never replaces one. Restore it into
// a step and an iterator that were made as before, on as many ranks.
RUNNEL_API absl::Status SaveTraining(const Plan& step, Iterator& batches, const std::string& prefix,
                                     const RunOptions& run = {});
RUNNEL_API absl::Status RestoreTraining(const Plan& step, Iterator& batches, const std::string& prefix,
                                        const RunOptions& run = {});

// These two write the model's own checkpoint again, with the variables' present values and without the
// optimizer's moments. What they write appears whole or not at all, and never replaces anything: that is
// ALREADY_EXISTS.
RUNNEL_API absl::Status SaveCheckpoint(const Model& model, const std::string& prefix,
                                       const RunOptions& run = {});
// For a SavedModel, whose graph and assets are written as they were loaded.
RUNNEL_API absl::Status SaveModel(const Model& model, const std::string& folder, const RunOptions& run = {});

}  // namespace runnel
