// Lowerings onto the ops of ops/random/samplers.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/random/streams.h"
#include "frontends/tensorflow/lowerings/random/xla_samplers.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

Values StreamAndShape(const SourceNode& node, Source source) {
  const Value shape = node.input("shape");
  return {StreamOf(node, source, [&] { return BlocksFor(shape); }), shape};
}

void LowerReals(Lowerings& ops, std::string_view name, Source source, const char* distribution) {
  ops.Lower(name, [=](SourceNode& node) {
    if (source == Source::kKey && SamplesAsXla(node)) return LowerXlaSampler(node, distribution);
    const DType dtype = node.output_dtypes()[0];
    const Attrs attrs = {{"distribution", distribution}, {"dtype", dtype}};
    return Cast(ApplyHost("RandomReals", StreamAndShape(node, source), attrs), dtype);
  });
}

void LowerIntegers(Lowerings& ops, std::string_view name, Source source) {
  ops.Lower(name, [=](SourceNode& node) {
    if (source == Source::kKey && SamplesAsXla(node)) return LowerXlaSampler(node, "integers");
    Values inputs = StreamAndShape(node, source);
    if (node.op().find("FullInt") == std::string_view::npos) {
      inputs.insert(inputs.end(), {node.input("minval"), node.input("maxval")});
    }
    return ApplyHost("RandomIntegers", inputs, {{"dtype", node.output_dtypes()[0]}});
  });
}

Value LowerMultinomial(const SourceNode& node, Source source) {
  const Value logits = node.input("logits");
  const Value samples = node.input("num_samples");
  const DType dtype = node.Type("output_dtype");
  Require(kIndices.contains(dtype), "output_dtype must be int32 or int64, not ", dtype);
  const Value stream = StreamOf(node, source, [&] {
    const Value padded = (Cast(samples, DType::kInt64) + 3) / 4 * 4;
    return DimOf(logits, 0) * padded * (2 * kBlocksPerOutput);
  });
  return Cast(ApplyHost("RandomClasses", {stream, Cast(logits, DType::kFloat64), samples}), dtype);
}

Value LowerShuffle(const SourceNode& node, Source source) {
  const Value value = node.input("value");
  const Value stream = StreamOf(node, source, [&] {
    // A word for each row but the last. The 1 stands in for a scalar's rows, and an empty tensor needs none.
    const Value shape = Concat({ShapeOf(value), IntsConst(node.builder(), {1})}, 0);
    const Value rows =
        Minimum(Gather(shape, IntScalar(node.builder(), 0)), ReduceAll(ReduceKind::kProd, shape));
    return (rows + 2) / 4;
  });
  return ApplyHost("RandomOrder", {stream, value});
}

}  // namespace

void AddSamplersLowerings(Lowerings& ops) {
  for (const auto& [suffix, source] : {std::pair("", Source::kSeed), std::pair("V2", Source::kKey)}) {
    LowerReals(ops, Cat("StatelessRandomUniform", suffix), source, "uniform");
    LowerReals(ops, Cat("StatelessRandomNormal", suffix), source, "normal");
    LowerReals(ops, Cat("StatelessTruncatedNormal", suffix), source, "truncated");
    LowerIntegers(ops, Cat("StatelessRandomUniformInt", suffix), source);
    LowerIntegers(ops, Cat("StatelessRandomUniformFullInt", suffix), source);
  }
  LowerReals(ops, "RandomUniform", Source::kNode, "uniform");
  LowerReals(ops, "RandomStandardNormal", Source::kNode, "normal");
  LowerReals(ops, "TruncatedNormal", Source::kNode, "truncated");
  LowerIntegers(ops, "RandomUniformInt", Source::kNode);
  LowerReals(ops, "StatefulUniform", Source::kGenerator, "uniform");
  LowerReals(ops, "StatefulStandardNormal", Source::kGenerator, "normal");
  LowerReals(ops, "StatefulStandardNormalV2", Source::kGenerator, "normal");
  LowerReals(ops, "StatefulTruncatedNormal", Source::kGenerator, "truncated");
  LowerIntegers(ops, "StatefulUniformInt", Source::kGenerator);
  LowerIntegers(ops, "StatefulUniformFullInt", Source::kGenerator);

  ops.Lower("Multinomial", [](SourceNode& node) { return LowerMultinomial(node, Source::kNode); });
  ops.Lower("StatelessMultinomial", [](SourceNode& node) { return LowerMultinomial(node, Source::kSeed); });
  ops.Lower("RandomShuffle", [](SourceNode& node) { return LowerShuffle(node, Source::kNode); });
  ops.Lower("StatelessShuffle", [](SourceNode& node) { return LowerShuffle(node, Source::kKey); });
}

}  // namespace runnel
