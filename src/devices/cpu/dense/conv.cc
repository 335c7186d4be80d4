#include "devices/cpu/dense/conv.h"

#include <algorithm>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/bfloat16.h"
#include "devices/cpu/dense/byte_conv.h"
#include "devices/cpu/dense/grids.h"
#include "devices/cpu/dense/matchers.h"
#include "devices/cpu/dense/row_parts.h"
#include "devices/cpu/dense/tasks.h"

namespace runnel::cpu::dense {
namespace {

int64_t GroupsOf(const Fusion& fusion, const Node& conv) {
  const int64_t channels = DimOrUnknown(fusion.shape(conv.inputs[0]), -1);
  const int64_t group_channels = DimOrUnknown(fusion.shape(conv.inputs[1]), -2);
  return channels > 0 && group_channels > 0 ? channels / group_channels : 1;
}

bool IsDepthwise(const Fusion& fusion, const Node& conv) {
  const Shape& filter = fusion.shape(conv.inputs[1]);
  return GroupsOf(fusion, conv) > 1 && DimOrUnknown(filter, -2) == 1 && filter.rank() <= 4;
}

bool KeepsChannels(const Fusion& fusion, const Node& depthwise) {
  return DimOrUnknown(fusion.shape(depthwise.inputs[1]), -1) == GroupsOf(fusion, depthwise);
}

// Whether the filter has that size along each spatial axis, and moves in steps of 1.
bool HasTaps(const Fusion& fusion, const Node& conv, int64_t taps) {
  const Shape& filter = fusion.shape(conv.inputs[1]);
  const SlidingWindow window(conv.As<op::Conv>()->window);
  if (filter.rank() != window.rank() + 2) return false;
  for (int axis = 0; axis < window.rank(); ++axis) {
    if (filter[axis] != taps || window.strides()[axis] != 1) return false;
  }
  return true;
}

// Such a Conv is a dense layer on each pixel, which can read the parts where they lie.
bool IsPointwiseOfParts(const Fusion& fusion, const Node& conv) {
  const Tensor* filter = fusion.constant(conv.inputs[1]);
  return filter != nullptr && filter->size() > 0 && HasTaps(fusion, conv, 1) && GroupsOf(fusion, conv) == 1 &&
         !SlidingWindow(conv.As<op::Conv>()->window).has_explicit_padding() &&
         fusion.shape(conv.inputs[0]).rank() == filter->rank() && RowParts::IsJoined(fusion, conv.inputs[0]);
}

// The Conv that alone reads `image`, perhaps through a Pad that it absorbs, or -1.
int NextConv(const Fusion& fusion, const ConvLayer& layer) {
  const Edge image = layer.output;
  int user = layer.epilogue.is_local() ? fusion.SoleUser(image) : -1;
  if (user >= 0 && fusion.node(user).op == OpId::kPad) user = fusion.SoleUser({user, 0});
  if (user < 0 || fusion.node(user).op != OpId::kConv) return -1;
  Fusion trial = fusion;
  return SlidingWindow(fusion.node(user).As<op::Conv>()->window)
                     .AbsorbPad(trial, fusion.node(user).inputs[0]) == image
             ? user
             : -1;
}

class Convolution final : public FastPath {
 public:
  Convolution(int input, float grid_step, ConvLayer layer)
      : input_(input), grid_step_(grid_step), layer_(std::move(layer)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const override {
    const Tensor& images = inputs[input_];
    std::optional<BoundConv> conv = BoundConv::Bind(layer_, inputs, images.shape());
    if (!conv) return absl::OkStatus();
    RETURN_IF_ERROR(layer_.epilogue.Prepare(context, inputs, conv->OutputShape(), conv->matrix.rows, output,
                                            conv->epilogue));
    if (!output.has_value()) return absl::OkStatus();
    const absl::StatusOr<bool> is_done =
        ConvolveBytes(context, *conv, grid_step_, images, output.mutable_data<float>());
    if (!is_done.ok() || *is_done) return is_done.status();
    const bool in_pairs =
        conv->groups == 1 && layer_.filter.is_constant() && MultipliesPairs(context, conv->sweep.channels);
    return Convolve(context, *conv, images, output.mutable_data<float>(), in_pairs);
  }

 private:
  int input_;
  float grid_step_;
  ConvLayer layer_;
};

}  // namespace

ConvLayer ConvLayer::Match(Fusion& fusion, WeightCache& cache, int node) {
  const Node& conv = fusion.node(node);
  const bool is_depthwise = IsDepthwise(fusion, conv);
  const int64_t groups = GroupsOf(fusion, conv);
  const Shape& shape = fusion.shape(conv.inputs[1]);
  fusion.Take(node);
  fusion.AddLabel(is_depthwise ? "depthwise" : "conv");
  if (shape.rank() > 0) fusion.AddProducts(fusion.shape({node, 0}), SizeOfAxes(shape, 0, shape.rank() - 1));
  SlidingWindow window(conv.As<op::Conv>()->window);
  const Edge image = window.AbsorbPad(fusion, conv.inputs[0]);
  Edge output = {node, 0};
  EpiloguePlan epilogue =
      MatchEpilogue(fusion, output, {.weights = fusion.constant(conv.inputs[1]), .residual = !is_depthwise});
  Weights filter = Weights::Match(fusion, cache, conv.inputs[1], std::move(epilogue.weight_scale),
                                  Cat("filter of ", groups, " groups"));
  return {std::move(window), image, output, groups, is_depthwise, std::move(epilogue), std::move(filter)};
}

std::optional<BoundConv> BoundConv::Bind(const ConvLayer& layer, std::span<const Tensor> inputs,
                                         const Shape& image) {
  const Tensor& filter = layer.filter.source(inputs);
  const int rank = layer.window.rank();
  if (filter.rank() != rank + 2 || filter.size() == 0) return std::nullopt;
  const int64_t outputs = filter.shape().back();
  const std::optional<Sweep> sweep = layer.window.Over(image, filter.shape().dims().first(rank));
  const std::optional<Epilogue> epilogue = layer.epilogue.Bind(inputs, outputs);
  if (!sweep || !epilogue || sweep->channels != layer.groups * filter.dim(rank) ||
      outputs % layer.groups != 0) {
    return std::nullopt;
  }
  const Matrix matrix = Matrix::RowMajor(filter.data<float>(), filter.size() / outputs, outputs);
  return BoundConv{&layer.filter, matrix, *sweep, layer.groups, outputs, *epilogue};
}

absl::StatusOr<Panels> PackFilter(Context& context, const BoundConv& conv, Tensor& holder) {
  const int64_t columns = conv.outputs / conv.groups;
  Panels panels = Panels::Layout(conv.matrix.rows, columns);
  const auto pack = [&](float* packed) {
    const float* scale = conv.filter->scale();
    for (int64_t group = 0, first = 0; group < conv.groups; ++group, first += columns) {
      RETURN_IF_ERROR(panels.Pack(context, conv.matrix.Columns(first, columns),
                                  scale ? scale + first : nullptr, packed + group * panels.size()));
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(panels.data, conv.filter->Packed(context, 0, conv.groups * panels.size(), holder, pack));
  return panels;
}

absl::StatusOr<DirectConv> DirectConv::Prepare(Context& context, const BoundConv& conv, const Tensor& images,
                                               bool in_pairs) {
  Sweep runs = conv.sweep;
  if (in_pairs) runs.channels /= 2;
  ASSIGN_OR_RETURN(const Tensor pixels, in_pairs ? RoundToPairs(context, images) : images);
  ASSIGN_OR_RETURN(PaddedImages padded, PaddedImages::Of(context, runs, pixels));
  DirectConv direct(conv, std::move(padded));
  ASSIGN_OR_RETURN(direct.panels_, in_pairs ? PackPairs(context, *conv.filter, conv.matrix)
                                            : PackFilter(context, conv, direct.packed_));
  direct.run_offsets_ = direct.images_.RunOffsets(runs, conv.groups);
  return direct;
}

Product DirectConv::ProductOf(int64_t group, float* out) const {
  const Sweep& sweep = conv_->sweep;
  const int64_t column = group * panels_.columns, runs = std::ssize(run_offsets_);
  Product product{.a = images_.values.data<float>() + group * (sweep.channels / conv_->groups),
                  .a_rows = images_.Windows(sweep),
                  .runs = {.length = panels_.depth / runs, .offsets = run_offsets_.data(), .count = runs},
                  .b = panels_,
                  .out = out + column,
                  .out_rows = {sweep.pixels(), conv_->outputs},
                  .epilogue = conv_->epilogue.At(column, column)};
  product.b.data += group * panels_.size();
  return product;
}

absl::Status DirectConv::Run(const Context& context, float* out) const {
  if (conv_->groups == 1) return Multiply(context, ProductOf(0, out));
  const int threads = ThreadsFor(context, conv_->flops());
  const int64_t rows = conv_->sweep.pixels(), groups = conv_->groups;
  const int64_t parts = std::min(rows, std::max(CeilDiv(rows, RowList::kBlock), CeilDiv(threads, groups)));
  return RunTasks(context, threads, parts * groups, [&](int64_t task) {
    const int64_t part = task / groups;
    MultiplyRows(ProductOf(task % groups, out), PartStart(rows, parts, part),
                 PartStart(rows, parts, part + 1));
  });
}

absl::Status Convolve(Context& context, const BoundConv& conv, const Tensor& images, float* out,
                      bool in_pairs) {
  // Pairs halve the multiplications, which only the larger tiles better.
  if (const int side = WinogradTileSide(conv); side > (in_pairs ? 2 : 0)) {
    const absl::StatusOr<bool> is_done = RunWinograd(context, conv, side, images, out);
    if (!is_done.ok() || *is_done) return is_done.status();
  }
  ASSIGN_OR_RETURN(const DirectConv direct, DirectConv::Prepare(context, conv, images, in_pairs));
  return direct.Run(context, out);
}

void ClaimConv(Fusion fusion, WeightCache& cache, int node) {
  if (IsPointwiseOfParts(fusion, fusion.node(node))) {
    fusion.Take(node);
    fusion.AddLabel("conv");
    fusion.AddProducts(fusion.shape({node, 0}), DimOrUnknown(fusion.shape(fusion.node(node).inputs[1]), -2));
    return ClaimLinear(fusion, cache, node, /*transposed=*/false);
  }
  ConvLayer layer = ConvLayer::Match(fusion, cache, node);
  const int input = fusion.AddInput(layer.image);
  std::optional<ConvLayer> expand, project;
  if (!layer.is_depthwise) {
    const Node& conv = fusion.node(node);
    const bool may_use_winograd =
        HasTaps(fusion, conv, 3) && DimOrUnknown(fusion.shape(conv.inputs[1]), -2) >= kWinogradChannels;
    const int next = layer.groups == 1 && !may_use_winograd ? NextConv(fusion, layer) : -1;
    if (next < 0 || !IsDepthwise(fusion, fusion.node(next)) || !KeepsChannels(fusion, fusion.node(next))) {
      const Edge output = layer.output;
      const float grid_step = GridStepOf(fusion.graph(), layer.image);
      return fusion.Commit(output, std::make_unique<Convolution>(input, grid_step, std::move(layer)));
    }
    expand = std::exchange(layer, ConvLayer::Match(fusion, cache, next));
  }
  if (const int next = NextConv(fusion, layer); next >= 0) {
    const Node& conv = fusion.node(next);
    if (conv.inputs[0] == layer.output && GroupsOf(fusion, conv) == 1 && HasTaps(fusion, conv, 1) &&
        !SlidingWindow(conv.As<op::Conv>()->window).has_explicit_padding()) {
      project = ConvLayer::Match(fusion, cache, next);
    }
  }
  const Edge output = project ? project->output : layer.output;
  fusion.Commit(output, MakeSeparable(input, std::move(expand), std::move(layer), std::move(project)));
}

}  // namespace runnel::cpu::dense
