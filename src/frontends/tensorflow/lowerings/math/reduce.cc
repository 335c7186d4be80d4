// Lowerings onto the ops of ops/math/reduce.cc.
#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {
namespace {

// The TensorFlow reductions take their axes as a second input.
void LowerReduction(Lowerings& ops, std::string_view name,
                    Value (*reduce)(Value x, const Axes& axes, bool keep_dims)) {
  ops.Lower(name,
            [reduce](SourceNode& node) {
              Require(node.constant(1).rank() <= 1,
                      "the axes must be a scalar or a vector, but their shape is ", node.constant(1).shape());
              return reduce(node.input(0), node.ConstantInts(1), node.Bool("keep_dims"));
            },
            {.needs = {.constants = {1}}, .widens = true});
}

// Narrow integers are summed in 64 bits, where they cannot overflow.
Value Mean(Value x, const Axes& axes, bool keep_dims) {
  const DType dtype = x.dtype();
  const DType wide = kSigned.contains(dtype)     ? DType::kInt64
                     : kUnsigned.contains(dtype) ? DType::kUInt64
                                                 : dtype;
  return Cast(Reduce(ReduceKind::kMean, Cast(x, wide), axes, keep_dims), dtype);
}

Value EuclideanNorm(Value x, const Axes& axes, bool keep_dims) {
  const Value sum = Reduce(ReduceKind::kSum, x * Conj(x), axes, keep_dims);
  return Cast(Sqrt(kIntegers.contains(x.dtype()) ? Cast(sum, DType::kFloat64) : sum), x.dtype());
}

}  // namespace

void AddReduceLowerings(Lowerings& ops) {
  LowerReduction(ops, "Sum", [](Value x, const Axes& axes, bool keep) {
    return Reduce(ReduceKind::kSum, x, axes, keep);
  });
  LowerReduction(ops, "Prod", [](Value x, const Axes& axes, bool keep) {
    return Reduce(ReduceKind::kProd, x, axes, keep);
  });
  for (const char* name : {"Max", "Any"}) {
    LowerReduction(ops, name, [](Value x, const Axes& axes, bool keep) {
      return Reduce(ReduceKind::kMax, x, axes, keep);
    });
  }
  for (const char* name : {"Min", "All"}) {
    LowerReduction(ops, name, [](Value x, const Axes& axes, bool keep) {
      return Reduce(ReduceKind::kMin, x, axes, keep);
    });
  }
  LowerReduction(ops, "Mean", Mean);
  LowerReduction(ops, "EuclideanNorm", EuclideanNorm);
}

}  // namespace runnel
