// Lowerings onto the ops of ops/nn/normalization.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/nn/images.h"
#include "ops/math/math_ops.h"

namespace runnel {
namespace {

ImageLayout BiasLayout(Value x, bool channels_first) {
  Require(x.rank() >= 2, "the input must have rank 2 or more, but its shape is ", x.shape());
  return {x.rank(), channels_first && x.rank() > 2};
}

bool HasChannelsFirst(const SourceNode& node) { return ImageLayout(node, 4).channels_first(); }

Values LowerBiasAdd(SourceNode& node) {
  const Value x = node.input(0), bias = node.input(1);
  RequireDType(x, kNumeric | kHalves);
  const bool channels_first = HasChannelsFirst(node);
  if (!channels_first && x.rank() < 0) return {x + PerChannel(bias, x, "the bias")};
  const auto add = [channels_first](Builder& /*builder*/, const Values& inputs) -> Values {
    const ImageLayout layout = BiasLayout(inputs[0], channels_first);
    const Value image = layout.ToCore(inputs[0]);
    return {layout.FromCore(image + PerChannel(inputs[1], image, "the bias"))};
  };
  return node.builder().Defer({x, EnsureRank(bias, 1)}, {.ranks = true}, {x.dtype()}, add);
}

Value LowerBiasAddGrad(SourceNode& node) {
  const ImageLayout layout = BiasLayout(node.input(0), HasChannelsFirst(node));
  return Reduce(ReduceKind::kSum, layout.ToCore(node.input(0)), layout.OtherAxes());
}

// The factor and the shift come first, so that constant statistics leave only a product and a sum.
Value NormalizeWith(Value x, Value factor, Value mean, Value offset) {
  return x * factor + (offset - mean * factor);
}

ImageLayout BatchNormLayout(const SourceNode& node, Value x) {
  RequireDType(x, kFloating);
  // TensorFlow takes either rank under either spelling of a format.
  const bool has_depth = x.rank() < 0 ? node.String("data_format").size() == 5 : x.rank() == 5;
  return {node, has_depth ? 5 : 4};
}

// The normalised images, the statistics to keep, and the mean and variance that were used.
Values NormalizeByBatch(const SourceNode& node, const Axes& axes, Value x, Value scale, Value offset) {
  const Value mean = Reduce(ReduceKind::kMean, x, axes), centered = x - mean;
  const Value variance = Reduce(ReduceKind::kMean, centered * centered, axes);
  const Value y = centered * (scale * Rsqrt(variance + node.Float("epsilon"))) + offset;

  const Value sizes = Gather(ShapeOf(x), IntsConst(node.builder(), axes));
  const Value count = Cast(Reduce(ReduceKind::kProd, sizes, {0}), x.dtype());
  const double rate = node.Float("exponential_avg_factor");
  const auto running = [&](std::string_view name, Value latest) {
    if (rate != 1) latest = PerChannel(node.input(name), x, name) * (1 - rate) + latest * rate;
    return StopGradient(latest);
  };
  return {y, running("mean", mean), running("variance", variance * (count / Maximum(count - 1, 1))), mean,
          variance};
}

Values NormalizeByPopulation(const SourceNode& node, Value x, Value scale, Value offset) {
  const Value mean = StopGradient(PerChannel(node.input("mean"), x, "mean"));
  const Value variance = StopGradient(PerChannel(node.input("variance"), x, "variance"));
  const Value y = NormalizeWith(x, scale * Rsqrt(variance + node.Float("epsilon")), mean, offset);
  return {y, mean, variance, mean, variance};
}

Values LowerFusedBatchNorm(SourceNode& node) {
  const ImageLayout layout = BatchNormLayout(node, node.input("x"));
  const Value x = layout.ToCore(node.input("x"));
  const Value scale = PerChannel(node.input("scale"), x, "scale");
  const Value offset = PerChannel(node.input("offset"), x, "offset");
  Values outputs = node.Bool("is_training") ? NormalizeByBatch(node, layout.OtherAxes(), x, scale, offset)
                                            : NormalizeByPopulation(node, x, scale, offset);
  outputs[0] = layout.FromCore(outputs[0]);
  outputs.resize(node.output_dtypes().size(), ScalarLike(scale, 0));  // Only cuDNN fills the last reserve.
  return outputs;
}

Values LowerFusedBatchNormGrad(SourceNode& node) {
  const ImageLayout layout = BatchNormLayout(node, node.input("x"));
  const Value x = layout.ToCore(node.input("x"));
  const Value dy = EnsureAlike(layout.ToCore(node.input("y_backprop")), x);
  const auto channels = [&](std::string_view name) { return PerChannel(node.input(name), x, name); };
  const Axes axes = layout.OtherAxes();
  const Value centered = x - channels("reserve_space_1");
  const Value precision = Rsqrt(channels("reserve_space_2") + node.Float("epsilon"));
  Value dnormalized = dy;
  if (node.Bool("is_training")) {
    const Value slope = Reduce(ReduceKind::kMean, dy * centered, axes) * (precision * precision);
    dnormalized = dy - Reduce(ReduceKind::kMean, dy, axes) - centered * slope;
  }
  const Value unused = Fill(IntsConst(node.builder(), {0}), ScalarLike(precision, 0));
  return {layout.FromCore(dnormalized * (channels("scale") * precision)),
          Reduce(ReduceKind::kSum, dy * centered, axes) * precision, Reduce(ReduceKind::kSum, dy, axes),
          unused, unused};
}

// The inputs that BatchNormWithGlobalNormalization and its gradient share.
struct GlobalNormalization {
  explicit GlobalNormalization(const SourceNode& node)
      : x(EnsureRank(node.input("t"), 4)),
        mean(PerChannel(node.input("m"), x, "the mean")),
        precision(Rsqrt(PerChannel(node.input("v"), x, "the variance") + node.Float("variance_epsilon"))),
        is_scaled(node.Bool("scale_after_normalization")),
        factor(is_scaled ? precision * PerChannel(node.input("gamma"), x, "gamma") : precision) {}

  Value x;
  Value mean;
  Value precision;
  bool is_scaled;
  Value factor;
};

Value LowerGlobalNormalization(SourceNode& node) {
  const GlobalNormalization norm(node);
  return NormalizeWith(norm.x, norm.factor, norm.mean, PerChannel(node.input("beta"), norm.x, "beta"));
}

Values LowerGlobalNormalizationGrad(SourceNode& node) {
  const GlobalNormalization norm(node);
  const Value dy = EnsureAlike(node.input("backprop"), norm.x);
  const Value dbeta = Reduce(ReduceKind::kSum, dy, {0, 1, 2}),
              dfactor = Reduce(ReduceKind::kSum, dy * (norm.x - norm.mean), {0, 1, 2});
  return {dy * norm.factor, -dbeta * norm.factor,
          dfactor * norm.factor * norm.precision * norm.precision * -0.5, dbeta,
          norm.is_scaled ? dfactor * norm.precision : ZerosLike(dfactor)};
}

Value SumNeighbors(const SourceNode& node, Value x) {
  return ApplyHost("NeighborSum", {x}, {{"radius", node.Int("depth_radius")}});
}

Value LocalEnergy(const SourceNode& node, Value x) {
  return SumNeighbors(node, x * x) * node.Float("alpha") + node.Float("bias");
}

Value InversePower(Value x, float exponent) {
  if (exponent == 1) return 1 / x;
  if (exponent == 0.5F) return Rsqrt(x);
  if (exponent == 0.75F) return Rsqrt(x) * Sqrt(Rsqrt(x));  // AlexNet's.
  return Exp(Log(x) * -exponent);
}

Value LowerLrn(SourceNode& node) {
  const Value x = EnsureRank(node.input(0), 4);
  return x * InversePower(LocalEnergy(node, x), node.Float("beta"));
}

Value LowerLrnGrad(SourceNode& node) {
  const Value x = EnsureRank(node.input(1), 4);
  const Value dy = EnsureAlike(node.input(0), x), y = EnsureAlike(node.input(2), x);
  const Value energy = LocalEnergy(node, x);
  const float beta = node.Float("beta");
  return dy * InversePower(energy, beta) -
         x * SumNeighbors(node, dy * y / energy) * (2.0 * node.Float("alpha") * beta);
}

}  // namespace

void AddNormalizationLowerings(Lowerings& ops) {
  const LowerOptions widens = {.widens = true};
  ops.Lower("BiasAdd", LowerBiasAdd);
  ops.Lower("BiasAddV1", LowerBiasAdd);
  ops.Lower("BiasAddGrad", LowerBiasAddGrad, {.needs = {.ranks = true}, .widens = true});
  for (const std::string_view version : {"", "V2", "V3"}) {
    ops.Lower(Cat("FusedBatchNorm", version), LowerFusedBatchNorm, widens);
    ops.Lower(Cat("FusedBatchNormGrad", version), LowerFusedBatchNormGrad, widens);
  }
  ops.Lower("BatchNormWithGlobalNormalization", LowerGlobalNormalization, widens);
  ops.Lower("BatchNormWithGlobalNormalizationGrad", LowerGlobalNormalizationGrad, widens);
  ops.Lower("LRN", LowerLrn, widens);
  ops.Lower("LRNGrad", LowerLrnGrad, widens);
}

}  // namespace runnel
