// The outputs are TensorFlow 2.22's, except where a test says otherwise.
#include "ops/array/op_table.h"

namespace runnel {
namespace {

TEST(FakeQuantOps, MatchTensorFlow) {
  ExpectRows({
      {"FakeQuantWithMinMaxArgsGradient",
       {{"min", -1.0F}, {"max", 2.0F}},
       {F32({4}, {-7, 5, 5, 8}), F32({4}, {-1.54F, 5.39F, -0.21F, 1.37F})},
       {F32({4}, {0, 0, 5, 8})}},
      {"FakeQuantWithMinMaxVarsPerChannelGradient",
       {},
       {F32({2, 2}, {9, -9, 9, -7}), F32({2, 2}, {-0.35F, 2.34F, 0.6F, 1.07F}), F32({2}, {-1, 0}),
        F32({2}, {2, 0})},
       {F32({2, 2}, {9, -9, 9, -7}), F32({2}, {0, 0}), F32({2}, {0, 0})}},
      {"QuantizeAndDequantizeV2",
       {{"num_bits", 4}, {"range_given", true}, {"round_mode", "HALF_UP"}},
       {F32({4}, {3.9F, -0.09F, 0.15F, 4.91F}), F32(-1), F32(2)},
       {F32({4}, {2, 0, 0.2857143F, 2})}},
      {"QuantizeAndDequantizeV3",
       {{"axis", 1}},
       {F32({2, 2}, {-1.1F, 0.3F, -0.76F, 2.85F}), F32({2}, {-1, 0}), F32({2}, {2, 3}), I32({}, {4})},
       {F32({2, 2}, {-1.1428572F, 0.42857143F, -0.8571429F, 3})}},
      {"QuantizeAndDequantizeV4",
       {{"num_bits", 3}, {"narrow_range", true}},
       {F32({4}, {0.03F, 0.09F, -3.29F, -2.22F}), F32(0), F32(0)},
       {F32({4}, {0, 0, -3.29F, -2.1933334F})}},
      {"QuantizeAndDequantizeV4Grad",
       {},
       {F32({4}, {-6, 5, -2, -7}), F32({4}, {-5.38F, 2.65F, 3.51F, -1.78F}), F32(-1), F32(1)},
       {F32({4}, {0, 0, 0, 0}), F32(0), F32(0)}},
  });
}

TEST(QuantizedOps, MatchTensorFlow) {
  ExpectRows({
      {"QuantizeV2",
       {{"T", DType::kUInt8}, {"mode", "MIN_COMBINED"}},
       {F32({4}, {-0.88F, -1.56F, -0.91F, -1.91F}), F32(-2.3F), F32(3.1F)},
       {U8({4}, {67, 35, 66, 18}), F32(-2.3F), F32(3.1F)}},
      {"Dequantize",
       {{"mode", "MIN_COMBINED"}},
       {U8({4}, {201, 243, 129, 234}), F32(-2.3F), F32(3.1F)},
       {F32({4}, {1.9564703F, 2.8458817F, 0.4317646F, 2.6552937F})}},
      {"QuantizeV2",
       {{"T", DType::kUInt8}, {"mode", "MIN_FIRST"}},
       {F32({4}, {-2.42F, -1.09F, 3.28F, -1.04F}), F32(-2.3F), F32(3.1F)},
       {U8({4}, {0, 58, 255, 60}), F32(-2.3F), F32(3.1F)}},
      {"Dequantize",
       {{"mode", "MIN_FIRST"}},
       {U8({4}, {248, 42, 40, 178}), F32(-2.3F), F32(3.1F)},
       {F32({4}, {2.9435291F, -1.4188235F, -1.4611764F, 1.4611762F})}},
      {"QuantizeV2",
       {{"T", DType::kInt8}, {"mode", "SCALED"}},
       {F32({4}, {-1.38F, 0.01F, 2.02F, -0.34F}), F32(-2.3F), F32(3.1F)},
       {I8({4}, {-57, 0, 83, -14}), F32(-3.1244094F), F32(3.1F)}},
      {"Dequantize",
       {{"mode", "SCALED"}},
       {I8({4}, {-46, 20, 36, 57}), F32(-2.3F), F32(3.1F)},
       {F32({4}, {-1.1228347F, 0.48818898F, 0.87874013F, 1.3913386F})}},
      {"Requantize",
       {{"out_type", DType::kUInt8}},
       {I32({4}, {-1054376181, 1108156681, -1690130787, -524203951}), F32(-8), F32(8), F32(-3), F32(7)},
       {U8({4}, {0, 182, 0, 27}), F32(-3), F32(7)}},
      {"RequantizationRange",
       {},
       {I32({4}, {747295609, 554892623, 751322477, -953046925}), F32(-8), F32(8)},
       {F32(-3.5503764F), F32(2.7988944F)}},
      {"QuantizeDownAndShrinkRange",
       {{"out_type", DType::kUInt8}},
       {I32({4}, {1071711066, -1392697932, 1512804843, -434196384}), F32(-8), F32(8)},
       {U8({4}, {216, 0, 255, 84}), F32(-5.1882043F), F32(5.6356373F)}},
      {"QuantizedMatMul",
       {},
       {U8({2, 4}, {234, 42, 211, 157, 82, 163, 126, 104}),
        U8({4, 2}, {121, 179, 203, 222, 221, 48, 234, 242}), F32(-1.2F), F32(3.3F), F32(-0.5F), F32(0.4F)},
       {I32({2, 2}, {14413, -480, 13395, 6266}), F32(-133753.31F), F32(133753.31F)}},
      {"QuantizedConv2D",
       {{"strides", Axes{1, 1, 1, 1}}, {"padding", "SAME"}},
       {U8({1, 2, 2, 1}, {203, 41, 110, 97}), U8({2, 2, 1, 1}, {173, 43, 183, 22}), F32(-1.2F), F32(3.3F),
        F32(-0.5F), F32(0.4F)},
       {I32({1, 2, 2, 1}, {5100, 352, -1569, 899}), F32(-133753.31F), F32(133753.31F)}},
      {"QuantizedBiasAdd",
       {{"out_type", DType::kInt32}},
       {U8({2, 2}, {84, 22, 208, 95}), U8({2}, {166, 192}), F32(-1.2F), F32(3.3F), F32(-0.5F), F32(0.4F)},
       {I32({2, 2}, {1823, -3154, 12687, 3242}), F32(-432537.6F), F32(432537.6F)}},
      {"QuantizedAdd",
       {},
       {U8({2, 2}, {138, 101, 75, 5}), U8({2}, {69, 203}), F32(-1.2F), F32(3.3F), F32(-0.5F), F32(0.4F)},
       {I32({2, 2}, {38829, 31652, -5334, -35644}), F32(-54067.2F), F32(54067.2F)}},
      {"QuantizedMul",
       {},
       {U8({2, 2}, {153, 130, 43, 118}), U8({2}, {95, 95}), F32(-1.2F), F32(3.3F), F32(-0.5F), F32(0.4F)},
       {I32({2, 2}, {-3995, -2914, 1175, -2350}), F32(-133753.31F), F32(133753.31F)}},
      {"QuantizedRelu",
       {},
       {U8({4}, {84, 229, 63, 195}), F32(-4), F32(9)},
       {U8({4}, {84, 229, 78, 195}), F32(-4), F32(9)}},
      {"QuantizedRelu6",
       {},
       {U8({4}, {110, 231, 246, 30}), F32(-4), F32(9)},
       {U8({4}, {110, 196, 196, 78}), F32(-4), F32(9)}},
      {"QuantizedMaxPool",
       {{"ksize", Axes{1, 2, 2, 1}}, {"strides", Axes{1, 1, 1, 1}}, {"padding", "VALID"}},
       {U8({1, 2, 2, 1}, {57, 66, 136, 152}), F32(0), F32(1)},
       {U8({1, 1, 1, 1}, {152}), F32(0), F32(1)}},
      {"QuantizedAvgPool",
       {{"ksize", Axes{1, 2, 2, 1}}, {"strides", Axes{1, 1, 1, 1}}, {"padding", "SAME"}},
       {U8({1, 2, 2, 1}, {70, 188, 172, 83}), F32(0), F32(1)},
       {U8({1, 2, 2, 1}, {128, 135, 127, 83}), F32(0), F32(1)}},
      {"QuantizedConcat",
       {},
       {I32({}, {0}), U8({2}, {72, 100}), U8({2}, {169, 59}), F32(-1), F32(0), F32(2), F32(1)},
       {U8({4}, {72, 100, 141, 105}), F32(-1), F32(2)}},
      {"QuantizedReshape",
       {},
       {U8({4}, {252, 241, 72, 34}), I32({2}, {2, -1}), F32(0), F32(1)},
       {U8({2, 2}, {252, 241, 72, 34}), F32(0), F32(1)}},
      {"QuantizedResizeBilinear",
       {},
       {U8({1, 2, 2, 1}, {236, 103, 203, 183}), I32({2}, {3, 3}), F32(0), F32(1)},
       {U8({1, 3, 3, 1}, {236, 148, 103, 214, 176, 156, 203, 190, 183}), F32(0), F32(1)}},
      {"QuantizedBatchNormWithGlobalNormalization",
       {{"out_type", DType::kInt32}, {"variance_epsilon", 0.001F}, {"scale_after_normalization", true}},
       {U8({1, 1, 2, 2}, {194, 203, 25, 117}), F32(-2), F32(2), U8({2}, {195, 81}), F32(-1), F32(1),
        U8({2}, {123, 23}), F32(0.5F), F32(2), U8({2}, {16, 115}), F32(-1), F32(1), U8({2}, {30, 12}), F32(0),
        F32(2)},
       {I32({1, 1, 2, 2}, {-1558, 182, -2711, -143}), F32(-1048576), F32(1048576)}},
      {"QuantizedInstanceNorm",
       {},
       {U8({1, 2, 2, 1}, {46, 32, 235, 123}), F32(0), F32(1)},
       {U8({1, 2, 2, 1}, {18, 0, 255, 115}), F32(-0.955571F), F32(1.5636617F)}},
  });
}

// TensorFlow no longer runs these, so the outputs follow their documentation.
TEST(QuantizedOps, FollowTheirDocumentation) {
  ExpectRows({
      {"QuantizeAndDequantize",
       {{"num_bits", 2}, {"signed_input", false}},
       {F32({3}, {0.4F, 1.6F, 3})},
       {F32({3}, {0, 2, 3})}},
      {"QuantizedReluX",
       {},
       {U8({3}, {0, 12, 200}), F32(5), F32(-10), F32(245)},
       {U8({3}, {10, 12, 15}), F32(-10), F32(245)}},
  });
}

TEST(QuantizedOps, SumMoreProductsThanAFloatHolds) {
  for (const int terms : {257, 4001, 5001}) {
    const std::vector<uint8_t> codes(terms, 255);
    const auto outputs = RunOp(
        "QuantizedMatMul", {U8({1, terms}, codes), U8({terms, 1}, codes), F32(0), F32(1), F32(0), F32(1)});
    EXPECT_THAT(outputs.value()[0], TensorEq(I32({1, 1}, {terms * 255 * 255})));
  }
}

}  // namespace
}  // namespace runnel
