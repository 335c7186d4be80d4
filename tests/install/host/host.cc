#include <gmock/gmock.h>
#include <runnel/runnel.h>
#include <runnel/testing.h>

#include "tensorflow/core/framework/graph.pb.h"

TEST(Host, EditsAGraphWithItsOwnClasses) {
  const std::function negate = [](runnel::Expr<float> x) { return -x; };
  const auto saved =
      runnel::ToGraphDef(runnel::GraphFunction(negate), {{"x", "", runnel::DType::kFloat32}}, {"y"});
  tensorflow::GraphDef graph;
  ASSERT_TRUE(graph.ParseFromString(saved.value()));
  ASSERT_EQ(graph.node(1).op(), "Neg");
  graph.mutable_node(1)->set_op("Square");

  const runnel::Plan plan = runnel::Model::Parse(graph.SerializeAsString()).value().Compile().value();
  const runnel::NamedTensors outputs = plan.Run({{"x", runnel::Tensor::Scalar(3.0F)}}).value();
  EXPECT_THAT(*outputs.Find("y"), runnel::TensorEq(runnel::Tensor::Scalar(9.0F)));
}
