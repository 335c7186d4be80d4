// The short lowerings onto the ops of ops/flow/.
#include <unistd.h>

#include "frontends/tensorflow/lowerings/families.h"
#include "ops/flow/checks.h"

namespace runnel {
namespace {

// One that is known to hold goes, and with it the work of making its message.
Values LowerAssert(SourceNode& node) {
  const Tensor* known = node.input(0).constant();
  if (known != nullptr && known->rank() == 0 && AllTrue(*known)) return {};
  return node.builder().Add(op::Assert{node.Int("summarize")}, node.inputs());
}

Value LowerCheckNumerics(SourceNode& node) {
  const Value x = node.input(0);
  const std::string& message = node.String("message");
  Check(Not(IsNan(x)), Cat(message, " : the tensor has NaN values"));
  Check(IsFinite(x), Cat(message, " : the tensor has Inf values"));
  return x;
}

}  // namespace

void AddOtherFlowLowerings(Lowerings& ops) {
  ops.Lower("Assert", LowerAssert);
  for (const char* name : {"CheckNumerics", "CheckNumericsV2"}) ops.Lower(name, LowerCheckNumerics);
  ops.Lower("Print", [](SourceNode& node) {
    node.builder().AddHost("PrintData", node.list("data"), node.attrs());
    return node.input(0);
  });
}

}  // namespace runnel
