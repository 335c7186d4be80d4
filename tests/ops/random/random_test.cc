// The expected numbers are TensorFlow 2.22's.
#include <cfloat>
#include <cmath>

#include "core/elements.h"
#include "ops/random/philox.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;
using Numbers = std::vector<double>;

Tensor Longs(const std::vector<int64_t>& values) { return Tensor::Vector(values); }
Tensor Reals(const Numbers& values) { return Tensor::Vector(values); }

// The first `count` elements.
Numbers Head(const Tensor& tensor, size_t count) {
  Numbers head(std::min<size_t>(count, tensor.size()));
  for (int64_t i = 0; i < std::ssize(head); ++i) head[i] = RealAt(tensor, i);
  return head;
}

struct Case {
  std::string op;
  std::vector<Tensor> inputs;
  Attrs attrs;
  Numbers first;   // How the first output starts, the first time.
  Numbers second;  // The same, the second time.
};

// Runs the op twice in one session. With `generator`, its first input is a generator's variable.
void ExpectDraws(const Case& test, bool generator = false) {
  SCOPED_TRACE(test.op);
  const auto outputs = RunRecipe(
      [&](Builder& builder, const Values& args) {
        Values inputs = args;
        if (generator) {
          const Value state =
              builder.Lower("VarHandleOp", {}, {{"dtype", DType::kInt64}, {"shape", Shape{3}}})[0];
          AssignVariable(state, IntsConst(builder, {-5, 7, 9}));
          inputs.insert(inputs.begin(), state);
        }
        const Value first = builder.Lower(test.op, inputs, test.attrs)[0];
        return Values{first, builder.Lower(test.op, inputs, test.attrs)[0]};
      },
      test.inputs);
  ASSERT_TRUE(outputs.ok()) << outputs.status();
  EXPECT_THAT(Head((*outputs)[0], test.first.size()), Pointwise(DoubleNear(1e-5), test.first));
  EXPECT_THAT(Head((*outputs)[1], test.second.size()), Pointwise(DoubleNear(1e-5), test.second));
}

TEST(Philox, GivesThePublishedBlockForZeros) {
  EXPECT_THAT(Philox(0, 0)(), ElementsAre(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8));
}

TEST(Philox, WordsResumeFromTheirCount) {
  PhiloxWords words(Philox(1, 2));
  for (uint64_t used = 0; used < 10; ++used) EXPECT_EQ(PhiloxWords(Philox(1, 2), used)(), words());
}

TEST(RandomOps, SeededNodesFollowTensorFlowsStreams) {
  const Attrs seeds = {{"seed", 3}, {"seed2", 4}};
  const Attrs sampler = {{"seed", 3},        {"seed2", 4},     {"num_true", 2},
                         {"num_sampled", 6}, {"unique", true}, {"range_max", 11}};
  const Tensor logits = MakeTensor<double>({2, 4}, {0, 1, 2, -INFINITY, 3, 1, NAN, 2});
  const Tensor rates = Reals({0, 0.5, 9, 10, 300});
  const Tensor classes = MakeTensor<int64_t>({2, 2}, {1, 2, 0, 7});
  const std::vector<Case> cases = {
      {"Multinomial",
       {logits, Tensor::Scalar(5)},
       seeds,
       {2, 2, 1, 2, 0, 0, 0, 0, 3, 0},
       {0, 0, 1, 1, 2, 0, 3, 0, 1, 3}},
      {"RandomGamma",
       {Longs({3}), Reals({0.3, 1, 2.5, 40})},
       seeds,
       {0.00452002, 1.44090409, 0.78497396, 46.57007644, 0.14288065},
       {1.35173637, 0.88343580}},
      {"RandomPoisson", {Longs({9}), rates}, seeds, {0, 1, 8, 9, 310, 0, 1, 11, 10, 286}, {0, 0, 15, 8, 294}},
      {"RandomPoissonV2",
       {Longs({9}), rates},
       seeds,
       {0, 1, 8, 9, 310, 0, 1, 11, 10, 286},
       {0, 0, 15, 8, 294}},
      {"UniformCandidateSampler", {classes}, sampler, {1, 10, 9, 2, 7, 4}, {8, 3, 10, 5, 0, 4}},
      {"LogUniformCandidateSampler", {classes}, sampler, {1, 3, 7, 0, 6, 8}, {3, 0, 10, 4, 1, 2}},
  };
  for (const Case& test : cases) ExpectDraws(test);

  const auto sampled = RunOp("LogUniformCandidateSampler", {classes}, sampler);
  ASSERT_TRUE(sampled.ok()) << sampled.status();
  EXPECT_THAT((*sampled)[1],
              TensorNear(MakeTensor<float>({2, 2}, {0.8590701, 0.7416502, 0.9726053, 0.4138356}), 1e-6));
}

TEST(RandomOps, StatelessOpsRepeatThemselves) {
  const Tensor seed = Longs({1, 2});
  const auto key = RunOp("StatelessRandomGetKeyCounterAlg", {seed});
  ASSERT_TRUE(key.ok()) << key.status();
  const Tensor alphas = Reals({0.3, 1, 2.5, 40});
  const Numbers gammas = {0.00577491, 1.89350914, 3.78234714, 40.64799484, 0.31249719};
  std::vector<Case> cases = {
      {"StatelessRandomGammaV2", {Longs({3, 4}), seed, alphas}, {}, gammas},
      {"StatelessRandomGammaV3", {Longs({3, 4}), (*key)[0], (*key)[1], (*key)[2], alphas}, {}, gammas},
      {"StatelessRandomPoisson",
       {Longs({9, 5}), seed, Reals({0, 0.5, 9, 10, 300})},
       {{"dtype", DType::kInt32}},
       {0, 2, 6, 10, 314, 0, 0, 13, 6, 285}},
      {"StatelessRandomBinomial",
       {Longs({9, 2, 4}), seed, MakeTensor<double>({2, 1}, {5, 200}), Reals({0.02, 0.3, 0.8, 1})},
       {},
       {1, 1, 4, 5, 7, 51, 157, 200, 0, 3}},
      {"StatelessShuffle",
       {Longs({0, 1, 2, 3, 4, 5, 6, 7, 8, 9}), (*key)[0], (*key)[1], (*key)[2]},
       {},
       {0, 3, 8, 1, 5, 4, 9, 7, 6, 2}},
  };
  for (Case& test : cases) {
    test.second = test.first;
    ExpectDraws(test);
  }
}

TEST(RandomOps, BoundedNormalsCoverWideAndNarrowRangesAndBothTails) {
  const Tensor means = Reals({0, 1, 0, 0});
  const Tensor deviations = Reals({1, 2, 1, 1});
  const Tensor lows = Reals({-2, 0, 3, -9});
  const Tensor highs = Reals({2, 1.5, 8, -2});
  ExpectDraws({"ParameterizedTruncatedNormal",
               {Longs({4, 6}), means, deviations, lows, highs},
               {{"seed", 3}, {"seed2", 4}},
               {-0.70302059, -1.17878008},
               {-1.06912712, 0.25460541}});
  const Numbers samples = {-0.14231181, 1.24066539, 3.04261390, -2.15067745, 0.74060725};
  ExpectDraws({"StatelessParameterizedTruncatedNormal",
               {Longs({6, 4}), Longs({1, 2}), means, deviations, lows, highs},
               {},
               samples,
               samples});
}

TEST(RandomOps, GeneratorsMoveOn) {
  const Tensor philox = Tensor::Scalar<int64_t>(1);
  const Tensor five = Longs({5});
  const Numbers normal = {-0.40810853, 1.13215387, 1.37817323, -1.53283584, -0.85223860};
  const std::vector<Case> cases = {
      {"StatefulUniform", {philox, five}, {}, {0.48473036, 0.94493675}, {0.29514599, 0.99720502}},
      {"StatefulStandardNormal", {five}, {}, normal, {-0.02743336}},
      {"StatefulStandardNormalV2", {philox, five}, {}, normal, {-0.02743336}},
      {"StatefulTruncatedNormal",
       {philox, five},
       {},
       {-0.40810853, 1.13215387, 1.37817323, -1.53283584, -0.10487841},
       {-0.02743336}},
      {"StatefulUniformFullInt", {philox, five}, {}, {6987602759335676837.0}, {11421027955370215256.0}},
      {"StatefulUniformInt",
       {philox, five, Tensor::Scalar<int64_t>(2), Tensor::Scalar<int64_t>(99)},
       {},
       {69, 6, 15, 13, 20},
       {20, 15, 70, 45, 38}},
      {"StatefulRandomBinomial",
       {philox, Longs({5, 2}), Reals({5, 99}), Tensor::Scalar(0.4)},
       {},
       {2, 43, 1, 39, 3, 46},
       {}},
      {"RngReadAndSkip", {Tensor::Scalar(1), Tensor::Scalar<uint64_t>(3)}, {}, {-5, 7, 9}, {763, 8, 9}},
  };
  for (const Case& test : cases) ExpectDraws(test, true);

  const auto skipped = RunRecipe(
      [](Builder& builder, const Values& /*args*/) {
        const Value state =
            builder.Lower("VarHandleOp", {}, {{"dtype", DType::kInt64}, {"shape", Shape{3}}})[0];
        AssignVariable(state, IntsConst(builder, {-5, 7, 9}));
        builder.Lower("RngSkip", {state, IntScalar(builder, 1), IntScalar(builder, 3)});
        return Values{ReadVariable(state, DType::kInt64)};
      },
      {});
  ASSERT_TRUE(skipped.ok()) << skipped.status();
  EXPECT_THAT((*skipped)[0], TensorEq(Longs({763, 8, 9})));
}

TEST(RandomOps, SamplesDoNotDependOnThreads) {
  for (const char* op : {"StatelessRandomUniform", "StatelessTruncatedNormal"}) {
    const std::vector<Tensor> inputs = {Longs({100'003}), Longs({1, 2})};
    const auto alone = RunOp(op, inputs, {}, {.threads = 1});
    const auto together = RunOp(op, inputs, {}, {.threads = 3});
    ASSERT_TRUE(alone.ok() && together.ok());
    EXPECT_TRUE(Identical((*alone)[0], (*together)[0])) << op;
  }
}

TEST(RandomOps, ParametersThatAreNotNumbersEnd) {
  const auto gamma = RunOp("StatelessRandomGammaV2", {Longs({2}), Longs({1, 2}), Reals({NAN, -5})});
  ASSERT_TRUE(gamma.ok()) << gamma.status();
  EXPECT_THAT((*gamma)[0], TensorEq(Reals({NAN, NAN})));
}

TEST(RandomOps, FindsAccidentalHits) {
  const auto hits =
      RunOp("ComputeAccidentalHits", {MakeTensor<int64_t>({2, 2}, {1, 2, 0, 7}), Longs({7, 1, 3, 1})},
            {{"num_true", 2}});
  ASSERT_TRUE(hits.ok()) << hits.status();
  EXPECT_THAT(*hits, ElementsAre(TensorEq(MakeTensor<int32_t>({2}, {0, 1})), TensorEq(Longs({3, 0})),
                                 TensorEq(MakeTensor<float>({2}, {-FLT_MAX, -FLT_MAX}))));
}

}  // namespace
}  // namespace runnel
