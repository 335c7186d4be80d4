// Building a TensorFlow op by its registered lowering.
#include "absl/cleanup/cleanup.h"
#include "core/elements.h"
#include "core/environment.h"
#include "core/limits.h"
#include "frontends/tensorflow/source_graph.h"
#include "graph/core_ops.h"
#include "graph/registry.h"
#include "ops/host/signature.h"

namespace runnel {
namespace {

bool HasFunctions(const Attrs& attrs) {
  return std::any_of(attrs.entries().begin(), attrs.entries().end(), [](const Attrs::Entry& entry) {
    return entry.second.As<SourceFunction>() != nullptr ||
           entry.second.As<std::vector<SourceFunction>>() != nullptr;
  });
}

Values RunLowering(Builder& builder, const Lowering& lowering, std::string_view op, const Binding& binding,
                   Values inputs) {
  if (lowering.options.widens) {
    for (Value& input : inputs) {
      if (kHalves.contains(input.dtype())) input = Cast(input, DType::kFloat32);
    }
  }
  SourceNode node(builder, op, binding.attrs, std::move(inputs), binding.groups, binding.outputs);
  Values outputs = lowering.build(node);
  if (outputs.size() < binding.outputs.size()) {
    Throw(Internal("the lowering of ", op, " gave ", outputs.size(), " of ", binding.outputs.size(),
                   " outputs"));
  }
  for (size_t i = 0; i < binding.outputs.size(); ++i) {
    const DType declared = binding.outputs[i];
    if (lowering.options.widens && kHalves.contains(declared)) outputs[i] = Cast(outputs[i], declared);
    Require(outputs[i].dtype() == declared || outputs[i].dtype() == DType::kResource, "output ", i,
            " is declared as ", declared, ", but would be ", outputs[i].dtype());
  }
  return outputs;
}

}  // namespace

Values Builder::Lower(std::string_view op, const Values& inputs, const Attrs& attrs) {
  const Lowering* lowering = context_.environment().ops().FindLowering(op);
  if (lowering == nullptr) Throw(Unimplemented("Runnel has no op ", op));
  if (!lowering->refusal.empty()) Throw(Unimplemented(op, " cannot run: ", lowering->refusal));
  const absl::Cleanup leave = [this] { --lowering_depth_; };
  if (++lowering_depth_ > kMaxNesting) Throw(Exhausted("functions nest deeper than ", kMaxNesting));
  CountNode();

  const OpSignature& signature = SignatureOf(op);
  const Binding binding = Bind(signature, attrs, inputs, /*is_kernel=*/false);
  Values operands = inputs;
  for (size_t argument = 0; argument < signature.inputs.size(); ++argument) {
    if (signature.inputs[argument].is_ref) continue;
    const SourceNode::Group& group = binding.groups[argument];
    for (int i = group.start; i < group.start + group.count; ++i)
      operands[i] = Dereference(inputs[i], binding.inputs[i]);
  }

  const Needs& needs = lowering->options.needs;
  if (needs.constants.empty() && !needs.ranks && !needs.shapes) {
    Values results = RunLowering(*this, *lowering, op, binding, operands);
    // A lowering may use only an input's shape, or none of it. Calls and control flow need what their bodies
    // do.
    return HasFunctions(binding.attrs) ? results : StandingFor(operands, std::move(results));
  }
  std::vector<DType> outputs = binding.outputs;
  if (!signature.outputs.empty() && signature.outputs.front().is_ref) outputs.front() = DType::kResource;
  const auto recipe = [lowering, name = std::string(op), binding](Builder& builder, const Values& args) {
    return RunLowering(builder, *lowering, name, binding, args);
  };
  return StandingFor(operands, Defer(operands, needs, outputs, recipe, lowering->options.effect));
}

Value SourceNode::input(int position) const {
  const int count = static_cast<int>(inputs_.size());
  Require(position >= -count && position < count, "input ", position, " is missing");
  return inputs_[position < 0 ? position + count : position];
}

Values SourceNode::list(std::string_view name) const {
  for (const Group& group : groups_) {
    if (group.name == name)
      return {inputs_.begin() + group.start, inputs_.begin() + group.start + group.count};
  }
  Throw(Internal(op_, " has no input ", name));
}

Value SourceNode::input(std::string_view name) const {
  const Values values = list(name);
  Require(values.size() == 1, "input ", name, " must be one tensor, but is ", values.size());
  return values.front();
}

const Tensor& SourceNode::constant(int position) const {
  const Tensor* value = input(position).constant();
  if (value == nullptr)
    Throw(Internal("the lowering of ", op_, " does not ask for input ", position, "'s value"));
  return *value;
}

std::vector<int64_t> SourceNode::ConstantInts(int position) const {
  const Tensor& value = constant(position);
  Require(kIntegers.contains(value.dtype()), "input ", position, " must hold integers, but is ",
          value.dtype());
  const Dims ints = IntsOf(value);
  return {ints.begin(), ints.end()};
}

int64_t SourceNode::ConstantInt(int position) const {
  const std::vector<int64_t> ints = ConstantInts(position);
  Require(ints.size() == 1, "input ", position, " must be one integer, but has shape ",
          constant(position).shape());
  return ints.front();
}

}  // namespace runnel
