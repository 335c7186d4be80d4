#include "frontends/tensorflow/import.h"

#include <google/protobuf/text_format.h>

#include "api/sessions.h"
#include "executor/callable.h"
#include "runnel/proto/graph.pb.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using enum absl::StatusCode;

constexpr const char* kFloat = "attr { key: 'T' value { type: DT_FLOAT } }";

std::string NodeText(std::string_view name, std::string_view op, const std::vector<std::string>& inputs,
                     std::string_view attrs = kFloat) {
  std::string text = Cat("name: '", name, "' op: '", op, "' ", attrs);
  for (const std::string& input : inputs) text += Cat(" input: '", input, "'");
  return text;
}

std::string Line(std::string_view name, std::string_view op, const std::vector<std::string>& inputs,
                 std::string_view attrs = kFloat) {
  return Cat("node { ", NodeText(name, op, inputs, attrs), " }\n");
}

std::string Input(std::string_view name, std::string_view dtype = "DT_FLOAT") {
  return Line(name, "Placeholder", {}, Cat("attr { key: 'dtype' value { type: ", dtype, " } }"));
}

// A function of one float that applies `op`, which may be another function.
std::string Function(std::string_view name, std::string_view op) {
  return Cat("library { function { signature { name: '", name, "' input_arg { name: 'x' type: DT_FLOAT } ",
             "output_arg { name: 'y' type: DT_FLOAT } } node_def { ", NodeText("inner", op, {"x"}),
             " } ret { key: 'y' value: 'inner:y:0' } } }\n");
}

std::shared_ptr<const SourceGraph> Parse(const std::vector<std::string>& parts) {
  auto graph = std::make_shared<proto::GraphDef>();
  for (const std::string& part : parts)
    EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(part, graph.get()));
  return SourceGraph::Create(graph).value();
}

Recipe RecipeFor(const std::vector<std::string>& parts, const Cut& cut) {
  return [source = Parse(parts), cut](Builder& builder, const Values& feeds) {
    return Import(builder, *source, cut, feeds);
  };
}

TEST(Survey, ListsEveryMissingOpOnThePathAndNoOther) {
  const auto source =
      Parse({Input("x"), Line("a", "Frobnicate", {"x"}), Line("b", "f", {"a"}), Line("c", "Elsewhere", {"x"}),
             Line("d", "PyFunc", {"b"}), Function("f", "Twiddle")});
  const Survey survey = SurveyCut(*source, {.fetches = {"d"}}, ProcessOps()).value();
  EXPECT_THAT(survey.missing_ops,
              testing::ElementsAre("Frobnicate", testing::HasSubstr("Python"), "Twiddle"));
  EXPECT_THAT(survey.placeholders, testing::ElementsAre("x"));
  EXPECT_THAT(survey.RequireRunnable({}), IsError(kUnimplemented, "Frobnicate, PyFunc"));
  EXPECT_EQ(DeclaredType(*Parse({Line("a", "Frobnicate", {}), Line("b", "Neg", {"a:1"})}), "a:1")->dtype,
            DType::kFloat32);
}

TEST(Survey, AFunctionThatCallsItselfIsRefused) {
  const auto source = Parse({Input("x"), Line("y", "f", {"x"}), Function("f", "g"), Function("g", "f")});
  EXPECT_THAT(SurveyCut(*source, {.fetches = {"y"}}, ProcessOps()).status(),
              IsError(kInvalidArgument, "f calls itself"));
}

TEST(Import, AnErrorNamesTheNodeWithItsCallers) {
  const Recipe recipe =
      RecipeFor({Input("x"), Line("call", "f", {"x"}), Function("f", "g"), Function("g", "LogicalNot")},
                {{"x"}, {"call"}});
  EXPECT_THAT(RunRecipe(recipe, {Tensor::Scalar(1.0F)}).status(),
              IsError(kInvalidArgument, "call/inner/inner (LogicalNot): input x must be bool"));
}

TEST(Import, AnOldStringHandleIsNotText) {
  const std::string table = Line("table", "HashTable", {},
                                 "attr { key: 'key_dtype' value { type: DT_STRING } } "
                                 "attr { key: 'value_dtype' value { type: DT_INT64 } }");
  for (const char* op : {"StringLength", "StringStrip", "DecodeBase64"}) {
    EXPECT_THAT(RunRecipe(RecipeFor({table, Line("y", op, {"table"}, "")}, {.fetches = {"y"}}), {}).status(),
                IsError(kInvalidArgument, "must be a string, but is the handle of a resource"));
  }
}

TEST(Import, SwitchAndMergeBecomeOneIf) {
  const Recipe recipe =
      RecipeFor({Input("x"), Input("p", "DT_BOOL"), Line("s", "Switch", {"x", "p"}),
                 Line("yes", "Exp", {"s:1"}), Line("no", "Neg", {"s:0"}), Line("m", "Merge", {"no", "yes"})},
                {{"x", "p"}, {"m"}});
  const std::shared_ptr<Session> session = MakeSession();
  Context context(session->environment());
  const auto graph =
      BuildGraph(context, std::array<TensorType, 2>{{{DType::kFloat32, {3}}, {DType::kBool, {}}}}, recipe, {})
          .value();
  ASSERT_EQ(graph->nodes.size(), 3) << graph->ToString();
  EXPECT_EQ(graph->nodes[2].op, OpId::kIf);
  EXPECT_EQ(graph->type(graph->results[0]).shape, Shape{3});
}

TEST(Import, AMergeOfUnrelatedBranchesIsDeadOnlyWhenBothAre) {
  const Recipe recipe =
      RecipeFor({Input("x"), Input("p", "DT_BOOL"), Input("q", "DT_BOOL"), Line("s", "Switch", {"x", "p"}),
                 Line("t", "Switch", {"x", "q"}), Line("a", "Square", {"s:1"}), Line("b", "Neg", {"t:1"}),
                 Line("m", "Merge", {"a", "b"}), Line("y", "Neg", {"m"})},
                {{"x", "p", "q"}, {"y", "m:1"}});
  const auto run = [&](bool p, bool q) {
    return RunRecipe(recipe, {Tensor::Scalar(3.0F), Tensor::Scalar(p), Tensor::Scalar(q)});
  };
  EXPECT_THAT(run(true, false).value(),
              testing::ElementsAre(TensorEq(Tensor::Scalar(-9.0F)), TensorEq(Tensor::Scalar(0))));
  EXPECT_THAT(run(false, true).value(),
              testing::ElementsAre(TensorEq(Tensor::Scalar(3.0F)), TensorEq(Tensor::Scalar(1))));
  EXPECT_THAT(run(false, false).status(), IsError(kInvalidArgument, "branch was not taken"));
}

TEST(Import, AFrameThatIsNoLoopIsRefused) {
  const Recipe recipe =
      RecipeFor({Input("x"), Line("in", "Enter", {"x"}, "attr { key: 'frame_name' value { s: 'box' } }"),
                 Line("out", "Exit", {"in"})},
                {{"x"}, {"out"}});
  EXPECT_THAT(RunRecipe(recipe, {Tensor::Scalar(1.0F)}).status(), IsError(kUnimplemented, "frame box"));
}

TEST(Import, ALongChainNeedsNoDeepStack) {
  constexpr int kLength = 50'000;
  std::string text = Input("n0");
  for (int i = 1; i <= kLength; ++i) text += Line(Cat("n", i), "Neg", {Cat("n", i - 1)});
  const Tensor x = MakeTensor<float>({2}, {1, -2});
  EXPECT_THAT(RunRecipe(RecipeFor({text}, {{"n0"}, {Cat("n", kLength)}}), {x}).value()[0], TensorEq(x));
}

}  // namespace
}  // namespace runnel
