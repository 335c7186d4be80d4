// The short lowerings onto the ops of ops/nn/.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/nn/morphology.h"
#include "ops/nn/window.h"

namespace runnel {
namespace {

Values AddDilate(const SourceNode& node) {
  RequireDType(node.input(0), kReal);
  const ImageLayout layout(4, false);
  Window window = layout.ReadWindow(node, node.Ints("strides"));
  window.dilations = layout.Spatial(node.Ints("rates"), "rates");
  const DType dtype = kIntegers.contains(node.input(0).dtype()) ? DType::kInt64 : node.input(0).dtype();
  return node.builder().AddHost("Dilate", {Cast(node.input(0), dtype), Cast(node.input(1), dtype)},
                                WindowAttrs(window));
}

template <int kInput>
Value LowerDilationGrad(SourceNode& node) {
  return RouteTo(node.input(kInput), AddDilate(node)[kInput + 1], node.input(2));
}

}  // namespace

void AddOtherNnLowerings(Lowerings& ops) {
  const LowerOptions widens = {.widens = true};
  ops.Lower(
      "Dilation2D", [](SourceNode& node) { return Cast(AddDilate(node)[0], node.input(0).dtype()); }, widens);
  ops.Lower("Dilation2DBackpropInput", LowerDilationGrad<0>, widens);
  ops.Lower("Dilation2DBackpropFilter", LowerDilationGrad<1>, widens);
}

}  // namespace runnel
