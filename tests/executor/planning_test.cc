// Planning holds up no other caller, and a failure to plan does not last.
#include <future>
#include <latch>

#include "core/status.h"
#include "executor/callable.h"
#include "runnel/derivatives.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using absl::StatusCode;
using namespace std::chrono_literals;

class Planning : public testing::Test {
 protected:
  absl::Status Run(int64_t size, const RunOptions& options = {}) const {
    const Tensor x = Tensor::Zeros(DType::kFloat32, {size}).value();
    return callable_.Run({&x, 1}, options).status();
  }
  static RunOptions Within(std::chrono::milliseconds time) {
    return {.deadline = std::chrono::steady_clock::now() + time};
  }

  std::function<void()> while_planning_ = [] {};
  std::atomic<int> plans_ = 0;
  const Callable callable_{MakeSession({.threads = 1}), [this](Builder& /*builder*/, const Values& args) {
                             ++plans_;
                             while_planning_();
                             return Values{args[0] + 1};
                           }};
};

TEST_F(Planning, AFailureIsNotKept) {
  while_planning_ = [] { Throw(absl::DeadlineExceededError("too slow")); };
  EXPECT_THAT(Run(1), IsError(StatusCode::kDeadlineExceeded));
  while_planning_ = [] {};
  EXPECT_EQ(Run(1), absl::OkStatus());
}

TEST_F(Planning, ARepeatedShapeDoesWithoutAPlanThatFails) {
  ASSERT_TRUE(Run(1).ok() && Run(2).ok());
  while_planning_ = [] { Throw(Exhausted("no room")); };
  for (int call = 0; call < 40; ++call) EXPECT_EQ(Run(3), absl::OkStatus());
  EXPECT_GT(plans_, 2);
}

TEST_F(Planning, ARepeatedShapeRisksNoDeadline) {
  while_planning_ = [] { std::this_thread::sleep_for(500ms); };
  ASSERT_TRUE(Run(1).ok() && Run(2).ok());
  for (int call = 0; call < 40; ++call) EXPECT_EQ(Run(3, Within(4s)), absl::OkStatus());
  EXPECT_EQ(plans_, 2);
}

TEST_F(Planning, OthersGoOnMeanwhileOrKeepTheirDeadlines) {
  ASSERT_EQ(Run(1), absl::OkStatus());
  std::latch started(1), released(1);
  while_planning_ = [&] {
    started.count_down();
    released.wait();
  };
  std::future<absl::Status> planner = std::async(std::launch::async, [&] { return Run(2); });
  started.wait();
  EXPECT_EQ(Run(1), absl::OkStatus());
  EXPECT_THAT(Run(2, Within(10ms)), IsError(StatusCode::kDeadlineExceeded));
  released.count_down();
  EXPECT_EQ(planner.get(), absl::OkStatus());
  EXPECT_EQ(plans_, 2);
}

TEST(PreparedShapes, AreNeverPlannedAgain) {
  int plans = 0;
  const std::function body = [&](Expr<float> x) { return ++plans, x + 1; };
  const Plan plan = CompileFunction(GraphFunction(body), {{"x", "", DType::kFloat32, {-1}}}).value();
  constexpr int kShapes = 30;
  for (int size = 1; size <= kShapes; ++size)
    ASSERT_EQ(plan.Prepare(std::vector{Shape{size}}), absl::OkStatus());
  ASSERT_EQ(plan.Prepare(), absl::OkStatus());
  const int prepared = plans;
  for (int size = 0; size <= kShapes + 1; ++size)
    EXPECT_TRUE(plan.Run({{"x", Tensor::Zeros(DType::kFloat32, {size}).value()}}).ok());
  EXPECT_EQ(plans, prepared);
  EXPECT_THAT(plan.Prepare(std::vector{Shape{1, 1}}), IsError(StatusCode::kInvalidArgument, "expects"));
}

TEST(PreparedShapes, DrawNoRandomNumbers) {
  const std::function body = [](Expr<int32_t> shape) {
    return CallOp<float>("RandomUniform", {shape + 1}, {{"dtype", DType::kFloat32}, {"seed", 1}});
  };
  const auto first_draw = [&](bool prepare) {
    const Plan plan = CompileFunction(GraphFunction(body), {{"shape", "", DType::kInt32, {1}}}).value();
    EXPECT_TRUE(!prepare || plan.Prepare().ok());
    return plan.RunInOrder(std::vector{Tensor::Vector<int32_t>({2})}).value()[0];
  };
  EXPECT_THAT(first_draw(true), TensorEq(first_draw(false)));
}

}  // namespace
}  // namespace runnel
