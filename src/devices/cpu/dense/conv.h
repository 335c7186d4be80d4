// A Conv node with its neighbours, and the ways to compute one.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "devices/cpu/dense/epilogue_plan.h"
#include "devices/cpu/dense/weights.h"
#include "devices/cpu/dense/window.h"

namespace runnel::cpu::dense {

struct ConvLayer {
  // Takes the node, a Pad before it and its epilogue.
  static ConvLayer Match(Fusion& fusion, WeightCache& cache, int node);

  SlidingWindow window;
  Edge image;
  Edge output;
  // As the types tell. A constant filter's packed form depends on it.
  int64_t groups;
  bool is_depthwise;
  EpiloguePlan epilogue;
  Weights filter;
};

// A layer with the sizes and values of one run.
struct BoundConv {
  // Nothing when they do not fit.
  static std::optional<BoundConv> Bind(const ConvLayer& layer, std::span<const Tensor> inputs,
                                       const Shape& image);

  Shape OutputShape() const { return sweep.OutputShape(outputs); }
  double flops() const { return 2.0 * static_cast<double>(sweep.pixels()) * matrix.rows * outputs; }

  const Weights* filter;
  Matrix matrix;  // The filter, with a row for each tap and input channel of a group.
  Sweep sweep;
  int64_t groups, outputs;
  Epilogue epilogue;
};

// A convolution as one product for each group, whose rows are the windows.
class DirectConv {
 public:
  static absl::StatusOr<DirectConv> Prepare(Context& context, const BoundConv& conv, const Tensor& images,
                                            bool in_pairs = false);

  Product ProductOf(int64_t group, float* out) const;
  absl::Status Run(const Context& context, float* out) const;

 private:
  DirectConv(const BoundConv& conv, PaddedImages images) : conv_(&conv), images_(std::move(images)) {}

  const BoundConv* conv_;
  PaddedImages images_;
  std::vector<int64_t> run_offsets_;
  Panels panels_;  // Of the first group.
  Tensor packed_;
};

// By Winograd's method where that is quicker, and otherwise directly.
absl::Status Convolve(Context& context, const BoundConv& conv, const Tensor& images, float* out,
                      bool in_pairs = false);

// Packs the filter with each group's panels after those of the one before, and returns the first group's.
absl::StatusOr<Panels> PackFilter(Context& context, const BoundConv& conv, Tensor& holder);

inline constexpr int64_t kWinogradChannels = 16;  // The fewest input channels.
// The side of the output tiles with which Winograd's method is quickest, or 0 where it does not pay.
int WinogradTileSide(const BoundConv& conv);
// Gives false, having done nothing, for a filter with which the method would be inaccurate.
absl::StatusOr<bool> RunWinograd(Context& context, const BoundConv& conv, int side, const Tensor& images,
                                 float* out);

// A depthwise convolution, fused with any ordinary one before it and any pointwise one after it. With
// `expand`, it must have one output for each channel.
std::unique_ptr<FastPath> MakeSeparable(int input, std::optional<ConvLayer> expand, ConvLayer depthwise,
                                        std::optional<ConvLayer> project);

}  // namespace runnel::cpu::dense
