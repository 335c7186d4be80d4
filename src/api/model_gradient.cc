// Differentiating a loaded model.
#include <algorithm>

#include "api/model_impl.h"
#include "api/plan_impl.h"
#include "core/dtypes.h"
#include "graph/core_ops.h"
#include "passes/gradient/gradient.h"

namespace runnel {

absl::StatusOr<Plan> Model::CompileGradient(const Request& request, const std::vector<std::string>& wrt,
                                            const RunOptions& run) const {
  return Catching([&]() -> absl::StatusOr<Plan> {
    ASSIGN_OR_RETURN(const ResolvedRequest forward, impl_->Resolve(request));
    // The sources are fetched too, as one that nothing depends on still gives its gradient a shape.
    Request whole = request;
    whole.fetches.clear();
    for (const TensorInfo& output : forward.outputs) whole.fetches.push_back(output.name);
    const std::vector<TensorInfo> variables = Describe().variables;
    for (const std::string& name : wrt) {
      const auto named = [&](const TensorInfo& tensor) { return tensor.name == name; };
      const auto input = std::find_if(forward.inputs.begin(), forward.inputs.end(), named);
      const auto variable = std::find_if(variables.begin(), variables.end(), named);
      whole.fetches.push_back(input != forward.inputs.end() ? input->tensor
                              : variable != variables.end() ? variable->tensor
                                                            : name);
    }
    ASSIGN_OR_RETURN(ResolvedRequest resolved, impl_->Resolve(whole));
    RETURN_IF_ERROR(impl_->Prepare(resolved, run));

    std::vector<TensorInfo> outputs(resolved.outputs.end() - static_cast<int64_t>(wrt.size()),
                                    resolved.outputs.end());
    for (size_t i = 0; i < wrt.size(); ++i) {
      TensorInfo& gradient = outputs[i];
      resolved.cut.watched.push_back(gradient.tensor);
      gradient.name = wrt[i];
      const auto variable = std::find_if(variables.begin(), variables.end(), [&](const TensorInfo& other) {
        return other.tensor == gradient.tensor;
      });
      if (variable != variables.end())
        gradient = {wrt[i], variable->tensor, variable->dtype, variable->shape};
      if (!(kDifferentiable | DType::kResource).contains(gradient.dtype)) {
        return Invalid("there is no gradient with respect to ", gradient.ToString());
      }
    }
    outputs.insert(outputs.end(), forward.outputs.begin(), forward.outputs.end());

    const auto recipe = [model = RecipeOf(impl_->source(), resolved), count = static_cast<int>(wrt.size())](
                            Builder& builder, const Values& args) {
      const Differentiated found = VjpOfWatched(builder, model, args, count, [](const Values& fetched) {
        Values ones;
        for (Value value : fetched)
          ones.push_back(kDifferentiable.contains(value.dtype()) ? OnesLike(value) : Value());
        return ones;
      });
      Values results = found.Gradients();
      results.insert(results.end(), found.outputs.begin(), found.outputs.end());
      return results;
    };
    return Plan(std::make_shared<Plan::Impl>(impl_->session(), resolved.inputs, std::move(outputs), recipe));
  });
}

}  // namespace runnel
