// Many callers on one session. scripts/tsan runs this under ThreadSanitizer.
#include <thread>

#include "core/variable.h"
#include "executor/callable.h"
#include "support/graphs.h"

namespace runnel {
namespace {

TEST(Crowd, SixteenThreadsGetTheAnswersOfOne) {
  constexpr int kThreads = 16, kRuns = 60, kRanks = 15;  // More ranks than plans are kept for.
  const std::shared_ptr<Session> session = MakeSession({.threads = 4});
  State& state = session->environment().state();
  const auto weights = Variable::Named(state, "weights", DType::kFloat32, {64, 64});
  const auto counter = Variable::Named(state, "counter", DType::kInt64, {});
  const std::array versions = {RandomTensor(DType::kFloat32, {64, 64}, 1),
                               RandomTensor(DType::kFloat32, {64, 64}, 2)};
  ASSERT_TRUE(weights->Assign(versions[0]).ok());
  ASSERT_TRUE(counter->Assign(Tensor::Scalar<int64_t>(0)).ok());
  const auto layer = [](Value x, Value w) {
    return Values{Tanh(MatMul(Reshape(x, std::vector<int64_t>{-1, 64}), w))};
  };
  const Callable infer(session, [&](Builder& builder, const Values& x) {
    return layer(x[0], ReadVariable(builder.Const(ResourceTensor(weights)), DType::kFloat32));
  });
  const Callable count(session, [&](Builder& builder, const Values& x) {
    return builder.Lower("AssignAddVariableOp", {builder.Const(ResourceTensor(counter)), x[0]},
                         {{"dtype", DType::kInt64}});
  });

  std::atomic<bool> cancel = false;
  std::atomic<int> finished = 0;
  const auto call = [&](int thread) {
    const Tensor rows = RandomTensor(DType::kFloat32, {8 * (thread + 1), 64}, thread);
    const auto alone = [&](const Tensor& w) {
      const Recipe recipe = [&](Builder&, const Values& x) { return layer(x[0], x[1]); };
      return TensorNear(RunRecipe(recipe, {rows, w}, {.threads = 1}).value()[0], 1e-4);
    };
    const auto is_right = testing::AnyOf(alone(versions[0]), alone(versions[1]));
    for (int run = 0; run < kRuns; ++run) {
      Shape shape = rows.shape();
      while (shape.rank() < 2 + (thread + run) % kRanks) shape.push_back(1);
      const auto outputs =
          infer.Run(std::array{rows.View(shape)}, {.cancel = thread % 2 == 0 ? &cancel : nullptr});
      if (outputs.ok()) {
        EXPECT_THAT(outputs->front(), is_right);
        ++finished;
      } else {
        EXPECT_THAT(outputs.status(), IsError(absl::StatusCode::kCancelled));
      }
      EXPECT_TRUE(count.Run(std::array{Tensor::Scalar<int64_t>(1)}).ok());
      if (thread == 1) cancel = run % 3 == 0;
      if (thread == 3 && run > kRuns / 3) {
        EXPECT_TRUE(weights->Assign(versions[run % 2]).ok());
      }
    }
  };
  std::vector<std::jthread> threads;
  for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(call, thread);
  threads.clear();
  EXPECT_GE(finished, kThreads / 2 * kRuns);
  EXPECT_THAT(counter->Read().value(), TensorEq(Tensor::Scalar<int64_t>(kThreads * kRuns)));
}

}  // namespace
}  // namespace runnel
