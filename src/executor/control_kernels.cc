// Branches and loops, which own the programs of their bodies.
#include "core/elements.h"
#include "core/status.h"
#include "executor/program.h"

namespace runnel {
namespace {

class BranchKernel final : public Kernel {
 public:
  BranchKernel(const Node& node, bool parallel) : is_if_(node.op == OpId::kIf) {
    for (const auto& body : node.bodies) branches_.emplace_back(*body, parallel);
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    ASSIGN_OR_RETURN(const int64_t choice,
                     ScalarInt(inputs[0], is_if_ ? "the condition" : "the branch index"));
    const size_t index = is_if_ ? 1 - choice : choice;
    return branches_[std::min(index, branches_.size() - 1)].Run(context, inputs.subspan(1), outputs);
  }

 private:
  bool is_if_;
  std::vector<Program> branches_;
};

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const Node& node, bool parallel)
      : condition_(*node.bodies[0], parallel), step_(*node.bodies[1], parallel) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    const std::span<Tensor> carried = inputs.first(outputs.size());
    Program::Frame condition_frame = condition_.NewFrame();
    Program::Frame step_frame = step_.NewFrame();
    while (true) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (Tensor* slot = condition_.ArgumentSlot(condition_frame, i)) *slot = inputs[i];
      }
      Tensor goes_on;
      RETURN_IF_ERROR(condition_.Execute(context, condition_frame, {&goes_on, 1}));
      if (goes_on.rank() != 0) return WithRank(goes_on.shape(), 0, "the loop's condition").status();
      if (!*goes_on.data<bool>()) break;
      // The step is the only owner of the carried values, so it may update them in place.
      for (size_t i = 0; i < inputs.size(); ++i) {
        Tensor* slot = step_.ArgumentSlot(step_frame, i);
        if (slot != nullptr) *slot = i < carried.size() ? std::move(inputs[i]) : Tensor(inputs[i]);
      }
      RETURN_IF_ERROR(step_.Execute(context, step_frame, carried));
    }
    std::move(carried.begin(), carried.end(), outputs.begin());
    return absl::OkStatus();
  }

 private:
  Program condition_;
  Program step_;
};

}  // namespace

std::shared_ptr<const Kernel> ControlKernel(const Node& node, bool parallel) {
  if (node.op == OpId::kWhile) return std::make_shared<LoopKernel>(node, parallel);
  return std::make_shared<BranchKernel>(node, parallel);
}

}  // namespace runnel
