#include "graph/failures.h"

#include <algorithm>

#include "core/shapes.h"

namespace runnel {
namespace {

// Whether the inputs broadcast together, whatever their unknown sizes are.
bool CertainlyBroadcasts(const Values& inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [&](Value widest) {
    return std::all_of(inputs.begin(), inputs.end(), [&](Value other) {
      return other == widest || Absorbs(widest.shape(), other.shape());
    });
  });
}

bool IsOneOf(std::string_view op, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), op) != names.end();
}

}  // namespace

bool CannotFail(const OpDef& def, const Values& inputs) {
  const std::string& op = def.name;
  if (def.is_host) return false;
  if (IsOneOf(op, {"Shape", "Cast", "CustomGradient", "Watch", "Alias"})) return true;
  if (IsOneOf(op, {"Transpose", "ExpandDims", "Reduce", "Reverse"})) return inputs[0].rank() >= 0;
  if (op == "BroadcastTo" && inputs[1].op() == "Shape")
    return Absorbs(inputs[1].inputs()[0].shape(), inputs[0].shape());

  // Otherwise the shape rule must have seen all that the kernel checks.
  const bool is_static =
      std::all_of(inputs.begin(), inputs.end(), [](Value input) { return input.shape().is_static(); });
  if (def.traits.elementwise) {
    const bool checks_values = kIntegers.contains(inputs.back().dtype()) &&
                               IsOneOf(op, {"Div", "FloorDiv", "FloorMod", "Rem", "Pow"});
    return !checks_values && (is_static || CertainlyBroadcasts(inputs));
  }
  if (!is_static) return false;
  const auto is_constant_from = [&](int first) {
    return std::all_of(inputs.begin() + first, inputs.end(),
                       [](Value input) { return input.constant() != nullptr; });
  };
  if (IsOneOf(op, {"Reshape", "BroadcastTo", "Tile", "Slice", "StridedSlice", "Split", "Pad"}))
    return is_constant_from(1);
  return IsOneOf(op, {"MatMul", "Conv", "Pool", "Softmax", "LogSoftmax", "Concat", "Squeeze"});
}

}  // namespace runnel
