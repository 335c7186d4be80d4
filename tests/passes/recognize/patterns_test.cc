// Each matcher on spellings that it must take, and on near misses that it must leave.
#include "passes/passes.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using Kind = op::Activation::Kind;
using testing::ElementsAre;
using testing::IsEmpty;

MATCHER_P(Is, id, "") { return arg == id; }

class Patterns : public testing::Test {
 protected:
  // The ops, other than arguments and constants, that are left once every pattern is recognised.
  std::vector<Op> Recognized(const std::vector<Shape>& shapes, const Recipe& recipe) {
    std::vector<TensorType> types;
    types.reserve(shapes.size());
    for (const Shape& shape : shapes) types.push_back({DType::kFloat32, shape});
    const GraphPtr built = BuildGraph(context_, types, recipe, {}).value();
    const GraphPtr graph = Recognize(built, [](OpId) { return true; }).value();
    std::vector<Op> ops;
    for (const Node& node : graph->nodes) {
      if (node.op != OpId::kArg && node.op != OpId::kConst) ops.push_back(node.op);
    }
    return ops;
  }

  // The composite that the whole formula became, if it did.
  template <class T>
  std::optional<T> Whole(const std::function<Value(Value)>& formula) {
    const std::vector<Op> ops =
        Recognized({{4, 8}}, [&](Builder&, const Values& x) { return Values{formula(x[0])}; });
    return ops.size() == 1 && ops[0].As<T>() != nullptr ? std::optional(*ops[0].As<T>()) : std::nullopt;
  }

  std::shared_ptr<Session> session_ = MakeSession();
  Context context_{session_->environment()};
};

Value Mean(Value x, int64_t axis = -1) { return Reduce(ReduceKind::kMean, x, {axis}, true); }
Value Columns(Value like, int seed) { return like.builder().Const(RandomTensor(DType::kFloat32, {8}, seed)); }

TEST_F(Patterns, ActivationsInTheirUsualSpellings) {
  const std::pair<Kind, std::function<Value(Value)>> spellings[] = {
      {Kind::kSwish, [](Value x) { return x * Sigmoid(x); }},
      {Kind::kGelu, [](Value x) { return 0.5 * x * (1 + Erf(x / 1.4142135)); }},
      {Kind::kGelu, [](Value x) { return x * (0.5 * Erfc(-x * 0.70710678)); }},
      {Kind::kGelu,
       [](Value x) { return x * (0.5 * (1 + Tanh(0.79788456 * (x + 0.044715 * (x * x * x))))); }},
      {Kind::kHardSwish, [](Value x) { return x * Minimum(Maximum(x + 3, 0), 6) / 6; }},
      {Kind::kLeakyRelu, [](Value x) { return Maximum(x, x * 0.2); }},
      {Kind::kLeakyRelu, [](Value x) { return Select(GreaterEqual(x, ScalarLike(x, 0)), x, 0.01 * x); }},
  };
  for (const auto& [kind, formula] : spellings)
    EXPECT_THAT(Whole<op::Activation>(formula),
                testing::Optional(testing::Field(&op::Activation::kind, kind)));
}

TEST_F(Patterns, ArithmeticThatOnlyResemblesAnActivationStays) {
  EXPECT_FALSE(Whole<op::Activation>([](Value x) { return x * Sigmoid(x * 3); }));
  EXPECT_FALSE(Whole<op::Activation>([](Value x) { return x * Sigmoid((x + 1e8) - 1e8); }));
  EXPECT_FALSE(Whole<op::Activation>([](Value x) { return Maximum(x, x * 2); }));
  // At zero, this one's sign is another than that of Select(0 < x, ...).
  EXPECT_FALSE(
      Whole<op::Activation>([](Value x) { return Select(GreaterEqual(x, ScalarLike(x, 0)), x, -0.5 * x); }));
  const Recipe exposed = [](Builder&, const Values& x) {
    return Values{x[0] * Sigmoid(x[0]), Sigmoid(x[0])};
  };
  EXPECT_THAT(Recognized({{4, 8}}, exposed), ElementsAre(Is(OpId::kSigmoid), Is(OpId::kMul)));
}

TEST_F(Patterns, LayerAndRmsNormalization) {
  const auto layer = Whole<op::Normalization>([](Value x) {
    const Value centered = x - Mean(x);
    return centered / Sqrt(Mean(centered * centered) + 0.25) * Columns(x, 1) + Columns(x, 2);
  });
  ASSERT_TRUE(layer);
  EXPECT_TRUE(layer->centered);
  EXPECT_EQ(layer->epsilon, 0.25F);
  EXPECT_THAT(layer->scale, TensorEq(RandomTensor(DType::kFloat32, {8}, 1)));
  EXPECT_THAT(layer->offset, TensorEq(RandomTensor(DType::kFloat32, {8}, 2)));

  const auto rms =
      Whole<op::Normalization>([](Value x) { return x * Rsqrt(Mean(x * x) + 1e-6) * Columns(x, 1); });
  ASSERT_TRUE(rms);
  EXPECT_FALSE(rms->centered);
}

TEST_F(Patterns, OtherStatisticsAreNoNormalization) {
  EXPECT_FALSE(Whole<op::Normalization>([](Value x) { return x * Rsqrt(Mean(x * x, 0) + 1e-6); }));
  EXPECT_FALSE(Whole<op::Normalization>([](Value x) { return x * Rsqrt(Mean(Abs(x)) + 1e-6); }));
  EXPECT_FALSE(Whole<op::Normalization>([](Value x) { return (x - Mean(x)) * Rsqrt(Mean(x * x) + 1e-6); }));
}

TEST_F(Patterns, AttentionWithItsScaleMaskAndTransposes) {
  const Shape heads = {2, 6, 3, 8};
  const std::vector<Op> ops = Recognized({heads, heads, heads, {6, 6}}, [](Builder&, const Values& x) {
    const auto by_head = [](Value value) { return Transpose(value, {0, 2, 1, 3}); };
    const Value scores = MatMul(by_head(x[0]), by_head(x[1]), false, true) * 0.3 + x[3];
    return Values{by_head(MatMul(Softmax(scores), by_head(x[2])))};
  });
  ASSERT_THAT(ops, ElementsAre(Is(OpId::kAttention)));
  const op::Attention& attention = *ops[0].As<op::Attention>();
  using Step = op::Attention::Step;
  EXPECT_THAT(attention.before_softmax, ElementsAre(testing::Field(&Step::kind, Step::Kind::kMultiply),
                                                    testing::Field(&Step::kind, Step::Kind::kAdd)));
  EXPECT_THAT(attention.after_softmax, IsEmpty());
  EXPECT_THAT(attention.result_order, ElementsAre(0, 2, 1, 3));
}

TEST_F(Patterns, AttentionWhoseWeightsAreWantedStays) {
  const std::vector<Op> ops = Recognized({{6, 8}, {8, 6}, {6, 8}}, [](Builder&, const Values& x) {
    const Value weights = Softmax(MatMul(x[0], x[1]));
    return Values{MatMul(weights, x[2]), weights};
  });
  EXPECT_THAT(ops, ElementsAre(Is(OpId::kMatMul), Is(OpId::kSoftmax), Is(OpId::kMatMul)));
}

TEST_F(Patterns, OnlyALoopThatCountsByOneIsARecurrence) {
  const auto loop = [&](int stride) {
    return Recognized({{6, 2, 8}, {2, 8}}, [&](Builder& builder, const Values& x) {
      const Value item_shape = IntsConst(builder, {2, 8}, DType::kInt32);
      const Value list = Apply(OpId::kListFromTensor, {x[0], item_shape});
      const auto goes_on = [](const Values& now) { return Less(now[0], ScalarLike(now[0], 6)); };
      const auto step = [&](const Values& now) {
        const Value item = Apply(op::ListGetItem{DType::kFloat32}, {list, now[0], item_shape});
        return Values{now[0] + stride, Tanh(now[1] + item)};
      };
      return Values{builder.While({IntScalar(builder, 0, DType::kInt32), x[1]}, goes_on, step)[1]};
    });
  };
  EXPECT_THAT(loop(1), ElementsAre(Is(OpId::kRecurrence)));
  EXPECT_THAT(loop(2), ElementsAre(Is(OpId::kListFromTensor), Is(OpId::kWhile)));
}

}  // namespace
}  // namespace runnel
