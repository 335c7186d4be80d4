#include <thread>

#include "core/variable.h"
#include "executor/callable.h"
#include "executor/partition.h"
#include "executor/program.h"
#include "runnel/profile.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using enum absl::StatusCode;

// Squares and halves x until `count` steps are done; a negative count never ends.
Value Iterate(Value x, int64_t count) {
  Builder& builder = x.builder();
  return builder.While(
      {IntScalar(builder, 0), x},
      [&](const Values& now) { return NotEqual(now[0], IntScalar(builder, count)); },
      [](const Values& now) {
        return Values{now[0] + 1, MatMul(now[1], now[1]) * 0.5};
      })[1];
}

TEST(Callable, PlansOnlyForNewRanksNewOpenSizesAndShapesThatRepeat) {
  std::vector<Shape> planned;
  const Callable callable(MakeSession(), [&](Builder&, const Values& x) {
    planned.push_back(x[0].shape());
    return Values{Reduce(ReduceKind::kSum, x[0], {0})};
  });
  const auto run = [&](Shape shape) {
    return callable.Run(std::array{*Tensor::Zeros(DType::kFloat32, std::move(shape))}).value()[0].shape();
  };
  for (int64_t rows = 1; rows < 40; ++rows) EXPECT_EQ(run({rows, 3}), Shape{3});
  EXPECT_EQ(run({5}), Shape{});
  for (int repeat = 0; repeat < 40; ++repeat) run({7, 3});
  EXPECT_THAT(planned, testing::ElementsAre(Shape{1, 3}, Shape{-1, 3}, Shape{5}, Shape{7, 3}));
}

TEST(Callable, AFoldedVariableIsSeenToChange) {
  const std::shared_ptr<Session> session = MakeSession();
  const auto weights = Variable::Named(session->environment().state(), "w", DType::kFloat32, {1, 1});
  int plans = 0;
  const Callable callable(session, [&](Builder& builder, const Values& x) {
    ++plans;
    return Values{MatMul(x[0], ReadVariable(builder.Const(ResourceTensor(weights)), DType::kFloat32))};
  });
  for (float value : {2.0F, 3.0F, 4.0F}) {
    ASSERT_TRUE(weights->Assign(MakeTensor<float>({1, 1}, {value})).ok());
    EXPECT_THAT(callable.Run(std::array{MakeTensor<float>({1, 1}, {10})}).value()[0],
                TensorEq(MakeTensor<float>({1, 1}, {10 * value})));
  }
  EXPECT_EQ(plans, 2);
}

TEST(Callable, ManyThreadsShareOneAndLeaveTheirFeedsAlone) {
  const Recipe recipe = [](Builder&, const Values& x) {
    return Values{Iterate(Tanh(x[0]), 3) + Iterate(Sin(x[0]), 2)};
  };
  const Callable callable(MakeSession({.threads = 2}), recipe);
  std::vector<std::jthread> threads;
  for (int size = 1; size <= 8; ++size) {
    threads.emplace_back([&, size] {
      const Tensor x = RandomTensor(DType::kFloat32, {size, size}, size);
      const Tensor expected = RunRecipe(recipe, {x}, {.threads = 1, .optimize = false}).value()[0];
      for (int run = 0; run < 40; ++run)
        EXPECT_THAT(callable.Run({&x, 1}).value()[0], TensorNear(expected, 1e-4));
      EXPECT_THAT(x, TensorEq(RandomTensor(DType::kFloat32, {size, size}, size)));
    });
  }
}

TEST(Callable, AnEndlessLoopStopsWhenItIsTold) {
  const Callable callable(MakeSession(), [](Builder&, const Values& x) { return Values{Iterate(x[0], -1)}; });
  const std::array x = {*Tensor::Zeros(DType::kFloat32, {2, 2})};
  const auto soon = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
  EXPECT_THAT(callable.Run(x, {.deadline = soon}).status(), IsError(kDeadlineExceeded));
  const std::atomic<bool> cancel = true;
  EXPECT_THAT(callable.Run(x, {.cancel = &cancel}).status(), IsError(kCancelled));
}

TEST(Callable, AProfileCountsEachKernelUnderItsNode) {
  const Callable callable(MakeSession({.optimize = false}), [](Builder& builder, const Values& x) {
    const Builder::OriginScope origin(builder, std::make_shared<Origin>(Origin{"layer", "While"}));
    return Values{Iterate(x[0], 5)};
  });
  Profile profile;
  ASSERT_TRUE(callable.Run(std::array{*Tensor::Zeros(DType::kFloat32, {2, 2})}, {.profile = &profile}).ok());
  using Row = Profile::Row;
  EXPECT_THAT(profile.rows(), testing::Contains(testing::AllOf(
                                  testing::Field(&Row::node, "layer"), testing::Field(&Row::kernel, "MatMul"),
                                  testing::Field(&Row::calls, 5), testing::Field(&Row::bytes, 5 * 3 * 16))));
}

class PlacementTest : public testing::Test {
 protected:
  Graph Build(const Recipe& recipe) {
    return *BuildGraph(context_, std::array{TensorType{DType::kFloat32, {1, 1}}}, recipe, {}).value();
  }

  std::shared_ptr<Session> session_ = MakeSession();
  Context context_{session_->environment()};
};

TEST_F(PlacementTest, OnlyIndependentLoopsRunSideBySide) {
  const Graph graph = Build(
      [](Builder&, const Values& x) { return Values{Iterate(Iterate(x[0], 1) + Iterate(-x[0], 2), 3)}; });
  const auto widths = [&](bool parallel) {
    std::vector<int> found;
    for (const Scheduled& entry : Schedule(graph, parallel)) {
      if (graph.nodes[entry.node].op == OpId::kWhile) found.push_back(entry.side_by_side);
    }
    return found;
  };
  EXPECT_THAT(widths(true), testing::ElementsAre(2, 1, 1));
  EXPECT_THAT(widths(false), testing::ElementsAre(1, 1, 1));
}

// Claims whatever it is told to.
struct ScriptedDevice : Device {
  std::string_view name() const override { return "scripted"; }
  std::string Description() const override { return ""; }
  bool Supports(OpId /*op*/) const override { return true; }
  absl::StatusOr<std::vector<Cluster>> Claim(const Graph& /*graph*/, Context& /*context*/) override {
    return clusters;
  }
  std::vector<Cluster> clusters;
};

TEST_F(PlacementTest, AClusterReplacesOnlyWhatNothingElseNeeds) {
  const Graph graph = Build([](Builder&, const Values& x) {
    const Value first = Exp(x[0]);
    return Values{Cos(Sin(first)), first};
  });
  auto device = std::make_unique<ScriptedDevice>();
  ScriptedDevice& script = *device;
  const std::unique_ptr<Device> devices[] = {std::move(device)};
  const auto whole = std::make_shared<Program>(
      Build([](Builder&, const Values& x) { return Values{Cos(Sin(Exp(x[0])))}; }), false);
  script.clusters = {{.nodes = {1, 2, 3}, .inputs = {{0, 0}}, .outputs = {{3, 0}}, .kernel = whole}};
  std::vector<std::string_view> ops;
  const std::shared_ptr<const Graph> placed = Partition(graph, *devices[0], context_).value();
  for (const Node& node : placed->nodes) ops.push_back(node.op.name());
  EXPECT_THAT(ops, testing::ElementsAre("Arg", "Exp", "Cluster"));

  script.clusters = {{.nodes = {1, 3}, .inputs = {{2, 0}}, .outputs = {{1, 0}, {3, 0}}, .kernel = whole}};
  EXPECT_THAT(Partition(graph, *devices[0], context_).status(),
              IsError(kInternal, "device scripted: the replacements depend on each other"));
}

}  // namespace
}  // namespace runnel
