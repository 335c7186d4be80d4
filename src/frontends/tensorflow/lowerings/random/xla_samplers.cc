#include "frontends/tensorflow/lowerings/random/xla_samplers.h"

#include <cmath>
#include <numbers>

#include "core/dtypes.h"
#include "core/elements.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/array_ops.h"
#include "ops/host/attr_proto.h"
#include "ops/random/streams.h"

namespace runnel {
namespace {

bool IsAlgorithm(Value algorithm, int id) {
  return algorithm.constant() != nullptr && algorithm.rank() == 0 && IntAt(*algorithm.constant(), 0) == id;
}

struct XlaSampler {
  using Sizes = stablehlo::Sizes;

  Value Bits(const Sizes& sizes) const {
    return stablehlo::RandomBits(is_threefry ? 1 : 0, stablehlo::Array(state),
                                 ElementSize(dtype) == sizeof(uint64_t) ? DType::kUInt64 : DType::kUInt32,
                                 sizes)[1]
        .Dense();
  }

  // In [0, 1), and at least as wide as float32.
  Value Uniform(const Sizes& sizes) const {
    const Value bits = Bits(sizes);
    if (dtype == DType::kFloat16) return Cast(And(bits, ScalarLike(bits, 0x3FF)), DType::kFloat32) * 0x1p-10;
    const bool is_wide = dtype == DType::kFloat64;
    return Cast(stablehlo::ShiftRightLogical(bits, ScalarLike(bits, is_wide ? 12 : 9)),
                is_wide ? dtype : DType::kFloat32) *
           (is_wide ? 0x1p-52 : 0x1p-23);
  }

  // Box and Muller's transform of neighbours.
  Value Normal(const Sizes& sizes) const {
    if (sizes.empty()) return Reshape(Normal({1}), Axes{});
    const int64_t axis = stablehlo::PairedAxis(sizes);
    Sizes pairs = sizes, even = sizes;
    pairs[axis] = (sizes[axis] + 1) / 2;
    even[axis] = pairs[axis] * 2;
    pairs.insert(pairs.begin() + axis + 1, 2);
    const Values halves = Split(Uniform(pairs), axis + 1, 2);
    const Value radius = Sqrt(-2 * Log(Maximum(halves[0], 1e-7))), angle = 2 * std::numbers::pi * halves[1];
    const Value joined =
        stablehlo::WithSizes(Concat({Sin(angle) * radius, Cos(angle) * radius}, axis + 1), even);
    return SlicedAlong(stablehlo::Array(joined, even), axis, 0, sizes[axis]).Dense();
  }

  // Within two standard deviations.
  Value Truncated(const Sizes& sizes) const {
    const Value level = (2 * Uniform(sizes) - 1) * std::erf(std::numbers::sqrt2);
    return std::numbers::sqrt2 * level.builder().Lower("Erfinv", {level})[0];
  }

  Value Integers(const Sizes& sizes, const Values& range) const {
    const Value bits = Bits(sizes);
    if (range.empty()) return Cast(bits, dtype);
    const Value low = Cast(range[0], bits.dtype());
    return Cast(low + stablehlo::Remainder(bits, Cast(range[1], bits.dtype()) - low), dtype);
  }

  // A bfloat16 is cut short, so that it stays below 1.
  Value Narrowed(Value x) const {
    return dtype != DType::kBFloat16
               ? Cast(x, dtype)
               : x.builder().Lower("Cast", {x}, {{"DstT", dtype}, {"Truncate", true}})[0];
  }

  bool is_threefry;
  Value state;
  DType dtype;
};

}  // namespace

bool IsThreefry(Value algorithm) { return IsAlgorithm(algorithm, kThreefry); }

bool SamplesAsXla(const SourceNode& node) {
  return IsThreefry(node.input("alg")) ||
         (node.GetOr(kCompiledByXla, false) && IsAlgorithm(node.input("alg"), kAnyAlgorithm));
}

Value LowerXlaSampler(const SourceNode& node, std::string_view distribution) {
  const DType dtype = node.output_dtypes()[0];
  const bool is_threefry = IsThreefry(node.input("alg"));
  Require((distribution == "integers" ? kIndices | DType::kUInt32 | DType::kUInt64 : kFloating | kHalves)
              .contains(dtype),
          "there are no such samples of ", dtype);
  Builder& builder = node.builder();
  const Value counter =
      Slice(node.input("counter"), IntsConst(builder, {0}), IntsConst(builder, {is_threefry ? 1 : 2}));
  Values inputs = {node.input("shape"),
                   EnsureShape(Concat({node.input("key"), counter}, 0), {is_threefry ? 2 : 3})};
  if (node.op() == "StatelessRandomUniformIntV2")
    inputs.insert(inputs.end(), {node.input("minval"), node.input("maxval")});
  const auto sample = [=](Builder& /*builder*/, const Values& args) {
    const XlaSampler sampler{is_threefry, args[1], dtype};
    const stablehlo::Sizes sizes = stablehlo::SplitIntoSizes(args[0]);
    if (distribution == "integers") return Values{sampler.Integers(sizes, {args.begin() + 2, args.end()})};
    return Values{sampler.Narrowed(distribution == "normal"    ? sampler.Normal(sizes)
                                   : distribution == "uniform" ? sampler.Uniform(sizes)
                                                               : sampler.Truncated(sizes))};
  };
  // Which numbers are neighbours depends on the sizes themselves.
  return builder.Defer(inputs, {.constants = {0}}, {dtype}, sample)[0];
}

}  // namespace runnel
