// The ops that no conformance case runs. The outputs are TensorFlow 2.22's, except where a test says
// otherwise.
#include "ops/array/op_table.h"

namespace runnel {
namespace {

TEST(DenseOps, MatchTensorFlow) {
  ExpectRows({
      {"ConjugateTranspose",
       {},
       {MakeTensor<std::complex<float>>({1, 2}, {{1, 2}, {3, -1}}), I32({2}, {1, 0})},
       {MakeTensor<std::complex<float>>({2, 1}, {{1, -2}, {3, 1}})}},
      {"Empty", {{"dtype", DType::kFloat32}, {"init", true}}, {I32({2}, {1, 2})}, {F32({1, 2}, {0, 0})}},
      {"Diag", {}, {F32({2}, {5, 9})}, {F32({2, 2}, {5, 0, 0, 9})}},
      {"DiagPart", {}, {F32({2, 2}, {7, -1, -4, 6})}, {F32({2}, {7, 6})}},
      {"MatrixDiagPart", {}, {F32({2, 3}, {4, -6, -3, 9, -1, 0})}, {F32({2}, {4, -1})}},
      {"MatrixSetDiag",
       {},
       {F32({2, 3}, {-4, -7, -1, 2, -1, 5}), F32({2}, {-3, 2})},
       {F32({2, 3}, {-3, -7, -1, 2, 2, 5})}},
      {"MatrixDiagV2",
       {},
       {F32({2, 2}, {5, 8, -1, -9}), I32({2}, {0, 1}), I32({}, {-1}), I32({}, {-1}), F32(7)},
       {F32({2, 2}, {-1, 5, 7, -9})}},
      {"MatrixDiagPartV2",
       {},
       {F32({2, 3}, {4, 1, 7, -1, -3, -8}), I32({2}, {-1, 1}), F32(7)},
       {F32({3, 2}, {1, -8, 4, -3, -1, 7})}},
      {"MatrixSetDiagV2",
       {},
       {F32({2, 3}, {-1, 3, 5, 7, -5, 2}), F32({3, 2}, {6, -5, -3, 6, 2, 0}), I32({2}, {-1, 1})},
       {F32({2, 3}, {-3, 6, 5, 2, 6, -5})}},
      {"InplaceUpdate",
       {},
       {F32({3, 1}, {-2, 8, 3}), I32({2}, {2, 0}), F32({2, 1}, {-5, 6})},
       {F32({3, 1}, {6, 8, -5})}},
      {"InplaceAdd",
       {},
       {F32({3, 1}, {4, -7, 0}), I32({2}, {-1, 0}), F32({2, 1}, {1, 5})},
       {F32({3, 1}, {9, -7, 1})}},
      {"InplaceSub",
       {},
       {F32({3, 1}, {-2, -3, 2}), I32({2}, {1, 1}), F32({2, 1}, {1, 1})},
       {F32({3, 1}, {-2, -5, 2})}},
      {"ScatterNdNonAliasingAdd",
       {},
       {F32({3}, {-3, -6, 7}), I32({2, 1}, {1, 1}), F32({2}, {7, 8})},
       {F32({3}, {-3, 9, 7})}},
      {"GatherNd",
       {{"bad_indices_policy", "IGNORE"}},
       {F32({3, 2}, {-8, 3, -3, 9, 3, 4}), I32({3, 1}, {1, 5, -1})},
       {F32({3, 2}, {-3, 9, 0, 0, 0, 0})}},
      {"ScatterNd",
       {{"bad_indices_policy", "IGNORE"}},
       {I32({2, 1}, {1, 5}), F32({2}, {2, 6}), I32({1}, {3})},
       {F32({3}, {0, 2, 0})}},
      {"TensorScatterUpdate",
       {{"bad_indices_policy", "IGNORE"}},
       {F32({2, 2}, {-5, 7, -2, -4}), I32({2, 2}, {0, 2, 1, 1}), F32({2}, {-2, 9})},
       {F32({2, 2}, {-5, 7, -2, 9})}},
      {"UnravelIndex", {}, {I32({2}, {5, 11}), I32({2}, {3, 4})}, {I32({2, 2}, {1, 2, 1, 3})}},
  });
}

TEST(SparseOps, MatchTensorFlow) {
  ExpectRows({
      {"SparseSparseMaximum",
       {},
       {I64({3, 2}, {0, 1, 2, 0, 2, 2}), F32({3}, {1, 2, -3}), I64({2}, {3, 3}), I64({2, 2}, {0, 0, 2, 2}),
        F32({2}, {4, 3}), I64({2}, {3, 3})},
       {I64({4, 2}, {0, 0, 0, 1, 2, 0, 2, 2}), F32({4}, {4, 1, 2, 3})}},
      {"SparseSparseMinimum",
       {},
       {I64({3, 2}, {0, 1, 2, 0, 2, 2}), F32({3}, {1, 2, -3}), I64({2}, {3, 3}), I64({2, 2}, {0, 0, 2, 2}),
        F32({2}, {4, 3}), I64({2}, {3, 3})},
       {I64({4, 2}, {0, 0, 0, 1, 2, 0, 2, 2}), F32({4}, {0, 0, 0, -3})}},
      {"SparseAdd",
       {},
       {I64({3, 2}, {0, 1, 2, 0, 2, 2}), F32({3}, {1, 2, -3}), I64({2}, {3, 3}), I64({2, 2}, {0, 0, 2, 2}),
        F32({2}, {4, 3}), I64({2}, {3, 3}), F32(0.5F)},
       {I64({3, 2}, {0, 0, 0, 1, 2, 0}), F32({3}, {4, 1, 2}), I64({2}, {3, 3})}},
      {"SparseDenseCwiseAdd",
       {},
       {I64({3, 2}, {0, 1, 2, 0, 2, 2}), F32({3}, {1, 2, -3}), I64({2}, {3, 3}), F32({3}, {1, 2, 3})},
       {F32({3}, {3, 3, 0})}},
      {"SparseDenseCwiseDiv",
       {},
       {I64({3, 2}, {0, 1, 2, 0, 2, 2}), F32({3}, {1, 2, -3}), I64({2}, {3, 3}), F32({3, 1}, {2, 1, 4})},
       {F32({3}, {0.5F, 0.5F, -0.75F})}},
      {"SparseReduceSumSparse",
       {},
       {I64({3, 2}, {0, 1, 2, 0, 2, 2}), F32({3}, {1, 2, -3}), I64({2}, {3, 3}), I32({1}, {1})},
       {I64({2, 1}, {0, 2}), F32({2}, {1, -1}), I64({1}, {3})}},
      {"SparseReduceMaxSparse",
       {{"keep_dims", true}},
       {I64({3, 2}, {0, 1, 2, 0, 2, 2}), F32({3}, {1, 2, -3}), I64({2}, {3, 3}), I32({1}, {0})},
       {I64({3, 2}, {0, 0, 0, 1, 0, 2}), F32({3}, {2, 1, -3}), I64({2}, {1, 3})}},
      {"SparseAddGrad",
       {},
       {F32({4}, {2, 5, -4, -1}), I64({3, 2}, {0, 1, 2, 0, 2, 2}), I64({2, 2}, {0, 0, 2, 2}),
        I64({4, 2}, {0, 0, 0, 1, 2, 0, 2, 2})},
       {F32({3}, {5, -4, -1}), F32({2}, {2, -1})}},
      {"SparseSliceGrad",
       {},
       {F32({2}, {-7, 6}), I64({3, 2}, {0, 1, 2, 0, 2, 2}), I64({2}, {1, 0}), I64({2, 2}, {1, 0, 1, 2})},
       {F32({3}, {0, -7, 6})}},
      {"SparseFillEmptyRowsGrad",
       {},
       {I64({2}, {0, 2}), F32({4}, {6, 1, 2, -3})},
       {F32({2}, {6, 2}), F32(-2)}},
      {"RaggedFillEmptyRows",
       {},
       {I64({3}, {0, 2, 2}), F32({3}, {2, 9, 0}), I64({}, {4}), F32(7)},
       {I64({5}, {0, 1, 2, 2, 3}), F32({5}, {2, 7, 9, 0, 7}),
        MakeTensor<bool>({4}, {false, true, false, true}), I64({3}, {0, 2, 3})}},
      {"RaggedFillEmptyRowsGrad",
       {},
       {I64({2}, {1, 2}), F32({4}, {1, -4, -1, -5})},
       {F32({2}, {-4, -1}), F32(-4)}},
      {"SetSize",
       {},
       {I64({4, 2}, {0, 0, 0, 1, 1, 0, 1, 1}), I32({4}, {3, 1, 5, 5}), I64({2}, {3, 2})},
       {I32({3}, {2, 1, 0})}},
      {"SparseToSparseSetOperation",
       {{"set_operation", "union"}},
       {I64({4, 2}, {0, 0, 0, 1, 1, 0, 1, 1}), I32({4}, {3, 1, 5, 5}), I64({2}, {3, 2}),
        I64({2, 2}, {0, 0, 2, 0}), I32({2}, {1, 9}), I64({2}, {3, 1})},
       {I64({4, 2}, {0, 0, 0, 1, 1, 0, 2, 0}), I32({4}, {1, 3, 5, 9}), I64({2}, {3, 2})}},
      {"DenseToSparseSetOperation",
       {{"set_operation", "a-b"}},
       {I32({3, 2}, {1, 2, 5, 6, 7, 9}), I64({4, 2}, {0, 0, 0, 1, 1, 0, 1, 1}), I32({4}, {3, 1, 5, 5}),
        I64({2}, {3, 2})},
       {I64({4, 2}, {0, 0, 1, 0, 2, 0, 2, 1}), I32({4}, {2, 6, 7, 9}), I64({2}, {3, 2})}},
      {"EditDistance",
       {{"normalize", false}},
       {I64({4, 2}, {0, 0, 0, 1, 1, 0, 1, 1}), I32({4}, {3, 1, 5, 5}), I64({2}, {3, 2}),
        I64({2, 2}, {0, 0, 2, 0}), I32({2}, {1, 9}), I64({2}, {3, 1})},
       {F32({3}, {1, 2, 1})}},
  });
}

// TensorFlow's CPU lacks these, so the outputs follow their documentation.
TEST(DenseOps, FollowTheirDocumentation) {
  const Tensor matrix = F32({2, 2}, {1, 2, 3, 4});
  const Tensor pair = F32({2}, {7, 8});
  ExpectRows({
      {"XlaDynamicSlice", {}, {matrix, I32({2}, {5, -1}), I32({2}, {1, 2})}, {F32({1, 2}, {3, 4})}},
      {"XlaDynamicUpdateSlice",
       {},
       {matrix, F32({2, 1}, {7, 8}), I32({2}, {1, 9})},
       {F32({2, 2}, {1, 7, 3, 8})}},
      {"XlaPad",
       {},
       {matrix, F32(9), I32({2}, {-1, 1}), I32({2}, {0, 0}), I32({2}, {0, 1})},
       {F32({1, 4}, {9, 3, 9, 4})}},
      {"ParallelConcat", {{"shape", Shape{2, 2}}}, {F32({1, 2}, {1, 2}), F32({1, 2}, {3, 4})}, {matrix}},
      {"TileGrad", {}, {matrix, I32({2}, {2, 1})}, {F32({1, 2}, {4, 6})}},
      {"BatchMatrixDiag", {}, {pair}, {F32({2, 2}, {7, 0, 0, 8})}},
      {"BatchMatrixDiagPart", {}, {matrix}, {F32({2}, {1, 4})}},
      {"BatchMatrixSetDiag", {}, {matrix, pair}, {F32({2, 2}, {7, 2, 3, 8})}},
      {"BatchMatrixBandPart", {}, {matrix, I64({}, {0}), I64({}, {-1})}, {F32({2, 2}, {1, 2, 0, 4})}},
      {"SpaceToDepth",
       {{"block_size", 2}, {"data_format", "NCHW"}},
       {F32({1, 2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8})},
       {F32({1, 8, 1, 1}, {1, 5, 2, 6, 3, 7, 4, 8})}},
      {"DepthToSpace",
       {{"block_size", 2}, {"data_format", "NCHW"}},
       {F32({1, 8, 1, 1}, {1, 5, 2, 6, 3, 7, 4, 8})},
       {F32({1, 2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8})}},
  });
}

TEST(SparseOps, SurviveBeingPacked) {
  const std::vector<Tensor> parts = {I64({2, 2}, {0, 1, 2, 0}), F32({2}, {5, 6}), I64({2}, {3, 2})};
  const std::vector<std::tuple<const char*, DType, const char*>> ways = {
      {"SerializeSparse", DType::kString, "DeserializeSparse"},
      {"SerializeSparse", DType::kVariant, "DeserializeSparse"},
      {"SerializeManySparse", DType::kString, "DeserializeManySparse"},
      {"SerializeManySparse", DType::kVariant, "DeserializeSparse"}};
  for (const auto& [pack, dtype, unpack] : ways) {
    ExpectRows(
        {{unpack, {{"dtype", DType::kFloat32}}, RunOp(pack, parts, {{"out_type", dtype}}).value(), parts}});
  }
}

TEST(SparseOps, CountAsTensorFlowDoes) {
  ExpectRows({
      {"DenseCountSparseOutput",
       {{"binary_output", false}, {"maxlength", 4}},
       {I32({2, 3}, {1, 1, 3, 0, 5, 0}), F32({0}, {})},
       {I64({3, 2}, {0, 1, 0, 3, 1, 0}), F32({3}, {2, 1, 2}), I64({2}, {2, 4})}},
      {"SparseCountSparseOutput",
       {{"binary_output", false}, {"minlength", 8}},
       {I64({4, 2}, {0, 0, 0, 1, 1, 0, 1, 1}), I32({4}, {3, 1, 5, 5}), I64({2}, {3, 2}),
        F32({4}, {1, 2, 3, 4})},
       {I64({3, 2}, {0, 1, 0, 3, 1, 5}), F32({3}, {2, 1, 7}), I64({2}, {3, 8})}},
      {"RaggedCountSparseOutput",
       {{"binary_output", true}},
       {I64({4}, {0, 2, 2, 3}), I32({3}, {2, 2, 0}), F32({0}, {})},
       {I64({2, 2}, {0, 2, 2, 0}), F32({2}, {1, 1}), I64({2}, {3, 3})}},
  });
}

TEST(SparseOps, AreTakenFromAMapOnce) {
  const std::vector<Tensor> parts = {I64({2, 2}, {0, 1, 2, 0}), F32({2}, {5, 6}), I64({2}, {3, 2})};
  const Attrs map = {{"shared_name", "map"}};
  const auto take = [&](Value handles) {
    return handles.builder().Lower("TakeManySparseFromTensorsMap", {handles},
                                   map.With("dtype", DType::kFloat32));
  };
  const Recipe by_rows = [&](Builder& builder, const Values& args) {
    return take(builder.Lower("AddManySparseToTensorsMap", args, map)[0]);
  };
  EXPECT_THAT(RunRecipe(by_rows, parts).value(),
              testing::ElementsAre(TensorEq(parts[0]), TensorEq(parts[1]), TensorEq(parts[2])));
  const Recipe twice = [&](Builder& builder, const Values& args) {
    const Value handle = builder.Lower("AddSparseToTensorsMap", args, map)[0];
    return take(Stack({handle, handle}));
  };
  EXPECT_THAT(RunRecipe(twice, parts).status(),
              IsError(absl::StatusCode::kInvalidArgument, "has no sparse tensor 0"));
}

TEST(RaggedOps, GradientJoinsThePackedRows) {
  const Tensor splits = I64({3}, {0, 1, 3});
  const Tensor values = F32({3}, {4, 5, 6});
  const Tensor packed =
      RunOp("RaggedTensorToVariant", {splits, values}, {{"batched_input", true}}).value()[0];
  ExpectRows({{"RaggedTensorToVariantGradient",
               {{"Tvalues", DType::kFloat32}},
               {packed, splits, I32({1}, {3})},
               {values}}});
  EXPECT_THAT(RunOp("RaggedTensorToSparse", {I64({3}, {0, 2, 1}), values}).status(),
              IsError(absl::StatusCode::kInvalidArgument, "must rise from 0 to 3"));
}

}  // namespace
}  // namespace runnel
