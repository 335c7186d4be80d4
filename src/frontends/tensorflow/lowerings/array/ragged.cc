// Lowerings onto the ops of ops/array/ragged/ragged.cc.
#include "core/limits.h"
#include "frontends/tensorflow/lowerings/families.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

Values LowerRaggedGather(SourceNode& node) {
  Builder& builder = node.builder();
  const Values levels = node.list("params_nested_splits");
  const DType dtype = node.Type("Tsplits");
  const int64_t rank = node.Int("OUTPUT_RAGGED_RANK") - static_cast<int64_t>(levels.size()) + 1;
  Require(!levels.empty() && rank >= 0 && rank <= kMaxRank,
          "OUTPUT_RAGGED_RANK does not fit PARAMS_RAGGED_RANK");
  const Value indices = OfRank(node.input("indices"), static_cast<int>(rank));
  Values outputs;
  for (int axis = 1; axis < rank; ++axis) {
    outputs.push_back(Cast(Iota(SizeOfAxes(indices, 0, axis) + 1) * DimOf(indices, axis), dtype));
  }
  Value rows = Flatten(indices);
  for (const Value level : levels) {
    const Value starts = Gather(SubVector(OfRank(level, 1), 0, -1), rows);
    const Value limits = Gather(SubVector(level, 1), rows);
    Check(LessEqual(starts, limits), "row splits must be sorted");
    const Values items =
        builder.Lower("RaggedRange", {starts, limits, ScalarLike(starts, 1)}, {{"Tsplits", dtype}});
    outputs.push_back(items[0]);
    rows = items[1];
  }
  if (rank == 0) outputs.erase(outputs.begin());
  outputs.push_back(Gather(node.input("params_dense_values"), rows));
  return outputs;
}

}  // namespace

void AddRaggedLowerings(Lowerings& ops) { ops.Lower("RaggedGather", LowerRaggedGather); }

}  // namespace runnel
