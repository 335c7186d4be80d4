// Lowerings onto the ops of ops/image/resize.cc.
#include "ops/image/resize.h"

#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"

namespace runnel {
namespace {

// `kernel` is empty for the ops that name theirs in an attribute.
Value LowerResize(const SourceNode& node, std::string_view op, std::string_view kernel, Value size) {
  Values inputs = node.inputs();
  RequireDType(inputs[0], kReal | kHalves);
  const bool keeps_dtype = op == "Resize" && (kernel == "nearest" || inputs[0].dtype() == DType::kUInt8);
  if (!keeps_dtype) inputs[0] = Cast(inputs[0], DType::kFloat32);
  inputs[1] = size;
  const Attrs attrs = kernel.empty() ? node.attrs() : node.attrs().With("kernel_type", kernel);
  return Cast(ApplyHost(op, inputs, attrs), node.output_dtypes()[0]);
}

}  // namespace

void AddResizeLowerings(Lowerings& ops) {
  constexpr std::pair<std::string_view, std::string_view> kKernels[] = {{"ResizeArea", "area"},
                                                                        {"ResizeBicubic", "bicubic"},
                                                                        {"ResizeBilinear", "bilinear"},
                                                                        {"ResizeNearestNeighbor", "nearest"},
                                                                        {"ScaleAndTranslate", ""}};
  for (const auto& entry : kKernels) {
    const std::string_view kernel = entry.second;
    ops.Lower(entry.first,
              [kernel](SourceNode& node) { return LowerResize(node, "Resize", kernel, node.input(1)); });
    if (kernel == "area") continue;
    ops.Lower(Cat(entry.first, "Grad"), [kernel](SourceNode& node) {
      return LowerResize(node, "ResizeGrad", kernel,
                         kernel == "nearest" ? node.input(1) : ImageSize(node.input(1)));
    });
  }
}

}  // namespace runnel
