// The training loop, which in a job keeps every rank stepping until all of them have run out of batches.
#include <algorithm>
#include <numeric>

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
  // `components` has the one for each of the step's inputs.
  BatchSource(const Plan& step, Iterator& iterator, std::vector<int> components)
      : step_(step), iterator_(iterator), components_(std::move(components)) {}

  // Null at the end.
  absl::StatusOr<const Element*> Next(const RunOptions& run) {
    for (;;) {
      ASSIGN_OR_RETURN(std::optional<Element> next, iterator_.Next(run));
      const bool ended = !next;
      if (!ended) {
        if (next->size() != component_count_)
          return Invalid("an element has other components than its pipeline declares");
        batch_ = InInputOrder(*next);
      }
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
        ASSIGN_OR_RETURN(batch_, EmptyBatch(step_, batch_, InInputOrder(iterator_.types())));
      }
      return &batch_;
    }
  }

 private:
  template <class T>
  std::vector<T> InInputOrder(const std::vector<T>& all) const {
    std::vector<T> chosen;
    chosen.reserve(components_.size());
    for (const int component : components_) chosen.push_back(all[component]);
    return chosen;
  }

  const Plan& step_;
  Iterator& iterator_;
  const std::vector<int> components_;
  const size_t component_count_ = iterator_.types().size();
  Element batch_;
};

absl::StatusOr<std::vector<double>> TakeSteps(const Plan& step, Iterator& batches, int64_t most_steps,
                                              const RunOptions& run,
                                              const std::vector<InputBinding>& bindings) {
  if (step.outputs().empty() || !(kFloating | kHalves).contains(step.outputs()[0].dtype)) {
    return Invalid("a step's first output must be its loss");
  }
  const std::vector<ComponentType> types = batches.types();
  ASSIGN_OR_RETURN(std::vector<int> components, BindInputs(step.inputs(), types, bindings));
  // One that is left over may be the rows' weights.
  if (bindings.empty() && components.size() < types.size()) {
    return Invalid("the elements have ", types.size(), " components, but the step takes ", components.size(),
                   "; give bindings to leave the others out");
  }
  BatchSource source(step, batches, std::move(components));
  std::vector<double> losses;
  while (std::ssize(losses) < most_steps) {
    ASSIGN_OR_RETURN(const Element* batch, source.Next(run));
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
      Catching([&] { return TakeSteps(step, batches, most_steps, run, bindings); });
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
    ASSIGN_OR_RETURN(const std::vector<double> losses,
                     TrainSteps(step, *iterator, kStepsAtOnce, run, bindings));
    if (losses.empty()) break;
    sum = std::accumulate(losses.begin(), losses.end(), sum);
    count += std::ssize(losses);
  }
  if (count == 0) return Invalid("the dataset is empty");
  return sum / static_cast<double>(count);
}

}  // namespace runnel
