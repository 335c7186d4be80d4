#include "graph/verify.h"

#include "support/graphs.h"

namespace runnel {
namespace {

// Verifies Transpose(Exp(x)) after `damage`. Its nodes are x, the Exp and the Transpose.
absl::Status VerifyAfter(FunctionRef<void(Graph&)> damage) {
  const std::shared_ptr<Session> session = MakeSession();
  Context context(session->environment());
  const Recipe recipe = [](Builder&, const Values& x) { return Values{Transpose(Exp(x[0]), {1, 0})}; };
  const TensorType matrix = {DType::kFloat32, {2, 3}};
  Graph graph = *BuildGraph(context, {&matrix, 1}, recipe, {}).value();
  damage(graph);
  return Verify(graph);
}

auto IsFault(const char* text) { return IsError(absl::StatusCode::kInternal, text); }

TEST(Verify, NamesTheNodeAndItsFault) {
  EXPECT_TRUE(VerifyAfter([](Graph&) {}).ok());
  EXPECT_THAT(VerifyAfter([](Graph& graph) {
                graph.nodes[1].inputs[0] = {2, 0};
              }),
              IsFault("%1 (Exp): %2:0 is no output of an earlier node"));
  EXPECT_THAT(VerifyAfter([](Graph& graph) {
                graph.nodes[2].outputs[0].shape = {2, 3};
              }),
              IsFault("is declared as float32[2,3], but is float32[3,2]"));
  EXPECT_THAT(VerifyAfter([](Graph& graph) { graph.nodes[2].op = OpId::kTranspose; }),
              IsFault("lacks its parameters"));
  EXPECT_THAT(VerifyAfter([](Graph& graph) { graph.nodes[1].kernel = nullptr; }), IsFault("no kernel"));
  EXPECT_THAT(VerifyAfter([](Graph& graph) { graph.results[0].index = 1; }), IsFault("%2:1"));
}

}  // namespace
}  // namespace runnel
