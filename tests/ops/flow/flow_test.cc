// The flow and list ops that no conformance case runs.
#include <google/protobuf/text_format.h>

#include "frontends/tensorflow/source_graph.h"
#include "runnel/proto/graph.pb.h"
#include "support/graphs.h"
#include "support/scratch.h"

namespace runnel {
namespace {

using enum absl::StatusCode;
using testing::ElementsAre;

// Functions of int32 scalars: "twice" (x + x), "minus" (-x), "sum" (x + z) and "below" (x < 20).
SourceFunction Function(const std::string& name) {
  const auto define = [](std::string_view function, std::string_view arguments, std::string_view node,
                         std::string_view result = "DT_INT32") {
    return Cat("function { signature { name: '", function, "' input_arg { name: 'x' type: DT_INT32 } ",
               arguments, " output_arg { name: 'y' type: ", result, " } } node_def { name: 'n' ", node,
               " } ret { key: 'y' value: 'n:0' } }");
  };
  const std::string text = Cat(
      "library { ", define("twice", "", "op: 'AddV2' input: ['x', 'x']"),
      define("minus", "", "op: 'Neg' input: 'x'"),
      define("sum", "input_arg { name: 'z' type: DT_INT32 }", "op: 'AddV2' input: ['x', 'z']"),
      define("below", "",
             "op: 'Less' input: ['x', 'c:output:0'] } node_def { name: 'c' op: 'Const' attr { key: 'dtype' "
             "value "
             "{ type: DT_INT32 } } attr { key: 'value' value { tensor { dtype: DT_INT32 int_val: 20 } } }",
             "DT_BOOL"),
      "}");
  auto graph = std::make_shared<proto::GraphDef>();
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, graph.get()));
  return {name, {}, SourceGraph::Create(graph).value()};
}

Tensor Int(int32_t value) { return Tensor::Scalar(value); }

TEST(FlowOps, CallsBranchesAndLoopsUnderEveryName) {
  const std::vector<DType> one_int = {DType::kInt32};
  const Attrs call{{"f", Function("twice")}, {"Tout", one_int}};
  EXPECT_THAT(RunOp("BatchFunction", {Int(3)}, call).value(), ElementsAre(TensorEq(Int(6))));
  EXPECT_THAT(RunOp("RemoteCall", {Tensor::Scalar<std::string>("/cpu:0"), Int(3)}, call).value(),
              ElementsAre(TensorEq(Int(6))));
  for (const char* op : {"_If", "XlaIf"}) {
    const Attrs attrs{
        {"then_branch", Function("twice")}, {"else_branch", Function("minus")}, {"Tout", one_int}};
    EXPECT_THAT(RunOp(op, {Tensor::Scalar(false), Int(3)}, attrs).value(), ElementsAre(TensorEq(Int(-3))))
        << op;
  }
  for (const char* op : {"_While", "XlaWhile"}) {
    const Attrs attrs{{"cond", Function("below")}, {"body", Function("twice")}};
    EXPECT_THAT(RunOp(op, {Int(3)}, attrs).value(), ElementsAre(TensorEq(Int(24)))) << op;
  }
  const Attrs body{{"body", Function("sum")}};
  EXPECT_THAT(RunOp("For", {Int(7), Int(0), Int(-3), Int(100)}, body).value(),
              ElementsAre(TensorEq(Int(112))));
  EXPECT_THAT(RunOp("For", {Int(0), Int(5), Int(0), Int(0)}, body).status(),
              IsError(kInvalidArgument, "delta is zero"));
}

TEST(FlowOps, MarkersPassTheirInputOn) {
  const Tensor x = MakeTensor<float>({2}, {1, -2});
  for (const char* op : {"Snapshot", "GuaranteeConst", "Copy", "CopyHost", "DebugIdentity", "DebugIdentityV2",
                         "DebugIdentityV3", "DebugGradientIdentity", "XlaSharding", "XlaOptimizationBarrier",
                         "PreventGradient"}) {
    EXPECT_THAT(RunOp(op, {x}).value(), ElementsAre(TensorEq(x))) << op;
  }
  EXPECT_THAT(RunOp("XlaSetBound", {Int(3), Int(9)}).value(), ElementsAre(TensorEq(Int(3))));
}

TEST(FlowOps, DeviceIndexChoosesTheCpuOrTheDefault) {
  using Names = std::vector<std::string>;
  EXPECT_THAT(RunOp("DeviceIndex", {}, {{"device_names", Names{"CPU", "GPU"}}}).value(),
              ElementsAre(TensorEq(Int(0))));
  EXPECT_THAT(RunOp("DeviceIndex", {}, {{"device_names", Names{"GPU"}}}).value(),
              ElementsAre(TensorEq(Int(1))));
}

TEST(FlowOps, AFailedAssertGivesItsMessageAndData) {
  const std::vector<Tensor> inputs = {Tensor::Scalar(false), Tensor::Scalar<std::string>("too long:"),
                                      MakeTensor<int32_t>({4}, {5, 6, 7, 8})};
  EXPECT_THAT(RunOp("Assert", inputs).status(),
              IsError(kInvalidArgument, "assertion failed: [too long:] [5 6 7...]"));
}

TEST(FlowOps, PrintingStaysOffStandardOutput) {
  testing::internal::CaptureStderr();
  EXPECT_TRUE(RunOp("PrintV2", {Tensor::Scalar<std::string>("first")}, {{"output_stream", "stdout"}}).ok());
  EXPECT_THAT(RunOp("Print", {Int(1), Int(2)}, {{"message", "second "}}).value(),
              ElementsAre(TensorEq(Int(1))));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "first\nsecond [2]\n");
}

TEST(ListOps, AnExtensionTypeKeepsItsComponents) {
  const std::vector<Tensor> parts = {Int(4), MakeTensor<float>({2}, {1, 2})};
  const std::vector<Tensor> packed = RunOp("CompositeTensorVariantFromComponents", parts).value();
  const Attrs attrs{{"Tcomponents", std::vector<DType>{DType::kInt32, DType::kFloat32}}};
  EXPECT_THAT(RunOp("CompositeTensorVariantToComponents", packed, attrs).value(),
              ElementsAre(TensorEq(parts[0]), TensorEq(parts[1])));
}

TEST(FlowOps, AFailedAssertShowsItsDataAsTensorFlowDoes) {
  const auto message = [](const Tensor& data, int64_t summarize) {
    const absl::Status status =
        RunOp("Assert", {Tensor::Scalar(false), data}, {{"summarize", summarize}}).status();
    return ToStd(status.message().substr(std::strlen("assertion failed: ")));
  };
  const Tensor matrix = MakeTensor<int32_t>({2, 3}, {0, 1, 2, 3, 4, 5});
  EXPECT_EQ(message(matrix, -1), "[[0 1 2][3 4 5]]");
  EXPECT_EQ(message(matrix, 5), "[[0 1 2][3 4...]...]");
  EXPECT_EQ(message(matrix, 3), "[[0 1 2]...]");
  EXPECT_EQ(message(matrix.View({3, 1, 2}), 1), "[[[0...]]...]");
  EXPECT_EQ(message(MakeTensor<int32_t>({2, 0}, {}), 3), "[]");
  EXPECT_EQ(message(Tensor::Scalar(7), 0), "[...]");
  EXPECT_EQ(message(Tensor::Scalar<std::string>("a\n"), 3), "[a\\n]");
}

TEST(FlowOps, PrintAppendsToAFileInAnAllowedPlace) {
  const ScratchFolder folder;
  const auto print = [&](const std::string& stream, std::vector<std::string> allowed) {
    return RunOp("PrintV2", {Tensor::Scalar<std::string>("line")}, {{"output_stream", stream}},
                 {.allow_write = std::move(allowed)})
        .status();
  };
  const std::string stream = "file://" + folder / "log.txt";
  EXPECT_THAT(print(stream, {}), IsError(absl::StatusCode::kPermissionDenied, "log.txt"));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(print(stream, {folder.path()}), absl::OkStatus());
  EXPECT_EQ(folder.Read("log.txt"), "line\nline\n");
  EXPECT_THAT(print("printer", {}), IsError(absl::StatusCode::kInvalidArgument, "output_stream"));
}

}  // namespace
}  // namespace runnel
