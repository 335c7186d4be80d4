// The training loop, which in a job keeps every rank stepping until all of them have run out of batches.
#include <algorithm>
#include <numeric>
#include <set>

#include "api/plan_impl.h"
#include "core/dtypes.h"
#include "core/elements.h"
#include "core/shapes.h"
#include "distributed/communicator.h"
#include "runnel/training.h"

namespace runnel {
namespace {

// A batch of no rows, like `last`, or else as the step declares its inputs.
absl::StatusOr<Element> EmptyBatch(const Plan& step, const Element& last,
                                   const std::vector<ComponentType>& types) {
  const auto is_variant = [](const ComponentType& type) { return type.dtype == DType::kVariant; };
  if (types.empty() || std::any_of(types.begin(), types.end(), is_variant))
    return Invalid("with ragged or sparse batches, every rank must have as many");
  Element batch;
  for (size_t i = 0; i < std::min(step.inputs().size(), types.size()); ++i) {
    Shape shape = !last.empty()               ? last[i].shape()
                  : types[i].shape.has_rank() ? types[i].shape
                                              : step.inputs()[i].shape;
    if (shape.rank() < 1)
      return Invalid("input ", step.inputs()[i].name, " has no known axis for an empty batch");
    for (int axis = 0; axis < shape.rank(); ++axis)
      shape[axis] = axis == 0 ? 0 : Known(shape[axis]) ? shape[axis] : 1;
    ASSIGN_OR_RETURN(batch.emplace_back(), Tensor::Zeros(types[i].dtype, shape));
  }
  return batch;
}

class BatchSource {
 public:
  BatchSource(const Plan& step, Iterator& iterator, Feeder feeder, bool needs_every_component)
      : step_(step), iterator_(iterator), feeder_(std::move(feeder)), is_checked_(!needs_every_component) {}

  // Null at the end. Unless `more_follow`, the iterator is left just after the batch.
  absl::StatusOr<const Element*> Next(const RunOptions& run, bool more_follow) {
    for (;;) {
      ASSIGN_OR_RETURN(std::optional<Element> next, feeder_.Next(run, more_follow ? &step_ : nullptr));
      const bool ended = !next;
      if (!ended) batch_ = *std::move(next);
      if (!std::exchange(is_checked_, true)) RETURN_IF_ERROR(CheckNoneIsLeft());
      if (!step_.impl().is_distributed) return ended ? nullptr : &batch_;

      constexpr int64_t kEnded = -1;
      const int64_t rows = ended ? kEnded : batch_[0].rank() > 0 ? batch_[0].dim(0) : 1;
      const auto lock = Communicator::OfProcess().Lock();
      ASSIGN_OR_RETURN(const Communicator::Numbers all,
                       Communicator::OfProcess().Handshake(run, "take a training step", rows));
      const int64_t most = *std::max_element(all.begin(), all.end());
      if (most == kEnded) return nullptr;
      if (most == 0) continue;
      if (ended) {
        ASSIGN_OR_RETURN(batch_, EmptyBatch(step_, batch_, InputTypes()));
      }
      return &batch_;
    }
  }

 private:
  // One that is left over may be the rows' weights.
  absl::Status CheckNoneIsLeft() const {
    const size_t count = iterator_.types().size(),
                 taken = std::set(feeder_.components().begin(), feeder_.components().end()).size();
    if (taken == 0 || taken == count) return absl::OkStatus();
    return Invalid("the elements have ", count, " components, but the step takes ", taken,
                   "; give bindings to leave the others out");
  }

  std::vector<ComponentType> InputTypes() const {
    const std::vector<ComponentType> all = iterator_.types();
    std::vector<ComponentType> chosen;
    for (const int component : feeder_.components()) chosen.push_back(all[component]);
    return chosen;
  }

  const Plan& step_;
  Iterator& iterator_;
  Feeder feeder_;
  bool is_checked_;
  Element batch_;
};

// A step that fails loses the batch that was read ahead, so only an iterator that goes with the error may be.
absl::StatusOr<std::vector<double>> TakeSteps(const Plan& step, Iterator& batches, int64_t most_steps,
                                              const RunOptions& run,
                                              const std::vector<InputBinding>& bindings, bool reads_ahead) {
  if (step.outputs().empty() || !(kFloating | kHalves).contains(step.outputs()[0].dtype)) {
    return Invalid("a step's first output must be its loss");
  }
  ASSIGN_OR_RETURN(Feeder feeder, Feeder::Create(step.inputs(), batches, bindings));
  BatchSource source(step, batches, std::move(feeder), bindings.empty());
  std::vector<double> losses;
  while (std::ssize(losses) < most_steps) {
    ASSIGN_OR_RETURN(const Element* batch,
                     source.Next(run, reads_ahead && std::ssize(losses) + 1 < most_steps));
    if (batch == nullptr) break;
    ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, step.RunInOrder(*batch, run));
    ASSIGN_OR_RETURN(losses.emplace_back(), ScalarReal(outputs[0], "a step's loss"));
  }
  return losses;
}

absl::Status Shared(const Plan& step, const absl::Status& error, const RunOptions& run) {
  if (!step.impl().is_distributed) return error;
  const auto lock = Communicator::OfProcess().Lock();
  return Communicator::OfProcess().Fail(run, error);
}

}  // namespace

absl::StatusOr<std::vector<double>> TrainSteps(const Plan& step, Iterator& batches, int64_t most_steps,
                                               const RunOptions& run,
                                               const std::vector<InputBinding>& bindings) {
  absl::StatusOr<std::vector<double>> losses =
      Catching([&] { return TakeSteps(step, batches, most_steps, run, bindings, /*reads_ahead=*/false); });
  return losses.ok() ? losses : Shared(step, losses.status(), run);
}

absl::StatusOr<double> Train(const Plan& step, const Dataset& batches, const RunOptions& run,
                             const std::vector<InputBinding>& bindings) {
  constexpr int64_t kStepsAtOnce = 1024;
  absl::StatusOr<Iterator> iterator = batches.Iterate();
  if (!iterator.ok()) return Shared(step, iterator.status(), run);
  double sum = 0;
  int64_t count = 0;
  while (count % kStepsAtOnce == 0) {
    const absl::StatusOr<std::vector<double>> losses = Catching(
        [&] { return TakeSteps(step, *iterator, kStepsAtOnce, run, bindings, /*reads_ahead=*/true); });
    if (!losses.ok()) return Shared(step, losses.status(), run);
    if (losses->empty()) break;
    sum = std::accumulate(losses->begin(), losses->end(), sum);
    count += std::ssize(*losses);
  }
  if (count == 0) return Invalid("the dataset is empty");
  return sum / static_cast<double>(count);
}

}  // namespace runnel
