// What real libraries and chips ask for: their limits, their refusals, their options and their environment.
#include <filesystem>
#include <fstream>

#include "devices/tpu/libtpu.h"
#include "fixture.h"

namespace runnel::device_test {
namespace {

using testing::Not;

// Sets a variable of the environment while it lives.
class WithVariable {
 public:
  WithVariable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~WithVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

class Platform : public Tpu {
 protected:
  Platform() { std::filesystem::create_directories(folder_); }
  ~Platform() override { std::filesystem::remove_all(folder_); }

  const std::filesystem::path folder_ = Cat(testing::TempDir(), "runnel_platform_", getpid());
};

TEST_F(Platform, ARefusedNodeRunsOnTheHostAndIsNamedOnce) {
  std::string graph = Feed("n0");
  for (int i = 1; i <= 12; ++i)
    graph += Op(Cat("n", i), i == 5 ? "Tanh" : i % 2 == 0 ? "Sin" : "Neg", {Cat("n", i - 1)}, kFloat);
  const NamedTensors feeds = {{"n0", Tensor::Scalar(1.0F)}};
  Probe().refused_text = "tanh";
  testing::internal::CaptureStderr();
  const Plan plan = Parse(graph).Compile().value();
  EXPECT_NEAR(plan.Run(feeds).value().ToVector<float>("n12:0").value()[0],
              Fetch(Parse(graph, {}), "n12", feeds)[0], 1e-5);
  EXPECT_EQ(Probe().executions, 2);
  EXPECT_TRUE(plan.Run({{"n0", Tensor::Vector(Floats(2))}}).ok());
  const std::string warning = testing::internal::GetCapturedStderr();
  EXPECT_THAT(warning, HasSubstr("the compiler refused it: injected fault"));
  EXPECT_EQ(warning.find("refused"), warning.rfind("refused"));
  for (const Placement& placement : PlacementsOf(plan)) {
    EXPECT_EQ(placement.on_device, placement.node != "n5");
    EXPECT_EQ(placement.on_device, placement.detail.find("refused") == std::string::npos);
  }
  EXPECT_THAT(Step(Parse(graph, {.device = "tpu", .verify = true}), {"n12"}, feeds),
              FailsWith(StatusCode::kUnimplemented, "injected"));
  Probe().refused_text = "main";
  EXPECT_TRUE(Step(Parse(graph), {"n12"}, feeds).ok());
  EXPECT_THAT(Replicate(Op("result", "Neg", {"in"}, kFloat)),
              FailsWith(StatusCode::kUnimplemented, "injected"));
}

TEST_F(Platform, ThousandsOfParametersGoAsATuple) {
  constexpr int kCount = 2001;
  constexpr std::string_view kTupled = "\x10\x01";
  EXPECT_TRUE(Step(Parse(kScale), {"y"}, three_).ok());
  EXPECT_THAT(Probe().compile_options, Not(HasSubstr(std::string(kTupled))));
  std::string graph;
  Names names;
  NamedTensors feeds;
  for (int i = 0; i < kCount; ++i) {
    graph += Feed(names.emplace_back(Cat("x", i)));
    feeds.Add(names.back(), Tensor::Scalar(1.0F));
  }
  EXPECT_THAT(
      Fetch(Parse(graph + Op("y", "AddN", names, kFloat + AttrText("N", Cat("i: ", kCount)))), "y", feeds),
      ElementsAre(kCount));
  EXPECT_THAT(Probe().compile_options, HasSubstr(std::string(kTupled)));
}

TEST_F(Platform, NeitherSortsNorSlidesAWindowOver64BitIntegers) {
  const std::string wide = AttrText("T", "type: DT_INT64");
  const Model model = Parse(
      Feed("x", "DT_INT64") + Const("axis", "DT_INT32", {}, "") + Const("k", "DT_INT32", {}, "int_val: 5") +
          Op("totals", "Cumsum", {"x", "axis"}, wide) + Op("top", "TopKV2", {"x", "k"}, wide),
      {.device = "tpu", .verify = true});
  constexpr int64_t kBig = int64_t{1} << 40, kHalf = int64_t{1} << 31;
  const NamedTensors feeds = {{"x", Tensor::Vector<int64_t>({-kBig, kHalf, 1, kBig, -1})}};
  Probe().refused_text = "reduce_window";
  EXPECT_THAT(Fetch<int64_t>(model, "totals", feeds),
              ElementsAre(-kBig, kHalf - kBig, kHalf - kBig + 1, kHalf + 1, kHalf));
  Probe().refused_text = "is_stable = true} : (tensor<5xi64>";
  EXPECT_THAT(Fetch<int64_t>(model, "top", feeds), ElementsAre(kBig, kHalf, 1, -1, -kBig));
  EXPECT_EQ(Probe().executions, 2);
}

TEST_F(Platform, TheCachesKeyHoldsTheVersionAndTheFlags) {
  const WithVariable cache("RUNNEL_TPU_CACHE", folder_.c_str());
  const auto compiles = [&] { return Fetch(Parse(kScale), "y", three_), Probe().compiles.load(); };
  EXPECT_EQ(compiles(), 1);
  Probe().platform_version = "another";
  EXPECT_EQ(compiles(), 2);
  const WithVariable flags("XLA_FLAGS", "--xla_cpu_enable_fast_math=false");
  EXPECT_EQ(compiles(), 3);
  const WithVariable arguments("LIBTPU_INIT_ARGS", "--a_flag");
  EXPECT_EQ(compiles(), 4);
  EXPECT_EQ(compiles(), 4);
}

TEST_F(Platform, AChipIsChosenByNumberOrByRank) {
  EXPECT_EQ(Fetch(Parse(kScale, {.device = "tpu:2"}), "y", three_), Floats(100, 6));
  EXPECT_EQ(Probe().device_ids, "2");
  EXPECT_THAT(Model::Parse(kScale, {.session = {.device = "tpu:4"}}),
              FailsWith(StatusCode::kOutOfRange, "no chip 4"));
  const WithVariable count("OMPI_COMM_WORLD_LOCAL_SIZE", "2"), rank("OMPI_COMM_WORLD_LOCAL_RANK", "1");
  EXPECT_EQ(Fetch(Parse(kScale), "y", three_), Floats(100, 6));
  EXPECT_EQ(Probe().device_ids, "1");
  Parse(kScale, {.device = "gpu"});
  EXPECT_EQ(Probe().client_options, "preallocate=0 visible_devices=1 ");
  const WithVariable given("CUDA_VISIBLE_DEVICES", "5");
  Parse(kScale, {.device = "gpu"});
  EXPECT_EQ(Probe().client_options, "preallocate=0 ");
}

TEST_F(Platform, TheGpuTakesMemoryAsNeededOnTheChosenCard) {
  EXPECT_EQ(Fetch(Parse(kScale, {.device = "gpu"}), "y", three_), Floats(100, 6));
  EXPECT_EQ(Probe().client_options, "preallocate=0 ");
  Parse(kScale, {.device = "gpu:3"});
  EXPECT_EQ(Probe().client_options, "preallocate=0 visible_devices=3 ");
  Parse(kScale);
  EXPECT_EQ(Probe().client_options, "");
}

TEST_F(Platform, ALibraryIsInitializedOnce) {
  Parse(kScale);
  const int before = Probe().initializations;
  Parse(kScale);
  Parse(kScale, {.device = "tpu:1"});
  EXPECT_EQ(Probe().initializations, before);
}

TEST_F(Platform, KnowsNewChipsFromGooglesOtherDevices) {
  const auto has_chip = [&](const char* device) {
    std::filesystem::create_directory(folder_ / "slot");
    std::ofstream(folder_ / "slot/vendor") << "0x1ae0\n";
    std::ofstream(folder_ / "slot/device") << device << '\n';
    return tpu::HasTpuChip(folder_);
  };
  for (const char* chip : {"0x0063", "0x0056", "0x007c", "0x0083"}) EXPECT_TRUE(has_chip(chip)) << chip;
  EXPECT_FALSE(has_chip("0x0042"));
}

// The wrapper passes for libtpu once it holds the variable's name. The library behind it asks no server.
TEST_F(Platform, OnlyLibtpuIsGivenAnEnvironment) {
  if (tpu::HasTpuChip()) GTEST_SKIP();
  const auto value = [](const char* name) {
    return std::string(getenv(name) == nullptr ? "unset" : getenv(name));
  };
  const auto load_copy = [&](const char* name, const char* tail, const char* device) {
    if (!std::filesystem::exists(folder_ / name)) {
      std::filesystem::copy_file(FAULTY_PJRT, folder_ / name);
      std::ofstream(folder_ / name, std::ios::app) << tail;
    }
    return Model::Parse(
        kScale, {.session = {.device = device, .device_options = {{"pjrt_library", folder_ / name}}}});
  };
  unsetenv("TPU_SKIP_MDS_QUERY");
  EXPECT_TRUE(load_copy("other.so", "", "tpu").ok());
  EXPECT_EQ(value("TPU_SKIP_MDS_QUERY"), "unset");
  EXPECT_TRUE(load_copy("renamed.so", "TPU_SKIP_MDS_QUERY", "tpu:3").ok());
  EXPECT_EQ(value("TPU_SKIP_MDS_QUERY"), "1");
  EXPECT_EQ(value("TPU_VISIBLE_CHIPS"), "3");
  EXPECT_EQ(value("TPU_ACCELERATOR_TYPE"), "unset");
  EXPECT_THAT(load_copy("renamed.so", "", "tpu:2"),
              FailsWith(StatusCode::kFailedPrecondition, "cannot change"));
  unsetenv("TPU_VISIBLE_CHIPS");
}

}  // namespace
}  // namespace runnel::device_test
