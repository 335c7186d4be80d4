// What every rank of a job runs. jobs_test.py starts it, and gives each Ending test a job of its own.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "runnel/runnel.h"
#include "runnel/testing.h"

namespace runnel {
namespace {

using absl::StatusCode;
using testing::DoubleNear;
using testing::Pointwise;

int Rank() { return Job::Join().value().rank(); }
int Communicator() { return Job::Join().value().size(); }
std::string Shared(const std::string& name) { return std::string(std::getenv("TEST_TMPDIR")) + "/" + name; }

// A model of its own, and a step that trains it.
struct Learner {
  Learner(TrainingOptions options, bool distributed)
      : predict(model.Compile(options.request).value()),
        step((options.distributed = distributed, CompileTrainingStep(model, options).value())) {}

  Tensor Predict(const Tensor& x) const { return predict.RunInOrder(std::vector{x}).value().front(); }

  Model model = Model::Load("tests/passes/gradient/model", {.session = {.threads = 1}}).value();
  Plan predict;
  Plan step;
};

TrainingOptions Regression() {
  const std::function loss = [](Expr<float> y, Expr<float> wanted) { return (y - wanted) * (y - wanted); };
  return {.request = {.signature = "mlp"},
          .labels = {{.name = "wanted", .dtype = DType::kFloat32}},
          .loss = GraphFunction(loss),
          .optimizer = Adam{.learning_rate = 0.02}};
}

Tensor Sines(Shape shape) {
  std::vector<float> values(shape.num_elements());
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i * i));
  return MakeTensor(std::move(shape), values);
}
const Tensor kProbes = Sines({21, 4});

// No number of ranks divides 5, and a pass's last batch has one row, which leaves other ranks none.
Dataset Batches() { return Dataset::FromSlices({kProbes, Sines({21, 1})}).Shuffle(21, 3).Batch(5).Repeat(); }
Iterator OwnShare(const Dataset& batches) {
  return batches.ShareOfBatches(Rank(), Communicator()).Iterate().value();
}

void ExpectSameTraining(const TrainingOptions& options, const Dataset& batches, const Tensor& probes) {
  const Learner alone(options, /*distributed=*/false), together(options, /*distributed=*/true);
  const Tensor before = alone.Predict(probes);
  Iterator whole = batches.Iterate().value(), share = OwnShare(batches);
  const std::vector<double> losses = TrainSteps(alone.step, whole, 50).value();
  ASSERT_EQ(losses.size(), 50);
  EXPECT_THAT(TrainSteps(together.step, share, 50).value(), Pointwise(DoubleNear(1e-5), losses));
  EXPECT_THAT(together.Predict(probes), TensorNear(alone.Predict(probes), 1e-5));
  EXPECT_THAT(together.Predict(probes), testing::Not(TensorNear(before, 1e-2)));
}

TEST(Training, GivesTheWeightsOfOneProcess) { ExpectSameTraining(Regression(), Batches(), kProbes); }

TEST(Training, SharesAnEmbeddingsRows) {
  const Tensor ids = Tensor::Vector<int32_t>({4, 1, 4, 0, 2, 2, 5, 4, 1, 3, 0});
  ExpectSameTraining({.request = {.signature = "embedding"}, .optimizer = Adam{.learning_rate = 0.02}},
                     Dataset::FromSlices({ids}).Batch(5).Repeat(), ids);
}

TEST(Training, GoesOnUntilEveryRankHasRunOut) {
  const Learner alone(Regression(), /*distributed=*/false), together(Regression(), /*distributed=*/true);
  const Dataset batches = Batches().Take(7);
  EXPECT_NEAR(Train(together.step, batches.Take(Rank() == 0 ? 7 : 0)).value(),
              Train(alone.step, batches).value(), 1e-6);
  EXPECT_THAT(together.Predict(kProbes), TensorNear(alone.Predict(kProbes), 1e-6));
}

TEST(Training, GoesOnFromACheckpoint) {
  const Learner first(Regression(), /*distributed=*/true), second(Regression(), /*distributed=*/true);
  Iterator stopped = OwnShare(Batches()), resumed = OwnShare(Batches());
  ASSERT_TRUE(TrainSteps(first.step, stopped, 7).ok());
  ASSERT_EQ(SaveTraining(first.step, stopped, Shared("step-7")), absl::OkStatus());
  ASSERT_EQ(RestoreTraining(second.step, resumed, Shared("step-7")), absl::OkStatus());
  EXPECT_EQ(TrainSteps(second.step, resumed, 9).value(), TrainSteps(first.step, stopped, 9).value());
}

// Two ranks saved it after 7 steps.
TEST(Released, Version1OfTheCheckpointGoesOn) {
  const Learner alone(Regression(), /*distributed=*/false), together(Regression(), /*distributed=*/true);
  Iterator whole = Batches().Iterate().value(), share = OwnShare(Batches());
  ASSERT_TRUE(TrainSteps(alone.step, whole, 7).ok());
  ASSERT_EQ(RestoreTraining(together.step, share, "tests/distributed/fixtures/training_v1"),
            absl::OkStatus());
  EXPECT_THAT(TrainSteps(together.step, share, 9).value(),
              Pointwise(DoubleNear(1e-5), TrainSteps(alone.step, whole, 9).value()));
}

// `before` and `after` go around the op's group_size, group_key and instance_key.
absl::StatusOr<std::vector<Tensor>> Collective(std::string_view op, std::vector<Tensor> before,
                                               const Attrs& attrs = {},
                                               const std::vector<Tensor>& after = {}) {
  before.insert(before.end(), {Tensor::Scalar<int32_t>(Communicator()), Tensor::Scalar<int32_t>(1),
                               Tensor::Scalar<int32_t>(2)});
  before.insert(before.end(), after.begin(), after.end());
  return RunOp(op, before, attrs, {.threads = 1});
}
absl::StatusOr<std::vector<Tensor>> Reduce(const Tensor& value, const std::string& merge,
                                           const std::string& last = "Id") {
  return Collective("CollectiveReduceV2", {value}, {{"merge_op", merge}, {"final_op", last}});
}

TEST(Collectives, Reduce) {
  const int64_t count = Communicator(), mine = Rank() + 1;
  const Tensor value = Tensor::Vector<int64_t>({mine, 2});
  EXPECT_THAT(Reduce(value, "Add").value()[0],
              TensorEq(Tensor::Vector<int64_t>({count * (count + 1) / 2, 2 * count})));
  EXPECT_THAT(Reduce(value, "Mul").value()[0],
              TensorEq(Tensor::Vector<int64_t>({std::lround(std::tgamma(count + 1)), int64_t{1} << count})));
  EXPECT_THAT(Reduce(value, "Min").value()[0], TensorEq(Tensor::Vector<int64_t>({1, 2})));
  EXPECT_THAT(Reduce(value, "Max").value()[0], TensorEq(Tensor::Vector<int64_t>({count, 2})));
  EXPECT_THAT(Reduce(Tensor::Scalar<float>(mine), "Add", "Div").value()[0],
              TensorEq(Tensor::Scalar((count + 1) / 2.0F)));
  EXPECT_THAT(value, TensorEq(Tensor::Vector<int64_t>({mine, 2})));
}

TEST(Collectives, AnyRanksNanIsTheMinimumAndTheMaximum) {
  std::vector<float> values(Communicator(), 1);
  values[Rank()] = NAN;
  for (const char* merge : {"Min", "Max"})
    EXPECT_THAT(Reduce(Tensor::Vector(values), merge).value()[0],
                TensorEq(Tensor::Vector(std::vector<float>(Communicator(), NAN))));
}

// MPI must be finalized by the thread that initialized it, so that can be neither this one nor the main one.
TEST(Joining, LeavesMpiToAThreadOfItsOwn) {
  std::thread([] {
    ASSERT_TRUE(Job::Join().ok());
    int is_main = 1;
    reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "MPI_Is_thread_main"))(&is_main);
    EXPECT_EQ(is_main, 0);
  }).join();
  EXPECT_TRUE(Job::Join()->Agree(absl::OkStatus()).ok());
}

TEST(Collectives, Gather) {
  std::vector<int32_t> all(2 * Communicator());
  std::iota(all.begin(), all.end(), 0);
  EXPECT_THAT(Collective("CollectiveGatherV2", {MakeTensor<int32_t>({1, 2}, {2 * Rank(), 2 * Rank() + 1})})
                  .value()[0],
              TensorEq(MakeTensor({Communicator(), 2}, all)));
}

TEST(Collectives, Broadcast) {
  const Tensor sent = Tensor::Vector<double>({1.5, -2});
  const auto got =
      Rank() == Communicator() - 1
          ? Collective("CollectiveBcastSendV2", {sent})
          : Collective("CollectiveBcastRecvV2", {}, {{"T", DType::kFloat64}}, {Tensor::Vector<int32_t>({2})});
  EXPECT_THAT(got.value()[0], TensorEq(sent));
}

TEST(Ending, ShapesDiffer) {
  const auto mismatch = IsError(StatusCode::kInvalidArgument, "but rank 1 is about to add a float32[3]");
  EXPECT_THAT(Reduce(Sines({Rank() == 1 ? 3 : 2}), "Add").status(), mismatch);
  EXPECT_THAT(Job::Join()->Agree(absl::OkStatus()), mismatch);
}

TEST(Ending, OneRanksInputFails) {
  const Learner together(Regression(), /*distributed=*/true);
  const Dataset narrow = Dataset::FromTensors({Sines({2, 3}), Sines({2, 1})});
  EXPECT_THAT(Train(together.step, Rank() == 1 ? Batches().Take(3).Concatenate(narrow) : Batches()).status(),
              IsError(StatusCode::kInvalidArgument, "rank 1: "));
}

TEST(Ending, OneRankExits) {
  if (Rank() == 1) return;
  EXPECT_THAT(Reduce(kProbes, "Add").status(),
              IsError(StatusCode::kInvalidArgument, "rank 1 is about to exit"));
}

TEST(Ending, TheCheckpointIsOfFewerRanks) {
  const Learner together(Regression(), /*distributed=*/true);
  Iterator share = OwnShare(Batches());
  EXPECT_THAT(RestoreTraining(together.step, share, "tests/distributed/fixtures/training_v1"),
              IsError(StatusCode::kFailedPrecondition, "saved by 2 ranks"));
}

}  // namespace
}  // namespace runnel
