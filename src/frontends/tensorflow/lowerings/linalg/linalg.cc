// Lowerings onto the ops of ops/linalg/linalg_ops.cc.
#include "frontends/tensorflow/lowerings/families.h"
#include "frontends/tensorflow/lowerings/linalg/precisely.h"

namespace runnel {

void LowerPrecisely(Lowerings& ops, std::string_view name, bool has_batch_alias,
                    Values (*build)(const SourceNode& node, const Values& inputs)) {
  const auto lower = [build](SourceNode& node) {
    const Value matrices = node.input(0);
    Require(kDifferentiable.contains(matrices.dtype()),
            "the input must be floating-point or complex, but it is ", matrices.dtype());
    OrThrow(RequireRankAtLeast(matrices.shape(), 2, "the input"));
    Values inputs;
    for (const Value input : node.inputs())
      inputs.push_back(
          Cast(input, kComplex.contains(matrices.dtype()) ? DType::kComplex128 : DType::kFloat64));
    Values outputs = build(node, inputs);
    // TensorFlow keeps a place for outputs that the attributes turn off.
    outputs.resize(node.output_dtypes().size(), IntsConst(node.builder(), {}));
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = Cast(outputs[i], node.output_dtypes()[i]);
    return outputs;
  };
  ops.Lower(name, lower, {.needs = {.ranks = true}});
  if (has_batch_alias) ops.Lower(Cat("Batch", name), lower, {.needs = {.ranks = true}});
}

}  // namespace runnel
