// What a host program uses besides models: its own ops, DLPack, saved graphs, and the limit on threads.
#include <dlpack/dlpack.h>

#include <atomic>
#include <filesystem>

#include "core/status.h"
#include "formats/dlpack_versioned.h"
#include "runnel/runnel.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

CustomOp Product(const std::string& name) {
  return {.name = name,
          .inputs = {"a: T", "b : T"},
          .outputs = {"product: T"},
          .shape = [](const Attrs&, std::span<const Shape> in) { return std::vector{in[0]}; },
          .kernel =
              [](Context&, const Attrs&, std::span<const Tensor> in, std::span<Tensor> out) {
                for (int64_t i = 0; i < out[0].size(); ++i)
                  out[0].mutable_data<double>()[i] = in[0].data<double>()[i] * in[1].data<double>()[i];
                return absl::OkStatus();
              },
          .gradient = [](const GradientArgs& node) -> std::vector<Symbol> {
            const Expr<double> a(node.inputs[0]), b(node.inputs[1]), cotangent(node.cotangents[0]);
            return {cotangent * b, cotangent * a};
          }};
}

Plan PlanOf(const std::string& op) {
  const std::function body = [op](Expr<double> a, Expr<double> b) { return CallOp<double>(op, {a, b}); };
  return CompileFunction(GraphFunction(body), {{"a", "", DType::kFloat64}, {"b", "", DType::kFloat64}})
      .value();
}

const Tensor kPair = Tensor::Vector<double>({2, 3});

TEST(CustomOps, RunAndDifferentiateTwice) {
  ASSERT_EQ(RegisterOp(Product("Product")), absl::OkStatus());
  EXPECT_THAT(RunOp("Product", {kPair, kPair}).value(),
              ElementsAre(TensorEq(Tensor::Vector<double>({4, 9}))));
  EXPECT_THAT(RunOp("Product", {kPair, Tensor::Scalar(1)}).status(),
              IsError(StatusCode::kInvalidArgument, "input b must be float64"));
  EXPECT_THAT(PlanOf("Product"), HasCorrectGradientsAt({kPair, Tensor::Vector<double>({-1, 5})}));
  EXPECT_THAT(CompileVjp(PlanOf("Product")), HasCorrectGradientsAt({kPair, kPair, kPair}));
  EXPECT_THAT(ListOps().value(), testing::Contains(testing::Field(&OpInfo::name, "Product")));
}

TEST(CustomOps, ListsAndStateAndOpenShapes) {
  const auto kernel = [calls = std::make_shared<int64_t>()](
                          Context&, const Attrs&, std::span<const Tensor> in, std::span<Tensor> out) {
    out[0] = Tensor::Scalar(*calls += std::ssize(in));
    return absl::OkStatus();
  };
  ASSERT_EQ(RegisterOp({.name = "Tally",
                        .inputs = {"values: N * T"},
                        .outputs = {"total: int64"},
                        .kernel = kernel,
                        .stateful = true}),
            absl::OkStatus());
  const std::function twice = [](Expr<double> x) {
    return CallOp<int64_t>("Tally", {x, x}) * 10 + CallOp<int64_t>("Tally", {x, x}) * 10;
  };
  const Plan plan = CompileFunction(GraphFunction(twice), {{"x", "", DType::kFloat64}}).value();
  EXPECT_THAT(plan.RunInOrder({&kPair, 1}).value(), ElementsAre(TensorEq(Tensor::Scalar<int64_t>(60))));
}

struct Total : Resource {
  std::atomic<int64_t> sum = 0;
};

// AddWeight adds a word's value in a table to a total, and also gives the table's keys.
absl::Status RegisterTotals() {
  const auto make = [](Context& context, const Attrs& attrs, std::span<const Tensor>,
                       std::span<Tensor> out) -> absl::Status {
    ASSIGN_OR_RETURN(out[0], FindOrCreateResource(context, attrs, [] { return std::make_shared<Total>(); }));
    return absl::OkStatus();
  };
  const auto add = [](Context& context, const Attrs&, std::span<const Tensor> in,
                      std::span<Tensor> out) -> absl::Status {
    ASSIGN_OR_RETURN(const auto total, ResourceOf<Total>(in[0]));
    ASSIGN_OR_RETURN(const Tensor weight, FindInTable(context, in[1], in[2], Tensor::Scalar<int64_t>(-1)));
    out[0] = Tensor::Scalar<int64_t>(total->sum += weight.data<int64_t>()[0]);
    Tensor values;
    return ExportTable(context, in[1], out[1], values);
  };
  RETURN_IF_ERROR(RegisterOp({.name = "MakeTotal", .outputs = {"handle: resource"}, .kernel = make}));
  return RegisterOp({.name = "AddWeight",
                     .inputs = {"total: resource", "table: resource", "word: string"},
                     .outputs = {"sum: int64", "words: string"},
                     .kernel = add});
}

TEST(CustomOps, HoldResourcesAndReadTables) {
  ASSERT_EQ(RegisterTotals(), absl::OkStatus());
  const auto add = [](const Model& model, const std::string& node, const std::string& word) {
    return model.Compile({.fetches = {node, node + ":1"}}).value().Run({{"word", Tensor::Scalar(word)}});
  };
  const auto sum = [&](const Model& model, const std::string& node, const std::string& word) {
    return add(model, node, word).value().ToVector<int64_t>(node).value()[0];
  };
  const Model model = Model::Load("tests/api/totals.pbtxt").value();
  EXPECT_EQ(sum(model, "add", "a"), 5);
  EXPECT_EQ(sum(model, "add", "unknown"), 4);
  EXPECT_EQ(sum(model, "add_to_other", "a"), 5);
  EXPECT_EQ(sum(model, "add_to_alias", "a"), 10);
  EXPECT_EQ(sum(Model::Load("tests/api/totals.pbtxt").value(), "add", "a"), 5);
  EXPECT_THAT(add(model, "add", "a").value().ToVector<std::string>("add:1").value(), ElementsAre("a"));
  EXPECT_THAT(add(model, "add_to_table", "a").status(), IsError(StatusCode::kInvalidArgument, "resource"));
}

TEST(CustomOps, BadDeclarationsAreRefused) {
  EXPECT_THAT(RegisterOp(Product("MatMul")), IsError(StatusCode::kAlreadyExists, "op MatMul"));
  ASSERT_EQ(RegisterOp(Product("Once")), absl::OkStatus());
  EXPECT_THAT(RegisterOp(Product("Once")), IsError(StatusCode::kAlreadyExists));
  EXPECT_THAT(RegisterOp({.name = "NoKernel"}), IsError(StatusCode::kInvalidArgument, "kernel"));
  CustomOp op = Product("Misspelled");
  for (const char* input : {"a", "a: float", "a: N * M * T"}) {
    op.inputs = {input};
    EXPECT_THAT(RegisterOp(op), IsError(StatusCode::kInvalidArgument, input));
  }
}

TEST(CustomOps, FaultyCodeIsAnError) {
  const auto run = [](const std::string& name, const std::function<void(Tensor&)>& fault) {
    CustomOp op = Product(name);
    op.kernel = [fault](Context&, const Attrs&, std::span<const Tensor>, std::span<Tensor> out) {
      fault(out[0]);
      return absl::OkStatus();
    };
    EXPECT_EQ(RegisterOp(op), absl::OkStatus());
    return RunOp(name, {kPair, kPair}).status();
  };
  EXPECT_THAT(run("Throws", [](Tensor&) { throw std::runtime_error("oops"); }),
              IsError(StatusCode::kUnknown, "oops"));
  EXPECT_THAT(run("Unset", [](Tensor& out) { out = Tensor(); }),
              IsError(StatusCode::kInternal, "did not set"));
  EXPECT_THAT(run("Shrinks", [](Tensor& out) { out = Tensor::Scalar(1.0); }),
              IsError(StatusCode::kInternal, "declares float64[2]"));
}

TEST(DlPack, SharesElementsBothWays) {
  for (const DType dtype :
       {DType::kBool, DType::kInt8, DType::kUInt64, DType::kBFloat16, DType::kFloat32, DType::kComplex128}) {
    const Tensor original = RandomTensor(dtype, {400, 3}, 1, 0, 9);
    {
      const Tensor back = FromDlPack(ToDlPack(original).value()).value();
      EXPECT_THAT(back, TensorEq(original));
      EXPECT_EQ(back.bytes().data(), original.bytes().data());
      EXPECT_FALSE(original.is_exclusive());
    }
    EXPECT_TRUE(original.is_exclusive());
  }
  EXPECT_THAT(ToDlPack(Tensor::Scalar<std::string>("text")).status(),
              IsError(StatusCode::kInvalidArgument, "string"));
}

TEST(DlPack, ExportsAreAlignedAndSayWhetherTheyAreCopies) {
  const Tensor whole = RandomTensor(DType::kFloat32, {1000}, 1);
  for (int offset = 0; offset < 20; ++offset) {
    const Tensor view = whole.View({3}, offset);
    DLManagedTensor* plain = ToDlPack(view).value();
    EXPECT_EQ(reinterpret_cast<uintptr_t>(plain->dl_tensor.data) % 64, 0);
    EXPECT_THAT(FromDlPack(plain).value(), TensorEq(view));
    DLManagedTensorVersioned* versioned = ToDlPackVersioned(view).value();
    EXPECT_EQ(versioned->flags, offset % 16 == 0 ? kDlPackReadOnly : kDlPackIsCopied);
    EXPECT_THAT(FromDlPackVersioned(versioned).value(), TensorEq(view));
  }
  DLManagedTensorVersioned* newer = ToDlPackVersioned(whole).value();
  ++newer->version.major;
  EXPECT_THAT(FromDlPackVersioned(newer).status(), IsError(StatusCode::kUnimplemented, "version 2"));
  EXPECT_TRUE(whole.is_exclusive());
}

TEST(DlPack, CopiesStridedElementsAndReleasesWhatItRefuses) {
  std::array<int32_t, 6> values = {0, 1, 2, 3, 4, 5};
  std::array<int64_t, 2> sizes = {3, 2}, strides = {-1, 3};
  int released = 0;
  DLManagedTensor managed = {
      {values.data(), {kDLCPU, 0}, 2, {kDLInt, 32, 1}, sizes.data(), strides.data(), 2 * sizeof(int32_t)},
      &released,
      [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  EXPECT_THAT(FromDlPack(&managed).value(), TensorEq(MakeTensor<int32_t>({3, 2}, {2, 5, 1, 4, 0, 3})));
  managed.dl_tensor.dtype.lanes = 4;
  EXPECT_THAT(FromDlPack(&managed).status(), IsError(StatusCode::kInvalidArgument, "4 lanes"));
  managed.dl_tensor.device.device_type = kDLCUDA;
  EXPECT_THAT(FromDlPack(&managed).status(), IsError(StatusCode::kInvalidArgument, "host memory"));
  EXPECT_EQ(released, 3);
}

TEST(SavedGraphs, LoadAndGiveTheSameValues) {
  const std::function body = [](Expr<double> x) {
    const std::vector<Symbol> top = CallOp("TopKV2", {x * x + 1, x.Constant(Tensor::Scalar(1))});
    return std::tuple(top[0], Expr<int32_t>(top[1]).Cast<float>());
  };
  const std::vector<TensorInfo> inputs = {{"Mul_1", "", DType::kFloat64, {-1}}};
  const Model model =
      Model::Parse(ToGraphDef(GraphFunction(body), inputs, {"best", "place"}).value()).value();
  const NamedTensors outputs = model.Compile().value().Run({{"Mul_1", kPair}}).value();
  EXPECT_THAT(outputs.ToVector<double>("best").value(), ElementsAre(10));
  EXPECT_THAT(outputs.ToVector<float>("place").value(), ElementsAre(1));

  const auto error = [&](const std::vector<std::string>& names) {
    return ToGraphDef(GraphFunction(body), inputs, names).status();
  };
  EXPECT_THAT(error({"best"}), IsError(StatusCode::kInvalidArgument, "2 results"));
  EXPECT_THAT(error({"best", "best"}), IsError(StatusCode::kInvalidArgument, "named best"));
  EXPECT_THAT(error({"best", "a b"}), IsError(StatusCode::kInvalidArgument, "a b"));
  const std::function calls = [](Expr<double> x) { return CallPlan(PlanOf("Mul"), {x, x})[0]; };
  EXPECT_THAT(ToGraphDef(GraphFunction(calls), inputs, {"y"}).status(),
              IsError(StatusCode::kUnimplemented, "calls a plan"));
}

TEST(GraphBuilder, FillsPadsAndCountsWithScalars) {
  const auto run = [](const std::function<Expr<int32_t>(Expr<int32_t>)>& body) -> absl::StatusOr<Tensor> {
    ASSIGN_OR_RETURN(const std::string bytes,
                     ToGraphDef(GraphFunction(body), {{"n", "", DType::kInt32, {}}}, {"y"}));
    ASSIGN_OR_RETURN(const NamedTensors outputs, Model::Parse(bytes)
                                                     ->Compile({.feeds = {"n"}, .fetches = {"y"}})
                                                     ->Run({{"n", Tensor::Scalar<int32_t>(4)}}));
    return outputs.begin()->second;
  };
  EXPECT_THAT(run([](Expr<int32_t> n) {
                return Pad(Range(1, n), {{1, 2}}, -7);
              }).value(),
              TensorEq(MakeTensor<int32_t>({6}, {-7, 1, 2, 3, -7, -7})));
  EXPECT_THAT(run([](const Expr<int32_t>& n) { return Fill<int32_t>(Range<int32_t>(n, 1, 3), 5.0); }).value(),
              TensorEq(MakeTensor<int32_t>({1, 2}, {5, 5})));
  EXPECT_THAT(run([](const Expr<int32_t>& n) { return Range(0.5, n); }).status(),
              IsError(StatusCode::kOutOfRange, "cannot hold"));
}

// In a process of its own, as other tests have started workers in this one.
TEST(ThreadsDeathTest, OneMeansThatNoneIsStarted) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exit_with_thread_count = [](int threads) {
    const Tensor matrix = RandomTensor(DType::kFloat32, {512, 512}, 1);
    RunOp("MatMul", {matrix, matrix}, {}, {.threads = threads}).value();
    const Dataset dataset =
        Dataset::Range(100).Map([](int64_t i) { return i; }, 4).Prefetch().WithOptions({.threads = threads});
    for (const absl::StatusOr<Element>& element : dataset) element.value();
    const std::filesystem::directory_iterator tasks("/proc/self/task");
    std::_Exit(static_cast<int>(std::distance(begin(tasks), end(tasks))));
  };
  EXPECT_EXIT(exit_with_thread_count(1), testing::ExitedWithCode(1), "");
}

}  // namespace
}  // namespace runnel
