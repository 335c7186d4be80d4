// Plugins and the TPU device, through the shared library, which is what a plugin links.
#include <dlfcn.h>

#include <bit>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>

#include "fixture.h"

namespace runnel::device_test {
namespace {

TEST(Plugin, AddsADevice) {
  const Model model =
      Parse(Feed("x") + Op("y", "Neg", {"x"}, kFloat), {.device = "negate", .plugins = {NEGATE_PLUGIN}});
  EXPECT_THAT(model.Compile()->Explain().value(), HasSubstr("negation"));
  EXPECT_THAT(Fetch(model, "y", {{"x", Tensor::Vector(Floats{1, -2})}}), ElementsAre(-1, 2));
}

TEST(Plugin, ItsOpsBelongToTheSessionsThatListIt) {
  const std::string graph = Feed("x") + Op("y", "Cube", {"x"});
  const NamedTensors feeds = {{"x", Tensor::Scalar(2.0F)}};
  const Model before = Parse(graph, {}), with = Parse(graph, {.plugins = {CUBE_PLUGIN}});
  EXPECT_THAT(Fetch(with, "y", feeds), ElementsAre(8));
  EXPECT_THAT(Step(before, {"y"}, feeds), FailsWith(StatusCode::kUnimplemented, "Cube"));
  EXPECT_THAT(Step(Parse(graph, {}), {"y"}, feeds), FailsWith(StatusCode::kUnimplemented, "Cube"));
  EXPECT_THAT(Fetch(Parse(graph, {.plugins = {CUBE_PLUGIN}}), "y", feeds), ElementsAre(8));
}

TEST(Plugin, IsCheckedAtLoad) {
  const auto load = [](SessionOptions session) {
    return Model::Parse(kScale, {.session = std::move(session)});
  };
  EXPECT_THAT(load({.plugins = {FAULTY_PJRT}}), FailsWith(StatusCode::kFailedPrecondition, "version -1"));
  EXPECT_THAT(load({.plugins = {"libm.so.6"}}),
              FailsWith(StatusCode::kInvalidArgument, "not a Runnel plugin"));
  EXPECT_THAT(load({.plugins = {"./absent.so"}}), FailsWith(StatusCode::kNotFound, "absent.so"));
  EXPECT_THAT(load({.device = "abacus"}), FailsWith(StatusCode::kNotFound, "cpu, gpu, tpu"));
}

TEST_F(Tpu, SaysHowToGetALibrary) {
  setenv("RUNNEL_PJRT_LIBRARY", "./absent.so", 1);
  EXPECT_THAT(Model::Parse(kScale, {.session = {.device = "tpu"}}),
              FailsWith(StatusCode::kNotFound, "pip install"));
}

TEST_F(Tpu, TakesEveryNumericOpButAFew) {
  const auto* plugin = static_cast<const Plugin*>(dlsym(dlopen(TPU_PLUGIN, RTLD_NOW), "runnel_plugin"));
  const std::unique_ptr<Device> device = plugin->make({}).value();
  // StableHLO has no lists that change their length, and nothing for the other two.
  const std::set<OpId> on_host = {OpId::kListEmpty,  OpId::kListPushBack, OpId::kListPopBack,
                                  OpId::kListLength, OpId::kNextAfter,    OpId::kMaxPoolArgmax};
  for (const OpId op : kAllOps) {
    if (!TraitsOf(op).numeric) continue;
    EXPECT_EQ(device->Supports(op), !on_host.contains(op)) << NameOf(op);
  }
}

TEST_F(Tpu, SaysWhatWentWhereAndWhy) {
  const Model model = Parse(kScale + Op("text", "AsString", {"y"}, kFloat) + Feed("d", "DT_DOUBLE") +
                            Op("e", "Exp", {"d"}, AttrText("T", "type: DT_DOUBLE")));
  const Plan plan = model.Compile({.fetches = {"text", "e"}}).value();
  ASSERT_TRUE(plan.Explain(std::vector<Shape>(2)).ok());
  Names lines;
  for (const Placement& placement : PlacementsOf(plan)) {
    lines.push_back(Cat(placement.node, ": ", placement.detail));
    EXPECT_EQ(placement.code.find("stablehlo.multiply") != std::string::npos, placement.on_device);
  }
  EXPECT_THAT(lines, testing::UnorderedElementsAre("y: 1 op", "text: the device has no string",
                                                   "e: the device has no float64"));
}

TEST_F(Tpu, MultipliesBFloat16AsItIs) {
  const Model model =
      Parse(Feed("a", "DT_BFLOAT16") + Op("y", "MatMul", {"a", "a"}, AttrText("T", "type: DT_BFLOAT16")));
  const Plan plan = model.Compile().value();
  ASSERT_TRUE(plan.Explain(std::vector{Shape{4, 4}}).ok());
  EXPECT_THAT(PlacementsOf(plan).at(0).code,
              HasSubstr("(tensor<4x4xbf16>, tensor<4x4xbf16>) -> (tensor<4x4xf32>)"));
}

TEST_F(Tpu, NewValuesCostNeitherACompileNorTheWeights) {
  const Plan plan = Parse(kScale).Compile().value();
  for (const float x : {1.0f, 0.5f, 7.0f})
    EXPECT_EQ(plan.Run({{"x", Tensor::Scalar(x)}})->ToVector<float>("y").value(), Floats(100, 2 * x));
  EXPECT_EQ(Probe().compiles, 1);
  EXPECT_EQ(Probe().uploads, 4);
  EXPECT_TRUE(plan.Run({{"x", Tensor::Vector(Floats(100))}}).ok());
  EXPECT_EQ(Probe().compiles, 2);
  EXPECT_EQ(Probe().uploads, 5);
}

TEST_F(Tpu, CompilesOnceForEachShapeAndDecidingValue) {
  const Model model = Parse(Feed("x") + Feed("shape", "DT_INT32") +
                            Op("r", "Reshape", {"x", "shape"}, kFloat) + Op("y", "Neg", {"r"}, kFloat));
  const Plan plan = model.Compile().value();
  for (const int32_t rows : {1, 2, 1, 2}) {
    const auto outputs =
        plan.Run({{"x", Tensor::Vector(Floats{1, 2})}, {"shape", Tensor::Vector<int32_t>({rows, -1})}});
    EXPECT_EQ(outputs.value().Find("y")->shape(), (Shape{rows, 2 / rows}));
  }
  EXPECT_EQ(Probe().compiles, 2);
  EXPECT_EQ(Probe().executions, 4);
}

TEST_F(Tpu, KeepsExecutablesOnDisk) {
  const std::filesystem::path folder = Cat(testing::TempDir(), "runnel_tpu_cache_", getpid());
  setenv("RUNNEL_TPU_CACHE", folder.c_str(), 1);
  for (int process = 0; process < 2; ++process) EXPECT_EQ(Fetch(Parse(kScale), "y", three_), Floats(100, 6));
  EXPECT_EQ(Probe().compiles, 1);
  std::ofstream(std::filesystem::directory_iterator(folder)->path(), std::ios::app) << "damage";
  EXPECT_EQ(Fetch(Parse(kScale), "y", three_), Floats(100, 6));
  EXPECT_EQ(Probe().compiles, 2);
  std::filesystem::remove_all(folder);
}

TEST_F(Tpu, ConstantsArriveBitExact) {
  const Model model =
      Parse(Feed("x") + Const("axis", "DT_INT32", {}, "int_val: 0") +
            Const("c", "DT_FLOAT", {4},
                  R"(tensor_content: '\001\000\300\177\000\000\200\377\000\000\000\200\001\000\000\000')") +
            Op("y", "ConcatV2", {"c", "x", "axis"}, kFloat + AttrText("N", "i: 2")));
  std::vector<uint32_t> bits;
  for (const float value : Fetch(model, "y", {{"x", Tensor::Vector(Floats{0})}}))
    bits.push_back(std::bit_cast<uint32_t>(value));
  EXPECT_THAT(bits, ElementsAre(0x7fc00001, 0xff800000, 0x80000000, 1, 0));
  EXPECT_EQ(Probe().executions, 1);
}

TEST_F(Tpu, AFailedCheckComesBeforeAWrite) {
  const Model model = Parse(kVariable + kScale + Op("ok", "Less", {"x", "new"}, kFloat) +
                            Op("check", "Assert", {"ok", "x"}, AttrText("T", "list { type: DT_FLOAT }")) +
                            Op("guarded", "AssignVariableOp", {"v", "new", "^check"}, kDType) +
                            Op("late", "Neg", {"y", "^guarded"}, kFloat));
  ASSERT_TRUE(Step(model, {}, {{"new", Tensor::Scalar(1.0f)}}, {"assign"}).ok());
  EXPECT_THAT(Step(model, {"late"}, {{"x", Tensor::Scalar(3.0f)}, {"new", Tensor::Scalar(2.0f)}}),
              FailsWith(StatusCode::kInvalidArgument, "check (Assert): assertion failed: [3]"));
  EXPECT_EQ(Probe().executions, 1);
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(1));
}

TEST_F(Tpu, ConfiguringDescribesTheDevices) {
  const Model model = Parse(kSystem);
  using std::string_literals::operator""s;
  EXPECT_THAT(Fetch<std::string>(model, "configure"),
              ElementsAre("\x0a\4\4\1\1\1\x10\1\x18\4\x22\x10\0\0\0\0\1\0\0\0\2\0\0\0\3\0\0\0"s));
  EXPECT_THAT(Fetch<int32_t>(model, "ids"), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(Step(Parse(kSystem, {}), {"configure"}),
              FailsWith(StatusCode::kFailedPrecondition, "only on the device tpu"));
}

TEST_F(Tpu, ShutsDownAndStartsAgainWithItsVariables) {
  const Model model = Parse(kSystem + kVariable + kScale + Op("z", "Mul", {"y", "read"}, kFloat));
  ASSERT_TRUE(Step(model, {}, {{"new", Tensor::Scalar(5.0f)}}, {"assign"}).ok());
  const Plan plan = model.Compile({.fetches = {"z"}}).value();
  ASSERT_TRUE(plan.Run(three_).ok());
  EXPECT_THAT(Fetch<bool>(model, "shutdown"), ElementsAre(true));
  EXPECT_THAT(plan.Run(three_), FailsWith(StatusCode::kFailedPrecondition, "shut down"));
  EXPECT_THAT(Step(model, {"shutdown"}), FailsWith(StatusCode::kFailedPrecondition, "no TPU system"));
  EXPECT_THAT(Step(model, {}, {}, {"stop"}), FailsWith(StatusCode::kFailedPrecondition, "no TPU system"));
  EXPECT_THAT(Fetch(model, "read"), ElementsAre(5));
  ASSERT_TRUE(Step(model, {"configure"}).ok());
  EXPECT_EQ(plan.Run(three_)->ToVector<float>("z").value(), Floats(100, 30));
}

TEST_F(Tpu, AFailedShutdownIsFalse) {
  const Model model = Parse(kSystem);
  Probe().failing_slot = tpu::pjrt::ClientDestroy::kSlot;
  EXPECT_THAT(Fetch<bool>(model, "shutdown"), ElementsAre(false));
  ASSERT_TRUE(Step(model, {"configure"}).ok());
  EXPECT_THAT(Step(model, {}, {}, {"stop"}), FailsWith(StatusCode::kUnavailable, "injected fault"));
}

TEST_F(Tpu, ShutdownRacesRunningSteps) {
  const Model model = Parse(kSystem + kScale);
  const Plan plan = model.Compile({.fetches = {"y"}}).value();
  std::vector<std::thread> threads;
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] {
      absl::StatusOr<NamedTensors> outputs;
      while ((outputs = plan.Run(three_)).ok())
        EXPECT_EQ(outputs->ToVector<float>("y").value(), Floats(100, 6));
      EXPECT_THAT(outputs, FailsWith(StatusCode::kFailedPrecondition, "shut down"));
    });
  }
  for (int step = 0; step < 20; ++step) EXPECT_TRUE(plan.Run(three_).ok());
  EXPECT_THAT(Fetch<bool>(model, "shutdown"), ElementsAre(true));
  for (std::thread& thread : threads) thread.join();
}

TEST_F(Tpu, SurvivesAFailedCompileAndALostDevice) {
  const Plan plan = Parse(kScale).Compile().value();
  for (const int slot : {tpu::pjrt::ClientCompile::kSlot, tpu::pjrt::ClientBufferFromHostBuffer::kSlot,
                         tpu::pjrt::LoadedExecutableExecute::kSlot}) {
    Probe().failing_slot = slot;
    EXPECT_THAT(plan.Run(three_), FailsWith(StatusCode::kUnavailable, "injected fault"));
  }
  Probe().failing_slot = -1;
  EXPECT_TRUE(plan.Run(three_).ok());
}

TEST_F(Tpu, RunsCollectives) {
  const std::string halves = AttrText("split_dimension", "i: 0") + AttrText("concat_dimension", "i: 0") +
                             AttrText("split_count", "i: 2");
  EXPECT_THAT(Replicate(Collective("AllToAll", {1, 2}, "[0, 1]", halves)).value(),
              ElementsAre(Floats{1, 3}, Floats{2, 4}));
  EXPECT_THAT(Replicate(Collective("CollectivePermute", {1, 2}, "[0, 1]")).value(),
              ElementsAre(Floats{0, 0}, Floats{1, 2}));
  EXPECT_THAT(Replicate(Collective("CrossReplicaSum", {1, 2}, "[0, 0]")),
              FailsWith(StatusCode::kInvalidArgument, "each replica once"));
  EXPECT_THAT(Replicate(Collective("CrossReplicaSum", {1, 3}, "[0, 1, 2]")),
              FailsWith(StatusCode::kInvalidArgument, "numbers of replicas"));
  EXPECT_THAT(Replicate(Collective("CollectivePermute", {1, 2}, "[0, 2]")),
              FailsWith(StatusCode::kInvalidArgument, "numbers of replicas"));
}

TEST_F(Tpu, OutsideCompilationRunsOnTheHostForOneReplica) {
  const std::string outside = AttrText("_xla_outside_compilation", "s: '0'");
  const std::string body = Op("text", "AsString", {"in"}, kFloat + outside) +
                           Op("number", "StringToNumber", {"text"}, outside) +
                           Op("result", "Neg", {"number"}, kFloat);
  EXPECT_THAT(Fetch(Parse(Feed("x") + Op("in", "Square", {"x"}, kFloat) + body), "result", three_),
              ElementsAre(-9));
  EXPECT_EQ(Probe().executions, 2);
  EXPECT_THAT(Replicate(body), FailsWith(StatusCode::kUnimplemented, "text (AsString)"));
}

TEST_F(Tpu, ADeadlineKeepsAnEndlessLoopOnTheHost) {
  const std::string signature = "input_arg { name: 'a' type: DT_FLOAT } output_arg { name: 'b' type: ";
  const Model model =
      Parse(Feed("x") +
            Op("y", "StatelessWhile", {"x"},
               AttrText("T", "list { type: DT_FLOAT }") + AttrText("cond", "func { name: 'c' }") +
                   AttrText("body", "func { name: 'f' }")) +
            Cat("library { function { signature { name: 'c' ", signature,
                "DT_BOOL } } node_def { name: 'n' op: 'IsFinite' input: 'a' ", kFloat,
                "} ret { key: 'b' value: 'n:y:0' } } function { signature { name: 'f' ", signature,
                "DT_FLOAT } } node_def { name: 'n' op: 'Neg' input: 'a' ", kFloat,
                "} ret { key: 'b' value: 'n:y:0' } } }"));
  const RunOptions run{.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(500)};
  EXPECT_THAT(model.Compile()->Run(three_, run), FailsWith(StatusCode::kDeadlineExceeded, ""));
}

TEST_F(Tpu, RunsAPartitionedCall) {
  const std::string floats = "list { type: DT_FLOAT }";
  const Model model =
      Parse(Feed("x") + Op("core", "TPUOrdinalSelector") +
            Op("y", "TPUPartitionedCall", {"x", "core"},
               AttrText("Tin", floats) + AttrText("Tout", floats) + AttrText("f", "func { name: 'f' }")) +
            "library { function { signature { name: 'f' input_arg { name: 'a' type: DT_FLOAT } output_arg { "
            "name: 'b' type: DT_FLOAT } }"
            " node_def { name: 'n' op: 'Neg' input: 'a' " +
            kFloat + "} ret { key: 'b' value: 'n:y:0' } } }");
  EXPECT_THAT(Fetch(model, "y", three_), ElementsAre(-3));
  EXPECT_EQ(Probe().executions, 1);
}

}  // namespace
}  // namespace runnel::device_test
