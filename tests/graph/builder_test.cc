#include <algorithm>

#include "api/sessions.h"
#include "frontends/tensorflow/lowering.h"
#include "ops/host/signature.h"
#include "passes/passes.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using enum absl::StatusCode;

TensorType Floats(Shape shape) { return {DType::kFloat32, std::move(shape)}; }

int Count(const Graph& graph, OpId op) {
  return static_cast<int>(
      std::count_if(graph.nodes.begin(), graph.nodes.end(), [&](const Node& node) { return node.op == op; }));
}

const Node& Only(const Graph& graph, OpId op) {
  EXPECT_EQ(Count(graph, op), 1) << graph.ToString();
  return *std::find_if(graph.nodes.begin(), graph.nodes.end(),
                       [&](const Node& node) { return node.op == op; });
}

// Runs `step` on x three times.
Value Thrice(Value x, FunctionRef<Value(Value)> step) {
  Builder& builder = x.builder();
  return builder.While(
      {IntScalar(builder, 0), x}, [](const Values& now) { return Less(now[0], ScalarLike(now[0], 3)); },
      [&](const Values& now) {
        return Values{now[0] + 1, step(now[1])};
      })[1];
}

class BuilderTest : public testing::Test {
 protected:
  Graph Build(const std::vector<TensorType>& args, const Recipe& recipe, BuildOptions options = {}) {
    return *BuildGraph(context_, args, recipe, options).value();
  }
  Graph Optimized(const std::vector<TensorType>& args, const Recipe& recipe) {
    return *session_->Place(std::make_shared<Graph>(Build(args, recipe)), context_, "prune").value();
  }

  std::shared_ptr<Session> session_ = MakeSession();
  Context context_{session_->environment()};
};

TEST_F(BuilderTest, ANarrowProductIsWidenedOnlyByItsPass) {
  const TensorType matrix = {DType::kBFloat16, {4, 4}};
  const Recipe einsum = [](Builder& builder, const Values& x) {
    return builder.Lower("Einsum", x, {{"equation", "ab,bc->ac"}});
  };
  const auto operand_after = [&](std::string_view pass) {
    const Graph graph =
        *session_->Place(std::make_shared<Graph>(Build({matrix, matrix}, einsum)), context_, pass).value();
    const Node& product = Only(graph, OpId::kMatMul);
    EXPECT_EQ(product.As<op::MatMul>()->accumulator, DType::kFloat32);
    return graph.type(product.inputs[0]).dtype;
  };
  EXPECT_EQ(operand_after("offload"), DType::kBFloat16);
  EXPECT_EQ(operand_after("widen"), DType::kFloat32);
}

TEST_F(BuilderTest, FoldsMergesAndPrunesOnlyWhenOptimizing) {
  const Recipe recipe = [](Builder&, const Values& x) {
    Cos(x[0]);
    return Values{Sin(x[0]) * Sin(x[0]) + Exp(ScalarLike(x[0], 0))};
  };
  const Graph optimized = Build({Floats({2})}, recipe);
  EXPECT_THAT(
      (std::array{Count(optimized, OpId::kSin), Count(optimized, OpId::kExp), Count(optimized, OpId::kCos)}),
      testing::ElementsAre(1, 0, 0));
  const Graph plain = Build({Floats({2})}, recipe, {.optimize = false});
  EXPECT_THAT((std::array{Count(plain, OpId::kSin), Count(plain, OpId::kExp)}), testing::ElementsAre(2, 1));
}

TEST_F(BuilderTest, ALargeFillIsNotFolded) {
  const Graph graph = Build({}, [](Builder& builder, const Values&) {
    return Values{Fill(IntsConst(builder, {1000, 1000}), builder.Const(Tensor::Scalar(1.0F)))};
  });
  EXPECT_EQ(Count(graph, OpId::kBroadcastTo), 1);
}

TEST_F(BuilderTest, KnownSizesSurviveArithmeticOnAPartlyKnownShape) {
  const Graph graph = Build({Floats({-1, 6, 5})}, [](Builder&, const Values& x) {
    const Values sizes = Split(ShapeOf(x[0]), 0, 3);
    return Values{Reshape(x[0], Concat({sizes[0], sizes[2], sizes[1]}, 0))};
  });
  EXPECT_EQ(graph.type(graph.results[0]).shape, Shape({-1, 5, 6}));
}

TEST_F(BuilderTest, ALoopKeepsTheSizesThatItDoesNotChange) {
  const Graph graph = Build({Floats({2, 3})}, [](Builder&, const Values& x) {
    return Values{Thrice(x[0], [](Value now) { return Concat({now, now}, 0); })};
  });
  EXPECT_EQ(graph.type(graph.results[0]).shape, Shape({-1, 3}));
}

TEST_F(BuilderTest, InvariantWorkLeavesALoopUnlessItCouldFail) {
  const Graph graph = Build({Floats({2}), Floats({2}), {DType::kInt32, {2}}}, [](Builder&, const Values& x) {
    return Values{Thrice(x[0], [&](Value now) { return now + Exp(x[1]) + Gather(x[1], x[2]); })};
  });
  EXPECT_EQ(Count(graph, OpId::kExp), 1);
  EXPECT_EQ(Count(*Only(graph, OpId::kWhile).bodies[1], OpId::kGather), 1);
}

TEST_F(BuilderTest, UnusedLoopValuesArePruned) {
  const Graph graph = Optimized({Floats({2})}, [](Builder& builder, const Values& x) {
    const Values last = builder.While(
        {IntScalar(builder, 0), x[0], x[0]},
        [](const Values& now) { return Less(now[0], ScalarLike(now[0], 3)); },
        [](const Values& now) {
          return Values{now[0] + 1, Sin(now[1]), Cos(now[2]) + now[1]};
        });
    return Values{last[1]};
  });
  EXPECT_EQ(Only(graph, OpId::kWhile).outputs.size(), 2);
  EXPECT_EQ(Count(*Only(graph, OpId::kWhile).bodies[1], OpId::kCos), 0);
}

TEST_F(BuilderTest, AChannelsFirstRegionIsConvertedOnce) {
  const Recipe recipe = [](Builder& builder, const Values& args) {
    const Attrs attrs{{"strides", Axes{1, 1, 1, 1}}, {"padding", "SAME"}, {"data_format", "NCHW"}};
    const Value filter = builder.Const(RandomTensor(DType::kFloat32, {3, 3, 4, 4}, 1));
    Value x = args[0];
    for (int layer = 0; layer < 3; ++layer) {
      Value y = builder.Lower("Conv2D", {x, filter}, attrs)[0] +
                builder.Const(RandomTensor(DType::kFloat32, {4, 1, 1}, 2));
      y = y * Reduce(ReduceKind::kMean, y, {2, 3}, true);
      y = Pad(y, Reshape(IntsConst(builder, {0, 0, 0, 0, 1, 0, 0, 2}), {4, 2}), ScalarLike(y, 0));
      x = Maximum(y, 0);
    }
    return Values{Concat({x, Tanh(x)}, 1)};
  };
  EXPECT_EQ(Count(Optimized({Floats({2, 4, 5, 6})}, recipe), OpId::kTranspose), 2);
  const Tensor x = RandomTensor(DType::kFloat32, {2, 4, 5, 6}, 3);
  EXPECT_THAT(RunRecipe(recipe, {x}).value()[0],
              TensorNear(RunRecipe(recipe, {x}, {.optimize = false}).value()[0], 1e-4));
}

TEST(Builder, AWrongShapeInABranchFailsOnlyWhenItRuns) {
  const Recipe recipe = [](Builder& builder, const Values& x) {
    return builder.If(
        x[0], [&] { return Values{MatMul(x[1], x[1])}; }, [&] { return Values{-x[1]}; });
  };
  const Tensor matrix = MakeTensor<float>({1, 2}, {1, 2});
  EXPECT_THAT(RunRecipe(recipe, {Tensor::Scalar(false), matrix}).value()[0],
              TensorEq(MakeTensor<float>({1, 2}, {-1, -2})));
  EXPECT_THAT(RunRecipe(recipe, {Tensor::Scalar(true), matrix}).status(), IsError(kInvalidArgument, "[1,2]"));
}

TEST(Builder, ALoweringThatNeedsAValueIsBuiltForEachOneAtRunTime) {
  const Recipe recipe = [](Builder& builder, const Values& x) {
    const Values last = builder.While(
        {IntScalar(builder, 0), x[0]}, [](const Values& now) { return Less(now[0], ScalarLike(now[0], 2)); },
        [&](const Values& now) {
          return Values{now[0] + 1, builder.Lower("Sum", {now[1], now[0]}, {{"keep_dims", true}})[0]};
        });
    return Values{last[1]};
  };
  EXPECT_THAT(RunRecipe(recipe, {MakeTensor<float>({2, 2}, {1, 2, 3, 4})}).value()[0],
              TensorEq(MakeTensor<float>({1, 1}, {10})));
}

TEST(Registry, EveryTensorFlowOpHasItsSignature) {
  const std::vector<std::string> names = RunnableOps(ProcessOps());
  ASSERT_GT(names.size(), 500);
  for (const std::string& name : names) EXPECT_NE(FindSignature(name), nullptr) << name;
}

}  // namespace
}  // namespace runnel
