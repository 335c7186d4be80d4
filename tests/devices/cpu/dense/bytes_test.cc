// Products on bytes: those that --precision asks for, and those of models that are quantised already.
#include <cmath>
#include <random>

#include "devices/cpu/dense/byte_tiles.h"
#include "devices/cpu/dense/grids.h"
#include "devices/cpu/vector/agreement.h"

namespace runnel {
namespace {

using cpu::dense::BestByteTiles;
using cpu::dense::ByteTiles;
using Layer = std::function<Value(Value, Value)>;

constexpr DType kFloat = DType::kFloat32;

Value Dense(Value x, Value weights) { return MatMul(x, weights); }
Layer Convolution(int64_t stride, int64_t dilation = 1) {
  return [=](Value x, Value filter) {
    return Conv(x, filter, {{stride, stride}, {dilation, dilation}, true, {0, 0, 0, 0}});
  };
}

Tensor RunLayer(const Layer& layer, const Tensor& x, const Tensor& weights, const SessionOptions& options) {
  const auto recipe = [&](Builder& builder, const Values& args) {
    return Values{layer(args[0], builder.Const(weights))};
  };
  return RunRecipe(recipe, {x}, options).value()[0];
}

double RelativeError(const Tensor& got, const Tensor& want) {
  double errors = 0, squares = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    errors += std::pow(got.data<float>()[i] - want.data<float>()[i], 2);
    squares += std::pow(want.data<float>()[i], 2);
  }
  return std::sqrt(errors / squares);
}

double LossOf(const Layer& layer, const Tensor& x, const Tensor& weights, Precision precision) {
  return RelativeError(RunLayer(layer, x, weights, {.threads = 3, .precision = precision}),
                       RunLayer(layer, x, weights, {}));
}

std::vector<float> ValuesInRow(const Tensor& matrix, int64_t row) {
  const float* const start = matrix.data<float>() + row * matrix.dim(1);
  return {start, start + matrix.dim(1)};
}

void ExpectExactSums(const ByteTiles& tiles, int64_t rows) {
  using namespace cpu::dense;
  constexpr int64_t kDepth = 3 * kChunk;
  std::mt19937 random(rows);
  std::vector<uint8_t> a(kGroupRows * kDepth);
  std::vector<int8_t> b(kDepth * tiles.width);
  const auto place = [](int64_t row, int64_t k) {
    return ByteRowOffset(row, kDepth) + k / kChunk * kChunk * kByteBlockRows + k % kChunk;
  };
  // Half of the bytes are 255, and each pair of weights is as large as it may be.
  for (uint8_t& byte : a) byte = random() % 2 == 0 ? 255 : random();
  for (size_t i = 0; i < b.size(); i += 2) {
    const int first = 1 + static_cast<int>(random() % 127), sign = random() % 2 == 0 ? 1 : -1;
    b[i] = static_cast<int8_t>(sign * first);
    b[i + 1] = static_cast<int8_t>(sign * (tiles.adds_pairs ? kMaxPairSum - first : 127));
  }
  alignas(64) std::array<int32_t, kGroupRows * kGroupColumns> sums{};
  ByteStrip strip{.a = a.data(),
                  .rows = rows,
                  .depth = kDepth,
                  .b = b.data(),
                  .out = reinterpret_cast<float*>(sums.data()),
                  .stride = kGroupColumns};
  if (tiles.enter != nullptr) tiles.enter();
  tiles.bytes(strip);
  if (tiles.leave != nullptr) tiles.leave();
  for (int64_t i = 0; i < rows * tiles.width; ++i) {
    const int64_t row = i / tiles.width, column = i % tiles.width;
    int32_t sum = 0;
    for (int64_t k = 0; k < kDepth; ++k)
      sum += ((a[place(row, k)] ^ tiles.flip) - tiles.flip) * b[(k / 4 * tiles.width + column) * 4 + k % 4];
    ASSERT_EQ(sums[row * kGroupColumns + column], sum) << tiles.name << ", " << rows << " rows";
  }
}

TEST(ByteTiles, SumExactlyWithoutSaturating) {
  ForEachTarget([] {
    for (const ByteTiles* tiles : cpu::dense::AllByteTiles()) {
      for (const int64_t rows : {1, 2, 3, 7, 9, 10, 11, 16, 17, 18, 25, 32}) ExpectExactSums(*tiles, rows);
    }
  });
}

// Some, but no more than rounding explains. A processor without the tiles loses nothing.
void ExpectLoss(double loss, double least, double most) {
  EXPECT_GE(loss, BestByteTiles() != nullptr ? least : 0);
  EXPECT_LE(loss, BestByteTiles() != nullptr ? most : 0);
}

TEST(Int8, LayersLoseLittle) {
  const auto finished = [](Value x, Value weights) {
    const auto column = [&](unsigned seed) {
      return x.builder().Const(RandomTensor(kFloat, {weights.shape().back()}, seed, 1, 2));
    };
    const Value y = (MatMul(x, weights) * column(3) - column(4)) / column(5);
    return Maximum(y + x, 0);
  };
  const std::tuple<Layer, Shape, Shape> cases[] = {
      {Dense, {1, 131}, {131, 130}},
      {Dense, {2, 37, 300}, {300, 197}},
      {Dense, {70, 1100}, {1100, 260}},
      {Dense, {600, 128}, {128, 128}},
      {finished, {45, 150}, {150, 150}},
      {Convolution(1), {2, 9, 11, 130}, {1, 1, 130, 140}},
      {Convolution(2), {1, 9, 11, 19}, {3, 3, 19, 130}},
      {Convolution(1, 2), {1, 9, 11, 35}, {3, 2, 35, 128}},
  };
  ForEachTarget([&] {
    for (const auto& [layer, x, weights] : cases) {
      SCOPED_TRACE(weights.ToString());
      ExpectLoss(
          LossOf(layer, RandomTensor(kFloat, x, 1), RandomTensor(kFloat, weights, 2), Precision::kInt8), 1e-3,
          0.012);
    }
  });
}

// As a network's are after a ReLU: positive, and much alike from pixel to pixel.
Tensor FeatureMaps(const Shape& shape, unsigned seed) {
  Tensor maps = RandomTensor(kFloat, shape, seed, 0, 1);
  const int64_t channels = shape.back(), size = maps.size() / shape[0];
  const Tensor means = RandomTensor(kFloat, {shape[0], channels}, seed + 1, 0, 4);
  for (int64_t i = 0; i < maps.size(); ++i)
    maps.mutable_data<float>()[i] += means.data<float>()[i / size * channels + i % channels];
  return maps;
}

Tensor ImageOf(const Tensor& batch, int64_t index) {
  Shape shape = batch.shape();
  shape[0] = 1;
  return batch.View(shape, index * shape.num_elements());
}

struct ConvCase {
  int64_t stride;
  Shape images, filter;
};

// One for each method, with sizes that fill no tile.
const ConvCase kConvCases[] = {
    {1, {3, 9, 11, 130}, {1, 1, 130, 140}}, {1, {3, 6, 7, 600}, {1, 1, 600, 520}},
    {2, {3, 13, 11, 19}, {3, 3, 19, 130}},  {1, {3, 14, 13, 150}, {3, 3, 150, 135}},
    {1, {3, 27, 30, 70}, {3, 3, 70, 75}},   {2, {3, 9, 75, 3}, {7, 7, 3, 70}},
};

TEST(Int8, AnImageDependsOnNoOther) {
  for (const auto& [stride, shape, filter_shape] : kConvCases) {
    SCOPED_TRACE(filter_shape.ToString());
    Tensor batch = FeatureMaps(shape, 1);
    batch.mutable_data<float>()[0] = 1e20F;
    const Tensor filter = RandomTensor(kFloat, filter_shape, 2);
    const Layer layer = Convolution(stride);
    ForEachTarget([&, &batch = batch] {
      if (BestByteTiles() == nullptr) return;
      const Tensor all = RunLayer(layer, batch, filter, {.threads = 3, .precision = Precision::kInt8});
      const Tensor one =
          RunLayer(layer, ImageOf(batch, 2), filter, {.threads = 1, .precision = Precision::kInt8});
      // Where a layer stays float32, the batch may change the order of its sums.
      const double loss = RelativeError(one, RunLayer(layer, ImageOf(batch, 2), filter, {}));
      EXPECT_LE(RelativeError(ImageOf(all, 2), one), loss > 0 ? 0 : 1e-6);
      EXPECT_LT(loss, 0.012);
    });
  }
}

TEST(Int8, ASequenceDependsOnNothingPastItsWindows) {
  for (const Shape& filter_shape : {Shape{1, 3, 128, 128}, Shape{1, 65, 1, 64}}) {
    const Tensor filter = RandomTensor(kFloat, filter_shape, 2);
    const Shape shape = {1, 1, 100, filter_shape[2]};
    Tensor changed = FeatureMaps(shape, 1);
    std::fill(changed.mutable_values<float>().begin() + 50 * shape[3], changed.mutable_values<float>().end(),
              -70);
    const auto start_of = [&](const Tensor& x) {
      return RunLayer(Convolution(1), x, filter, {.precision = Precision::kInt8}).View({18, filter_shape[3]});
    };
    ForEachTarget([&] { EXPECT_EQ(RelativeError(start_of(changed), start_of(FeatureMaps(shape, 1))), 0); });
  }
}

TEST(Int8, APixelThatIsNotFiniteSpoilsOnlyItsWindows) {
  for (const auto& [stride, shape, filter_shape] : kConvCases) {
    SCOPED_TRACE(filter_shape.ToString());
    Tensor images = FeatureMaps(shape, 1);
    // A whole line of the first image, so that any sample of its pixels has some.
    for (int64_t x = 0; x < shape[2]; ++x) images.mutable_data<float>()[(4 * shape[2] + x) * shape[3]] = NAN;
    images.mutable_data<float>()[images.size() - 9 * shape[3]] = INFINITY;
    const Tensor filter = RandomTensor(kFloat, filter_shape, 2);
    const Layer layer = Convolution(stride);
    const Tensor want = RunLayer(layer, images, filter, {});
    ForEachTarget([&] {
      const Tensor got = RunLayer(layer, images, filter, {.precision = Precision::kInt8});
      for (int64_t i = 0; i < want.size(); ++i) {
        const float y = want.data<float>()[i];
        ASSERT_EQ(std::isfinite(got.data<float>()[i]), std::isfinite(y)) << i;
        ASSERT_FALSE(std::abs(got.data<float>()[i] - y) > 4 && std::isfinite(y)) << i;
      }
    });
  }
}

TEST(Int8, ErrorsOfAFilterDoNotSurvivePooling) {
  const auto pooled = [](Value x, Value filter) {
    return Reduce(ReduceKind::kMean, Convolution(1)(x, filter), {1, 2});
  };
  const std::pair<Shape, Shape> cases[] = {{{2, 16, 16, 256}, {1, 1, 256, 128}},
                                           {{2, 14, 14, 256}, {3, 3, 256, 128}}};
  ForEachTarget([&] {
    // Left uncorrected, the weights' rounding gives 0.0032 and 0.0044.
    for (const auto& [images, filter] : cases)
      ExpectLoss(LossOf(pooled, FeatureMaps(images, 1), RandomTensor(kFloat, filter, 3), Precision::kInt8),
                 1e-5, 0.003);
  });
}

TEST(Int8, LayersBesideADepthwiseOneUseBytes) {
  const auto block = [](Value x, Value expand) {
    const auto filter = [&](const Shape& shape) {
      return x.builder().Const(RandomTensor(kFloat, shape, 3, -0.1, 0.1));
    };
    const Value wide = Convolution(1)(Maximum(Convolution(1)(x, expand), 0), filter({3, 3, 1, 300}));
    return Convolution(1)(wide, filter({1, 1, 300, 130})) + x;
  };
  const Tensor x = RandomTensor(kFloat, {2, 7, 9, 130}, 1);
  ForEachTarget([&] {
    // The second expansion stays float32, as a filter bank.
    for (const double least : {-1.0, 0.0})
      ExpectLoss(LossOf(block, x, RandomTensor(kFloat, {1, 1, 130, 300}, 2, least, 1), Precision::kInt8),
                 1e-3, 0.015);
  });
}

TEST(Int8, SensitiveLayersGetSixteenBits) {
  const auto head = [](Value x, Value weights) {
    return MatMul(Reduce(ReduceKind::kMean, x, {1, 2}), weights);
  };
  const auto finished = [](Value x, Value filter) {
    return Maximum(Convolution(1)(x, filter) + x.builder().Const(RandomTensor(kFloat, {64}, 3)) + x, 0);
  };
  const std::tuple<Layer, Shape, Shape> cases[] = {
      {Dense, {45, 71}, {71, 1030}},
      {head, {3, 2, 2, 2048}, {2048, 130}},
      {Convolution(1), {1, 9, 11, 64}, {1, 1, 64, 128}},
      {finished, {2, 30, 27, 64}, {3, 3, 64, 64}},
      {Convolution(2), {2, 9, 75, 3}, {7, 7, 3, 70}},
      {Convolution(8), {1, 16, 8, 2}, {8, 8, 2, 64}},
  };
  ForEachTarget([&] {
    const bool has_shorts =
        BestByteTiles() != nullptr && BestByteTiles()->shorts != nullptr && !BestByteTiles()->adds_pairs;
    for (const auto& [layer, x, weights] : cases) {
      SCOPED_TRACE(weights.ToString());
      const double loss =
          LossOf(layer, RandomTensor(kFloat, x, 1), RandomTensor(kFloat, weights, 2), Precision::kInt8);
      if (has_shorts) {
        EXPECT_GT(loss, 1e-5);
      }
      EXPECT_LT(loss, 2e-3);
    }
  });
}

TEST(Int8, SixteenBitSumsDoNotOverflow) {
  // Each term of the first column is as large as it may be, and all have one sign.
  Tensor x = RandomTensor(kFloat, {1, 120}, 1), weights = RandomTensor(kFloat, {120, 640}, 2);
  for (int64_t k = 0; k < 120; ++k)
    x.mutable_data<float>()[k] = weights.mutable_data<float>()[k * 640] = k % 2 == 0 ? 1 : -1;
  ForEachTarget([&] {
    EXPECT_NEAR(RunLayer(Dense, x, weights, {.precision = Precision::kInt8}).data<float>()[0], 120, 0.1);
  });
}

TEST(Int8, GeluLosesLessThanTheProduct) {
  const auto gelu = [](Value x) { return x * (Erf(x * 0.7071067811865476) * 0.5 + 0.5); };
  const Tensor x = RandomTensor(kFloat, {40, 128}, 1), weights = RandomTensor(kFloat, {128, 128}, 2);
  ForEachTarget([&] {
    const Tensor sums = RunLayer(Dense, x, weights, {.precision = Precision::kInt8});
    const Tensor got = RunLayer([&](Value a, Value b) { return gelu(MatMul(a, b)); }, x, weights,
                                {.precision = Precision::kInt8});
    for (int64_t i = 0; i < sums.size(); ++i) {
      const double sum = sums.data<float>()[i];
      ASSERT_NEAR(got.data<float>()[i], sum * std::erfc(-sum * 0.7071067811865476) / 2,
                  std::abs(sum) < 5 ? 1e-4 : 1e-5);
    }
  });
}

TEST(Int4, LargeDenseLayersLoseMore) {
  const Tensor weights = RandomTensor(kFloat, {500, 530}, 2);
  ForEachTarget([&] {
    for (const int64_t rows : {1, 3, 37})
      ExpectLoss(LossOf(Dense, RandomTensor(kFloat, {rows, 500}, 1), weights, Precision::kInt4), 0.03, 0.1);
    ExpectLoss(LossOf(Dense, RandomTensor(kFloat, {4, 200}, 1), RandomTensor(kFloat, {200, 200}, 2),
                      Precision::kInt4),
               1e-3, 0.012);
  });
}

// As in GPT-2's last layer, however the graph spells it.
TEST(Int8, AHugeInputWhoseWeightsAreAlikeLosesLittle) {
  Tensor x = RandomTensor(kFloat, {40, 256}, 1), weights = RandomTensor(kFloat, {256, 192}, 2);
  for (int64_t row = 0; row < 40; ++row) {
    x.mutable_data<float>()[row * 256] = 300;
    x.mutable_data<float>()[row * 256 + 1] = -300;
  }
  for (int64_t j = 0; j < int64_t{2} * 192; ++j)
    weights.mutable_data<float>()[j] = 1 + weights.data<float>()[j] / 300;
  const std::tuple<Layer, Shape, Shape> cases[] = {{Dense, {40, 256}, {256, 192}},
                                                   {Dense, {1, 40, 256}, {1, 256, 192}},
                                                   {Convolution(1), {1, 1, 40, 256}, {1, 1, 256, 192}}};
  ForEachTarget([&] {
    for (const auto& [layer, rows, matrix] : cases)
      ExpectLoss(LossOf(layer, x.View(rows), weights.View(matrix), Precision::kInt8), 1e-3, 0.1);
  });
}

TEST(Int8, ARowDependsOnNothingElse) {
  const Tensor weights = RandomTensor(kFloat, {520, 520}, 2);
  Tensor batch = RandomTensor(kFloat, {70, 520}, 1);
  batch.mutable_data<float>()[3] = 1e30F;
  batch.mutable_data<float>()[520 + 519] = NAN;
  batch.mutable_data<float>()[2 * 520 + 7] = -INFINITY;
  std::fill_n(batch.mutable_data<float>() + int64_t{3} * 520, 520, 0);
  const Tensor row = MakeTensor({1, 520}, ValuesInRow(batch, 69));
  ForEachTarget([&] {
    if (BestByteTiles() == nullptr) return;
    for (const Precision precision : {Precision::kInt8, Precision::kInt4}) {
      const Tensor all = RunLayer(Dense, batch, weights, {.threads = 3, .precision = precision});
      EXPECT_EQ(ValuesInRow(all, 69),
                ValuesInRow(RunLayer(Dense, row, weights, {.threads = 1, .precision = precision}), 0));
      for (const int64_t index : {0, 1, 2})
        EXPECT_EQ(std::ranges::count_if(ValuesInRow(all, index), [](float y) { return std::isfinite(y); }),
                  index == 0 ? 520 : 0);
      EXPECT_THAT(ValuesInRow(all, 3), testing::Each(0));
    }
  });
}

TEST(Int8, SmallLayersAndUnsuitableWeightsStayFloat32) {
  const Tensor x = RandomTensor(kFloat, {5, 2048}, 1);
  EXPECT_EQ(LossOf(Dense, x, RandomTensor(kFloat, {2048, 10}, 2), Precision::kInt8), 0);
  // A logarithm of such sums must not meet a negative one.
  EXPECT_EQ(LossOf(Dense, x, RandomTensor(kFloat, {2048, 128}, 2, 0, 1), Precision::kInt8), 0);
  // One weight in each column would leave the others a step or so.
  Tensor spiky = RandomTensor(kFloat, {2048, 2048}, 2);
  for (int64_t i = 0; i < 2048; ++i) spiky.mutable_data<float>()[i * 2049] = 100;
  EXPECT_EQ(LossOf(Dense, x, spiky, Precision::kInt8), 0);
}

TEST(Int8, AWeightThatIsNotFiniteSpoilsOnlyItsColumn) {
  // The survey reads a sample of the columns, which the last is not in.
  for (const int64_t column : {0, 2099}) {
    Tensor weights = RandomTensor(kFloat, {128, 2100}, 2);
    weights.mutable_data<float>()[column] = INFINITY;
    const std::vector<float> y = ValuesInRow(
        RunLayer(Dense, RandomTensor(kFloat, {1, 128}, 1), weights, {.precision = Precision::kInt8}), 0);
    EXPECT_FALSE(std::isfinite(y[column]));
    EXPECT_EQ(std::ranges::count_if(y, [](float value) { return std::isfinite(value); }), 2099);
  }
}

Value FakeQuant(Value x, float min, float max, int64_t bits = 8) {
  return x.builder().Lower("FakeQuantWithMinMaxVars", {x, ScalarLike(x, min), ScalarLike(x, max)},
                           {{"num_bits", bits}})[0];
}

TEST(Grids, AreFoundAfterEightBitsButNotSixteen) {
  const auto step_of = [](const std::function<Value(Value)>& make) {
    const std::shared_ptr<Session> session = MakeSession();
    Context context(session->environment());
    const std::vector<TensorType> types = {{kFloat, {2, 3}}};
    const auto graph =
        BuildGraph(context, types, [&](Builder&, const Values& x) { return Values{make(x[0])}; }, {}).value();
    return cpu::dense::GridStepOf(*graph, graph->results[0]);
  };
  EXPECT_FLOAT_EQ(step_of([](Value x) { return Transpose(FakeQuant(x, -1, 1.55F), {1, 0}); }), 0.01F);
  EXPECT_FLOAT_EQ(step_of([](Value x) { return FakeQuant(x, 0, 1.5F, 4); }), 0.1F);
  EXPECT_EQ(step_of([](Value x) { return Cast(Cast(x, DType::kUInt8), kFloat) - 3; }), 1);
  EXPECT_EQ(step_of([](Value x) { return FakeQuant(x, -1, 1.55F, 16); }), 0);
  EXPECT_EQ(step_of([](Value x) { return Round(x) * 0.3; }), 0);
}

TEST(Grids, QuantisationAwareLayersKeepTheirResults) {
  const std::tuple<Layer, Shape, Shape> cases[] = {{Dense, {40, 200}, {200, 70}},
                                                   {Convolution(2), {1, 9, 11, 19}, {3, 3, 19, 70}}};
  for (const auto& [layer, shape, filter] : cases) {
    for (const int64_t weight_bits : {4, 8, 16}) {
      const auto recipe = [&, layer = layer, filter = filter](Builder& builder, const Values& x) {
        const Value weights =
            FakeQuant(builder.Const(RandomTensor(kFloat, filter, 2)), -0.7F, 0.9F, weight_bits);
        return Values{layer(FakeQuant(x[0], -0.5F, 0.8F), weights) * 0.1};
      };
      Tensor x = RandomTensor(kFloat, shape, 1);
      x.mutable_data<float>()[5] = NAN;
      ExpectAgreement(recipe, {x}, {.tolerance = 1e-5, .known_axes = 1});
    }
  }
}

TEST(Grids, SumsOfCodesStayExact) {
  // The second has fractions, and so turns out not to be on the grid.
  for (const double zero : {37.0, 127.5}) {
    const auto recipe = [&](Builder& builder, const Values& x) {
      const Value weights =
          Cast(builder.Const(RandomTensor(DType::kUInt8, {250, 70}, 2, 0, 255)), kFloat) - 200;
      return Values{MatMul(Cast(x[0], kFloat) - zero, weights)};
    };
    ExpectAgreement(recipe, {RandomTensor(DType::kUInt8, {40, 250}, 1, 0, 255)}, {});
  }
}

}  // namespace
}  // namespace runnel
