#include "frontends/tensorflow/lowering.h"

#include <algorithm>

#include "core/dtypes.h"
#include "core/environment.h"
#include "graph/core_ops.h"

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

Values LowerNode(Builder& builder, std::string_view op, const Values& inputs, const Attrs& attrs) {
  const Lowering* lowering = FindLowering(builder.context().environment().ops(), op);
  if (lowering == nullptr) Throw(Unimplemented("Runnel has no op ", op));
  if (!lowering->refusal.empty()) Throw(Unimplemented(op, " cannot run: ", lowering->refusal));
  const OpSignature& signature = SignatureOf(op);
  const Binding binding = Bind(signature, attrs, inputs, /*is_kernel=*/false);
  Values operands = inputs;
  for (size_t argument = 0; argument < signature.inputs.size(); ++argument) {
    if (signature.inputs[argument].is_ref) continue;
    const InputGroup& group = binding.groups[argument];
    for (int i = group.start; i < group.start + group.count; ++i)
      operands[i] = Dereference(inputs[i], binding.inputs[i]);
  }

  const Needs& needs = lowering->options.needs;
  if (needs.constants.empty() && !needs.ranks && !needs.shapes) {
    Values results = RunLowering(builder, *lowering, op, binding, operands);
    // A lowering may use only an input's shape, or none of it. Calls and control flow need what their bodies
    // do.
    return HasFunctions(binding.attrs) ? results : builder.StandingFor(operands, std::move(results));
  }
  std::vector<DType> outputs = binding.outputs;
  if (!signature.outputs.empty() && signature.outputs.front().is_ref) outputs.front() = DType::kResource;
  const auto recipe = [lowering, name = std::string(op), binding](Builder& later, const Values& args) {
    return RunLowering(later, *lowering, name, binding, args);
  };
  return builder.StandingFor(operands,
                             builder.Defer(operands, needs, outputs, recipe, lowering->options.effect));
}

class TensorFlow final : public Frontend {
 public:
  Values Lower(Builder& builder, std::string_view op, const Values& inputs,
               const Attrs& attrs) const override {
    return LowerNode(builder, op, inputs, attrs);
  }
  HostNode Complete(std::string_view op, const Values& inputs, const Attrs& attrs) const override {
    Binding binding = Bind(SignatureOf(op), attrs, inputs, /*is_kernel=*/true);
    return {binding.attrs, std::move(binding.outputs)};
  }
};

// Never destroyed, like the next two: a session on another thread may outlive main.
const HashMap<std::string, Lowering>& LoweringTable() {
  static const Lowerings* const kAll = [] {
    auto* all = new Lowerings;
    AddAllLowerings(*all);
    return all;
  }();
  return kAll->table();
}

}  // namespace

void Lowerings::Add(std::string_view name, Lowering lowering) {
  if (!table_.try_emplace(std::string(name), std::move(lowering)).second)
    Throw(Internal("op ", name, " is lowered twice"));
}

void LowerTo(Lowerings& ops, std::string_view name, OpId core) {
  ops.Lower(name, [core](SourceNode& node) { return Apply(core, node.inputs()); });
}

const Frontend& TensorFlowFrontend() {
  static const Frontend* const kFrontend = new TensorFlow;
  return *kFrontend;
}

const Lowering* FindLowering(const OpRegistry& ops, std::string_view name) {
  static const Lowering* const kToHostOp = new Lowering{
      [](SourceNode& node) { return node.builder().AddHost(node.op(), node.inputs(), node.attrs()); }};
  if (const auto found = LoweringTable().find(name); found != LoweringTable().end()) return &found->second;
  const HostDef* host = ops.FindHost(name);
  return host != nullptr && host->has_signature ? kToHostOp : nullptr;
}

std::vector<std::string> RunnableOps(const OpRegistry& ops) {
  std::vector<std::string> names;
  for (const auto& [name, lowering] : LoweringTable()) {
    if (lowering.refusal.empty()) names.push_back(name);
  }
  for (const HostDef* host : ops.host_defs()) {
    if (host->has_signature) names.push_back(host->name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

}  // namespace runnel
