// Constants, placeholders, and the ops that compute nothing.
#include <algorithm>

#include "core/environment.h"
#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {
namespace {

Values PassOn(SourceNode& node) { return node.inputs(); }

Value LowerPlaceholder(SourceNode& node) {
  Throw(Invalid("this ", node.Type("dtype"), " placeholder must be fed"));
}

Value LowerPreventGradient(SourceNode& node) {
  const std::string& message = node.String("message");
  // A module does not show where its function stopped a gradient, or had one of its own.
  const bool is_unsaved = message.starts_with("The jax2tf-converted function does not support gradients");
  if (is_unsaved && node.builder().context().environment().options().allow_unsaved_gradients)
    return node.input(0);
  const absl::Status refusal =
      is_unsaved ? NotFound(
                       "the model was exported from JAX without its gradient; export it with "
                       "with_gradient=True, or allow unsaved gradients to take that of the ops inside")
                 : NotFound("the graph forbids a gradient here: ", message);
  const auto refuse = [refusal](Backward& /*backward*/) { Throw(refusal); };
  return node.builder().WithGradient(node.inputs(), node.inputs(), refuse).front();
}

// Picks among implementations for several devices. The CPU's is the one that every device here can take.
Value LowerDeviceIndex(SourceNode& node) {
  const auto& names = node.Get<std::vector<std::string>>("device_names");
  return IntScalar(node.builder(), std::find(names.begin(), names.end(), "CPU") - names.begin(),
                   DType::kInt32);
}

Values RefuseOutOfPlace(SourceNode& node) {
  Throw(Invalid(node.op(), " has a meaning only as a node of a graph"));
}

}  // namespace

void AddFlowBasicLowerings(Lowerings& ops) {
  for (const char* name : {"Const", "HostConst"}) {
    ops.Lower(name, [](SourceNode& node) { return node.builder().Const(node.Get<Tensor>("value")); });
  }
  for (const char* name : {"Placeholder", "PlaceholderV2"}) ops.Lower(name, LowerPlaceholder);
  for (const char* name : {"Identity",
                           "RefIdentity",
                           "Snapshot",
                           "DeepCopy",
                           "GuaranteeConst",
                           "Copy",
                           "CopyHost",
                           "DebugIdentity",
                           "DebugIdentityV2",
                           "DebugIdentityV3",
                           "DebugGradientIdentity",
                           "DebugGradientRefIdentity",
                           "PlaceholderWithDefault",
                           "NoOp",
                           "ControlTrigger",
                           "_Retval",
                           "_ListToArray",
                           "_ArrayToList",
                           "XlaSharding",
                           "XlaOptimizationBarrier"}) {
    ops.Lower(name, PassOn);
  }
  ops.Lower("DeviceIndex", LowerDeviceIndex);
  ops.Lower("XlaSetBound", [](Value size, Value /*bound*/) { return size; });
  ops.Lower("StopGradient", StopGradient);
  ops.Lower("PreventGradient", LowerPreventGradient);

  // The importer turns these into If and While. They are registered so that they count as supported.
  for (const char* name : {"Switch", "RefSwitch", "_SwitchN", "Merge", "RefMerge", "Enter", "RefEnter",
                           "Exit", "RefExit", "NextIteration", "RefNextIteration", "LoopCond"}) {
    ops.Lower(name, RefuseOutOfPlace);
  }
  for (const char* name : {"PyFunc", "PyFuncStateless", "EagerPyFunc"}) {
    ops.Refuse(name, "it calls back into the Python program that made the graph");
  }
}

}  // namespace runnel
