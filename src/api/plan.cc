#include <algorithm>

#include "api/plan_impl.h"
#include "core/shapes.h"
#include "formats/suggest.h"
#include "frontends/tensorflow/request.h"
#include "runnel/extend/plugin.h"

namespace runnel {
namespace {

absl::Status CheckShape(const TensorInfo& input, const Shape& shape) {
  if (Compatible(shape, input.shape)) return absl::OkStatus();
  const bool lacks_batch = input.shape.rank() > 0 && Compatible(Concatenate({1}, shape), input.shape);
  return Invalid("input ", input.name, " has shape ", shape, ", but the model expects ", input.dtype,
                 input.shape, lacks_batch ? "; add a first axis of size 1 for the batch" : "");
}

absl::Status CheckFeed(const TensorInfo& input, const Tensor& feed) {
  if (!feed.has_value()) return Invalid("not fed: ", input.ToString());
  if (feed.dtype() != input.dtype && input.dtype != DType::kInvalid) {
    return Invalid("input ", input.name, " is ", feed.dtype(), ", but the model expects ", input.dtype,
                   input.shape);
  }
  return CheckShape(input, feed.shape());
}

absl::Status CheckCount(const std::vector<TensorInfo>& inputs, size_t count) {
  if (count == inputs.size()) return absl::OkStatus();
  return Invalid("got ", count, " inputs, but the plan takes ",
                 inputs.empty() ? "none" : ListTensors(inputs));
}

absl::StatusOr<std::vector<Tensor>> InOrder(const std::vector<TensorInfo>& inputs,
                                            const NamedTensors& feeds) {
  std::vector<Tensor> ordered(inputs.size());
  for (const NamedTensors::Entry& feed : feeds) {
    const auto input = std::find_if(inputs.begin(), inputs.end(),
                                    [&](const TensorInfo& info) { return info.name == feed.first; });
    if (input == inputs.end()) {
      std::vector<std::string_view> names;
      names.reserve(inputs.size());
      for (const TensorInfo& info : inputs) names.push_back(info.name);
      return NotFound("there is no input ", feed.first, "; the plan takes ",
                      inputs.empty() ? "none" : ListTensors(inputs), DidYouMean(feed.first, names));
    }
    Tensor& slot = ordered[input - inputs.begin()];
    if (slot.has_value()) return Invalid(feed.first, " is fed twice");
    slot = feed.second;
  }
  return ordered;
}

// Without `shapes`, the declared ones.
absl::StatusOr<std::vector<TensorType>> InputTypes(const Plan& plan, std::span<const Shape> shapes) {
  if (!shapes.empty()) RETURN_IF_ERROR(CheckCount(plan.inputs(), shapes.size()));
  std::vector<TensorType> types;
  for (const TensorInfo& input : plan.inputs()) {
    types.push_back({.dtype = input.dtype, .shape = shapes.empty() ? input.shape : shapes[types.size()]});
    RETURN_IF_ERROR(CheckShape(input, types.back().shape));
  }
  return types;
}

}  // namespace

std::string TensorInfo::ToString() const {
  return Cat(name, ": ", dtype == DType::kInvalid ? "?" : DTypeName(dtype), shape);
}

const Tensor* NamedTensors::Find(std::string_view name) const {
  const auto named = [&](std::string_view wanted) {
    return std::find_if(begin(), end(), [&](const Entry& entry) { return entry.first == wanted; });
  };
  auto found = named(name);
  if (found == end()) found = named(Cat(name, ":0"));
  return found == end() ? nullptr : &found->second;
}

absl::StatusOr<const Tensor*> NamedTensors::FindAs(std::string_view name, DType dtype) const {
  const Tensor* tensor = Find(name);
  if (tensor == nullptr) {
    std::vector<std::string> names;
    for (const Entry& entry : entries_) names.push_back(entry.first);
    return NotFound("there is no tensor ", name, " among: ", ListSome(names));
  }
  if (tensor->dtype() != dtype) return Invalid(name, " is ", tensor->dtype(), ", not ", dtype);
  return tensor;
}

const std::vector<TensorInfo>& Plan::inputs() const { return impl_->inputs; }
const std::vector<TensorInfo>& Plan::outputs() const { return impl_->outputs; }

absl::StatusOr<std::vector<Tensor>> Plan::RunInOrder(std::span<const Tensor> feeds,
                                                     const RunOptions& options) const {
  return Catching([&]() -> absl::StatusOr<std::vector<Tensor>> {
    RETURN_IF_ERROR(CheckCount(inputs(), feeds.size()));
    for (size_t i = 0; i < feeds.size(); ++i) RETURN_IF_ERROR(CheckFeed(inputs()[i], feeds[i]));
    return impl_->callable.Run(feeds, options);
  });
}

absl::StatusOr<NamedTensors> Plan::Run(const NamedTensors& feeds, const RunOptions& options) const {
  return Catching([&]() -> absl::StatusOr<NamedTensors> {
    ASSIGN_OR_RETURN(const std::vector<Tensor> ordered, InOrder(inputs(), feeds));
    ASSIGN_OR_RETURN(std::vector<Tensor> results, RunInOrder(ordered, options));
    NamedTensors named;
    for (size_t i = 0; i < results.size(); ++i) named.Add(outputs()[i].name, std::move(results[i]));
    return named;
  });
}

absl::Status Plan::Prepare(std::span<const Shape> shapes, const RunOptions& options) const {
  return Catching([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const std::vector<TensorType> types, InputTypes(*this, shapes));
    for (size_t i = 0; i < types.size(); ++i) {
      if (!types[i].shape.has_rank())
        return Invalid("input ", inputs()[i].name, " needs a shape with a rank");
    }
    Context context(impl_->session->environment(), options);
    return impl_->callable.Prepare(types, context);
  });
}

absl::StatusOr<std::shared_ptr<const Graph>> PlacedGraphOf(const Plan& plan, std::span<const Shape> shapes,
                                                           const RunOptions& options,
                                                           std::string_view last_pass) {
  return Catching([&]() -> absl::StatusOr<std::shared_ptr<const Graph>> {
    ASSIGN_OR_RETURN(const std::vector<TensorType> types, InputTypes(plan, shapes));
    Context context(plan.impl().session->environment(), options);
    ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> built, plan.impl().callable.Build(types, context));
    return plan.impl().session->Place(built, context, last_pass);
  });
}

absl::StatusOr<std::string> Plan::Explain(std::span<const Shape> shapes, const RunOptions& options) const {
  ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> placed, PlacedGraphOf(*this, shapes, options));
  return Catching([&]() -> absl::StatusOr<std::string> { return placed->ToString(); });
}

std::vector<Placement> PlacementsOf(const Plan& plan) {
  const auto* device = dynamic_cast<const ReportingDevice*>(plan.impl().session->devices().front().get());
  return device == nullptr ? std::vector<Placement>() : device->Placements();
}

}  // namespace runnel
