// What comparing with TensorFlow cannot show: hostile windows, and ops that it no longer runs.
#include <cmath>
#include <cstdint>
#include <vector>

#include "support/graphs.h"

namespace runnel {
namespace {

using Ints = std::vector<int64_t>;
using absl::StatusCode;

Attrs WindowAttrs(const Ints& sizes, const Ints& strides) {
  return {{"ksize", sizes}, {"strides", strides}, {"padding", "SAME"}};
}

TEST(Pool, TakesWindowsFarLargerThanTheImage) {
  const Tensor x = MakeTensor<float>({1, 1, 2, 2, 1}, {1, 2, 3, 6});
  const Attrs attrs = WindowAttrs({1, INT32_MAX, INT32_MAX, INT32_MAX, 1}, {1, INT32_MAX, 1, 2, 1});
  EXPECT_THAT(RunOp("AvgPool3D", {x}, attrs).value()[0],
              TensorEq(MakeTensor<float>({1, 1, 2, 1, 1}, {3, 3})));
  EXPECT_THAT(RunOp("MaxPool3D", {x}, attrs).value()[0],
              TensorEq(MakeTensor<float>({1, 1, 2, 1, 1}, {6, 6})));
}

TEST(Pool, RejectsWindowsOutOfRange) {
  const Tensor x = RandomTensor(DType::kFloat32, {1, 2, 2, 1}, 1);
  for (const int64_t extent : {int64_t{0}, int64_t{-1}, INT64_MAX}) {
    const Ints bad = {1, extent, 1, 1}, good = {1, 1, 1, 1};
    EXPECT_THAT(RunOp("MaxPool", {x}, WindowAttrs(bad, good)).status(),
                IsError(StatusCode::kInvalidArgument, "window sizes"));
    EXPECT_THAT(RunOp("MaxPool", {x}, WindowAttrs(good, bad)).status(),
                IsError(StatusCode::kInvalidArgument, "strides"));
  }
}

TEST(Conv, HugePaddingExhaustsTheBudget) {
  const Tensor one = MakeTensor<float>({1, 1, 1, 1}, {1});
  const Attrs attrs = {{"strides", Ints{1, 1, 1, 1}},
                       {"padding", "EXPLICIT"},
                       {"explicit_paddings", Ints{0, 0, INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX, 0, 0}}};
  EXPECT_THAT(RunOp("Conv2D", {one, one}, attrs).status(), IsError(StatusCode::kResourceExhausted));
}

TEST(Conv, FirstVersionsOfThe3DGradientsTakeTensorsForShapes) {
  const std::vector<Tensor> inputs = {MakeTensor<float>({1, 3, 1, 1, 1}, {1, 2, 3}),
                                      MakeTensor<float>({2, 1, 1, 1, 1}, {10, 20}),
                                      MakeTensor<float>({1, 2, 1, 1, 1}, {1, -2})};
  const Attrs attrs = {{"strides", Ints(5, 1)}, {"padding", "VALID"}};
  EXPECT_THAT(RunOp("Conv3DBackpropInput", inputs, attrs).value()[0],
              TensorEq(MakeTensor<float>({1, 3, 1, 1, 1}, {10, 0, -40})));
  EXPECT_THAT(RunOp("Conv3DBackpropFilter", inputs, attrs).value()[0],
              TensorEq(MakeTensor<float>({2, 1, 1, 1, 1}, {-3, -4})));
}

TEST(BatchNormWithGlobalNormalizationGrad, DifferentiatesEveryInput) {
  // y = (x - 1) / sqrt(3 + 1) * 8 + beta.
  const auto channel = [](float value) { return Tensor::Vector<float>({value}); };
  const auto image = [](float a, float b) { return MakeTensor<float>({1, 1, 2, 1}, {a, b}); };
  const auto grads = RunOp("BatchNormWithGlobalNormalizationGrad",
                           {image(3, 5), channel(1), channel(3), channel(8), image(1, 2)},
                           {{"variance_epsilon", 1.0F}, {"scale_after_normalization", true}});
  const auto near = [](const Tensor& expected) { return TensorNear(expected, 1e-6); };
  EXPECT_THAT(grads.value(), testing::ElementsAre(near(image(4, 8)), near(channel(-12)), near(channel(-5)),
                                                  near(channel(3)), near(channel(5))));
}

TEST(TopK, PutsNanFirstAndKeepsTiesInOrder) {
  const auto top = RunOp("TopK", {Tensor::Vector<float>({-0.0F, NAN, 0.0F, -INFINITY, 2})}, {{"k", 4}});
  EXPECT_THAT(top.value(), testing::ElementsAre(TensorEq(Tensor::Vector<float>({NAN, 2, 0, 0})),
                                                TensorEq(Tensor::Vector<int32_t>({1, 4, 0, 2}))));
}

}  // namespace
}  // namespace runnel
