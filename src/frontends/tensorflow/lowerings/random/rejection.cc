// Lowerings onto the ops of ops/random/rejection.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/random/streams.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

Value Sampled(const SourceNode& node, const char* distribution, const Values& inputs) {
  return Cast(ApplyHost("RandomByRejection", inputs, {{"distribution", distribution}}),
              node.output_dtypes()[0]);
}

// The parameter is the last input. A stateful op's shape leaves the parameter's out.
Value LowerOneParameter(const SourceNode& node, Source source, const char* distribution) {
  const Value parameter = node.input(-1);
  Value shape = node.input("shape");
  if (source == Source::kNode) shape = Concat({Cast(shape, DType::kInt64), ShapeOf(parameter)}, 0);
  return Sampled(node, distribution,
                 {StreamOf(node, source, [&] { return BlocksFor(shape); }), shape, parameter});
}

Value LowerGamma(const SourceNode& node, Source source) {
  const Value samples = LowerOneParameter(node, source, "gamma");
  // A sample is a smooth function of alpha, for fixed random bits.
  return node.builder().WithGradient({node.input(-1)}, {samples}, [](Backward& backward) {
    const Value alpha = backward.input(0);
    const Value slope = alpha.builder().Lower("RandomGammaGrad", {alpha, backward.output()})[0];
    backward.Add(0, SumLike(backward.cotangent() * slope, alpha));
  })[0];
}

Value LowerBinomial(const SourceNode& node, Source source) {
  const Value shape = node.input("shape");
  const Value counts = node.input("counts");
  const Value probs = node.input("probs");
  const Value both = ShapeOf(counts + probs);
  const Value stream = StreamOf(node, source, [&] { return BlocksFor(shape); });
  return Sampled(node, "binomial", {stream, shape, BroadcastTo(counts, both), BroadcastTo(probs, both)});
}

}  // namespace

void AddRejectionLowerings(Lowerings& ops) {
  ops.Lower("RandomGamma", [](SourceNode& node) { return LowerGamma(node, Source::kNode); });
  ops.Lower("StatelessRandomGammaV2", [](SourceNode& node) { return LowerGamma(node, Source::kSeed); });
  ops.Lower("StatelessRandomGammaV3", [](SourceNode& node) { return LowerGamma(node, Source::kKey); });
  for (const char* name : {"RandomPoisson", "RandomPoissonV2"}) {
    ops.Lower(name, [](SourceNode& node) { return LowerOneParameter(node, Source::kNode, "poisson"); });
  }
  ops.Lower("StatelessRandomPoisson",
            [](SourceNode& node) { return LowerOneParameter(node, Source::kSeed, "poisson"); });
  ops.Lower("StatelessRandomBinomial", [](SourceNode& node) { return LowerBinomial(node, Source::kSeed); });
  ops.Lower("StatefulRandomBinomial",
            [](SourceNode& node) { return LowerBinomial(node, Source::kGenerator); });
}

}  // namespace runnel
