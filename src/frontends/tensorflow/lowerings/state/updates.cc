// Lowerings onto the ops of ops/state/updates.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/state/resources.h"

namespace runnel {
namespace {

void LowerUpdate(Lowerings& ops, const std::string& name, const char* core_op, const char* kind,
                 bool nd = false) {
  ops.Lower(name, [=](SourceNode& node) {
    node.builder().AddHost(core_op, node.inputs(), node.attrs().With("kind", kind).With("nd", nd));
    return UpdatedReference(node);
  });
}

}  // namespace

void AddUpdatesLowerings(Lowerings& ops) {
  for (const char* name : {"AssignAdd", "AssignAddVariableOp"})
    LowerUpdate(ops, name, "UpdateVariable", "add");
  for (const char* name : {"AssignSub", "AssignSubVariableOp"})
    LowerUpdate(ops, name, "UpdateVariable", "sub");

  struct Scatter {
    const char* suffix;
    const char* kind;
    bool has_nd;
  };
  static constexpr Scatter kScatters[] = {
      {"Update", "set", true}, {"Add", "add", true}, {"Sub", "sub", true}, {"Mul", "mul", false},
      {"Div", "div", false},   {"Min", "min", true}, {"Max", "max", true}};
  for (const char* prefix : {"Scatter", "ResourceScatter"}) {
    for (const Scatter& scatter : kScatters) {
      LowerUpdate(ops, Cat(prefix, scatter.suffix), "ScatterVariable", scatter.kind);
      if (scatter.has_nd)
        LowerUpdate(ops, Cat(prefix, "Nd", scatter.suffix), "ScatterVariable", scatter.kind, true);
    }
  }
}

}  // namespace runnel
