// What stays on the device, and what crosses to it.
#include <thread>

#include "fixture.h"
#include "runnel/runnel.h"

namespace runnel::device_test {
namespace {

using testing::FloatNear;
using testing::Pointwise;

const NamedTensors kFive = {{"new", Tensor::Scalar(5.0F)}};
// The target "grow" adds x * x to the variable.
const std::string kGrowth = kVariable + Feed("x") + Op("delta", "Mul", {"x", "x"}, kFloat) +
                            Op("grow", "AssignAddVariableOp", {"v", "delta"}, kDType);

Model WithFive(const std::string& graph) {
  Model model = Parse(graph);
  EXPECT_TRUE(Step(model, {}, kFive, {"assign"}).ok());
  return model;
}

TEST_F(Tpu, AWarmTrainingStepMovesOnlyItsBatchAndItsLoss) {
  std::vector<float> pixels(400);
  for (size_t i = 0; i < pixels.size(); ++i) pixels[i] = static_cast<float>(i * 7 % 11) / 11;
  const NamedTensors batch = {{"x", Tensor::Vector(pixels).View({4, 10, 10, 1})}};
  const auto train = [&](const std::string& device) {
    const Plan step =
        Model::Load("tests/exports/train_cnn", {.session = {.device = device}}).value().Compile().value();
    Floats losses;
    for (int i = 0; i < 6; ++i) {
      Probe().ResetCounts();
      losses.push_back(step.Run(batch).value().ToVector<float>("loss").value()[0]);
      if (i == 3 && device == "tpu") {
        EXPECT_THAT(Fetch<bool>(Parse(kSystem), "shutdown"), ElementsAre(true));
        EXPECT_TRUE(Step(Parse(kSystem), {"configure"}).ok());
      }
    }
    return losses;
  };
  const Floats expected = train("cpu");
  EXPECT_LT(expected.back(), expected.front() - 0.01);
  EXPECT_THAT(train("tpu"), Pointwise(FloatNear(1e-4), expected));
  EXPECT_EQ(Probe().uploads, 1);
  EXPECT_EQ(Probe().downloads, 1);
  EXPECT_EQ(Probe().executions, 1);
}

TEST_F(Tpu, AVariableComesBackOnlyWhenItIsReadOrAtShutdown) {
  const Model model = WithFive(kSystem + kGrowth);
  const Plan grow = model.Compile({.targets = {"grow"}}).value();
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(grow.Run(three_).ok());
  EXPECT_EQ(Probe().uploads, 1 + 3);
  EXPECT_EQ(Probe().downloads, 0);
  EXPECT_THAT(PlacementsOf(grow).back().code, HasSubstr("tf.aliasing_output"));
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(32));
  ASSERT_TRUE(grow.Run(three_).ok());
  EXPECT_EQ(Probe().uploads, 1 + 4);
  EXPECT_THAT(Fetch<bool>(model, "shutdown"), ElementsAre(true));
  EXPECT_EQ(Probe().downloads, 2);
  ASSERT_TRUE(Step(model, {"configure"}).ok());
  ASSERT_TRUE(grow.Run(three_).ok());
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(50));
  ASSERT_TRUE(Step(model, {}, kFive, {"assign"}).ok());
  ASSERT_TRUE(grow.Run(three_).ok());
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(14));
}

TEST_F(Tpu, UpdatingAVariableLeavesTheWeightThatItCameFrom) {
  const Model model =
      Parse(kScale + Op("v", "VarHandleOp", {}, kDType + AttrText("shape", "shape { dim { size: 100 } }")) +
            Op("init", "AssignVariableOp", {"v", "w"}, kDType) +
            Op("grow", "AssignAddVariableOp", {"v", "y"}, kDType));
  ASSERT_TRUE(Step(model, {}, {}, {"init"}).ok());
  const Plan plan = model.Compile({.fetches = {"y"}, .targets = {"grow"}}).value();
  for (int i = 0; i < 3; ++i)
    EXPECT_EQ(plan.Run(three_).value().ToVector<float>("y").value(), Floats(100, 6));
  EXPECT_EQ(Fetch(model, "v"), Floats(100, 20));
}

TEST_F(Tpu, ConcurrentStepsLoseNoUpdate) {
  const Model model = WithFive(kSystem + kGrowth);
  const Plan grow = model.Compile({.targets = {"grow"}}).value();
  std::vector<std::jthread> threads;
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] {
      for (int step = 0; step < 30; ++step) EXPECT_TRUE(grow.Run(three_).ok());
    });
  }
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(Step(model, {"configure", "read"}).ok());
  threads.clear();
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(5 + 90 * 9));
}

TEST_F(Tpu, AFailedStepKeepsOnlyTheWritesBeforeItsCheck) {
  const Model model = WithFive(kGrowth + Op("ok", "Less", {"delta", "x", "^grow"}, kFloat) +
                               Op("check", "Assert", {"ok", "x"}, AttrText("T", "list { type: DT_FLOAT }")) +
                               Op("again", "AssignAddVariableOp", {"v", "delta", "^check"}, kDType));
  EXPECT_THAT(Step(model, {}, three_, {"again"}), FailsWith(StatusCode::kInvalidArgument, "check (Assert)"));
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(14));
  Probe().failing_slot = tpu::pjrt::LoadedExecutableExecute::kSlot;
  EXPECT_THAT(Step(model, {}, three_, {"grow"}), FailsWith(StatusCode::kUnavailable, "injected"));
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(14));
  EXPECT_THAT(Step(Parse(kGrowth), {}, three_, {"grow"}),
              FailsWith(StatusCode::kFailedPrecondition, "before it is initialized"));
}

TEST_F(Tpu, AVariableThatCannotBeDownloadedIsAnErrorAndNotStale) {
  const Model model = WithFive(kGrowth);
  ASSERT_TRUE(Step(model, {}, three_, {"grow"}).ok());
  Probe().failing_slot = tpu::pjrt::BufferToHostBuffer::kSlot;
  EXPECT_THAT(Step(model, {"read"}), FailsWith(StatusCode::kUnavailable, "variable v is on a device"));
  Probe().failing_slot = -1;
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(14));
}

std::string Noise(std::string_view op, const Names& controls = {}, const std::string& attrs = "") {
  Names inputs = {"size"};
  inputs.insert(inputs.end(), controls.begin(), controls.end());
  return Const("size", "DT_INT32", {1}, "int_val: 2") +
         Op("noise", op, inputs, kDType + AttrText("T", "type: DT_INT32") + AttrText("seed", "i: 7") + attrs);
}

TEST_F(Tpu, DrawsTensorFlowsRandomNumbersWithinOneCluster) {
  for (const char* op : {"RandomUniform", "RandomStandardNormal"}) {
    const std::string graph = kGrowth + Noise(op, {"^grow"}) + Op("y", "Mul", {"noise", "delta"}, kFloat);
    const Model on_device = WithFive(graph), on_host = Parse(graph, {});
    ASSERT_TRUE(Step(on_host, {}, kFive, {"assign"}).ok());
    for (int step = 0; step < 2; ++step) {
      Probe().ResetCounts();
      EXPECT_THAT(Fetch(on_device, "y", three_), Pointwise(FloatNear(1e-5), Fetch(on_host, "y", three_)));
      EXPECT_EQ(Probe().executions, 1);
    }
    EXPECT_THAT(PlacementsOf(on_device.Compile({.fetches = {"y"}}).value()),
                testing::Contains(testing::Field(&Placement::code, HasSubstr("stablehlo.xor"))));
  }
}

TEST_F(Tpu, AConstantThatIsAListOfValuesIsUploadedOnce) {
  const Model model = Parse(Feed("x") + Const("w", "DT_FLOAT", {100}, "float_val: [1, 2]") +
                            Op("y", "Mul", {"x", "w"}, kFloat));
  const Plan first = model.Compile().value(), second = model.Compile().value();
  ASSERT_TRUE(first.Run(three_).ok());
  ASSERT_TRUE(second.Run({{"x", Tensor::Vector(Floats(100))}}).ok());
  EXPECT_EQ(Probe().uploads, 1 + 2);
}

TEST_F(Tpu, TheNextBatchIsUploadedDuringAStep) {
  const Plan step = Parse(Feed("x") + Op("loss", "Neg", {"x"}, kFloat)).Compile().value();
  EXPECT_EQ(Train(step, Dataset::FromSlices({Tensor::Vector(Floats{1, 2, 3})})).value(), -2);
  EXPECT_EQ(Probe().uploads, 3);
  EXPECT_EQ(Probe().background_uploads, 2);
}

TEST_F(Tpu, AFailedStepTakesOnlyItsOwnBatchFromTheCallersIterator) {
  const Plan step = Parse(Feed("x") + Op("loss", "Neg", {"x"}, kFloat)).Compile().value();
  Iterator batches = Dataset::FromSlices({Tensor::Vector(Floats{1, 2, 3, 0, 4, 5})}).Iterate().value();
  EXPECT_THAT(TrainSteps(step, batches, 3).value(), ElementsAre(-1, -2, -3));
  Probe().failing_slot = tpu::pjrt::LoadedExecutableExecute::kSlot;
  EXPECT_THAT(TrainSteps(step, batches, 3), FailsWith(StatusCode::kUnavailable, "injected"));
  Probe().failing_slot = -1;
  EXPECT_THAT(TrainSteps(step, batches, 3).value(), ElementsAre(-4, -5));
}

// ---- Replicas.

const std::string kMarked = AttrText("_tpu_replicate", "s: 'c'");

std::string Metadata(int replicas, std::string_view cores = "[]") {
  return Op("metadata", "TPUReplicateMetadata", {},
            kMarked + AttrText("num_replicas", Cat("i: ", replicas)) +
                AttrText("device_assignment", Cat("list { i: ", cores, " }")));
}

std::string VectorVariable(const std::string& name) {
  return Op(name, "VarHandleOp", {}, kDType + AttrText("shape", "shape { dim { size: 2 } }")) +
         Op("init_" + name, "AssignVariableOp", {name, "zeros"}, kDType);
}

const std::string kZeros = Const("zeros", "DT_FLOAT", {2}, "");

TEST_F(Tpu, EachReplicaMayHaveAVariable) {
  const std::string pair = AttrText("N", "i: 2");
  const Model model =
      Parse(kZeros + VectorVariable("u") + VectorVariable("v") + Feed("a") + Feed("b") +
            Op("in", "TPUReplicatedInput", {"a", "b"}, kFloat + pair) +
            Op("own", "TPUReplicatedInput", {"u", "v"}, AttrText("T", "type: DT_RESOURCE") + pair) +
            Op("grow", "AssignAddVariableOp", {"own", "in"}, kDType));
  ASSERT_TRUE(Step(model, {}, {}, {"init_u", "init_v"}).ok());
  const NamedTensors feeds = {{"a", Tensor::Vector(Floats{1, 2})}, {"b", Tensor::Vector(Floats{3, 4})}};
  for (int i = 0; i < 2; ++i) ASSERT_EQ(Step(model, {}, feeds, {"grow"}).status(), absl::OkStatus());
  EXPECT_EQ(Probe().downloads, 0);
  EXPECT_THAT(Fetch(model, "u"), ElementsAre(2, 4));
  EXPECT_THAT(Fetch(model, "v"), ElementsAre(6, 8));
}

TEST_F(Tpu, ReplicasMustAgreeOnASharedVariable) {
  const auto update = [](const std::string& value) {
    return Replicate(kZeros + VectorVariable("v") + Const("members", "DT_INT32", {1, 2}, "int_val: [0, 1]") +
                     Op("sum", "CrossReplicaSum", {"in", "members"}, kFloat) +
                     Op("grow", "AssignAddVariableOp", {"v", value, "^init_v"}, kDType) +
                     Op("result", "ReadVariableOp", {"v", "^grow"}, kDType));
  };
  EXPECT_THAT(update("sum").value(), ElementsAre(Floats{4, 6}, Floats{4, 6}));
  EXPECT_THAT(update("in"), FailsWith(StatusCode::kUnimplemented, "different values"));
}

TEST_F(Tpu, ReplicasDrawTheirOwnRandomNumbers) {
  const auto draw = [](const std::string& mark) {
    return Replicate(Metadata(2) + Noise("RandomUniform", {}, mark) +
                     Op("result", "Identity", {"noise", "^in"}, kFloat))
        .value();
  };
  const std::vector<Floats> inside = draw(kMarked), outside = draw("");
  EXPECT_NE(inside[0], inside[1]);
  EXPECT_EQ(outside[0], outside[1]);
}

TEST_F(Tpu, ReplicasRunOnTheCoresThatTheyAreAssigned) {
  const std::string body = Op("result", "Neg", {"in", "^metadata"}, kFloat + kMarked);
  EXPECT_THAT(Replicate(Metadata(2, "[3, 0, 0, 0, 1, 0, 0, 0]") + body).value(),
              ElementsAre(Floats{-1, -2}, Floats{-3, -4}));
  EXPECT_EQ(Probe().device_ids, "31");
  for (const char* cores : {"[3, 0, 0, 0, 9, 0, 0, 0]", "[3, 0, 0, 0, 3, 0, 0, 0]"})
    EXPECT_THAT(Replicate(Metadata(2, cores) + body),
                FailsWith(StatusCode::kFailedPrecondition, "missing or taken"));
  EXPECT_THAT(Step(Parse(Metadata(1, "[2, 0, 0, 0]") + Feed("in") + body), {"result"},
                   {{"in", Tensor::Scalar(1.0F)}}),
              FailsWith(StatusCode::kUnimplemented, "first core"));
}

}  // namespace
}  // namespace runnel::device_test
