#include "runnel/derivatives.h"
#include "runnel/training.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using enum DType;

TensorInfo Input(std::string name, DType dtype, Shape shape = {-1}) {
  return {std::move(name), "", dtype, std::move(shape)};
}

TEST(Binding, TakesTheOnlyPossibleMatch) {
  const std::vector<ComponentType> labelled = {{kInt64, {-1}}, {kFloat32, {-1, 4}}, {kFloat32, {-1}}};
  EXPECT_THAT(BindInputs({Input("image", kFloat32, {-1, 4})}, labelled).value(), ElementsAre(1));
  EXPECT_THAT(
      BindInputs({Input("any", kFloat32, Shape::UnknownRank()), Input("weight", kFloat32)}, labelled).value(),
      ElementsAre(1, 2));
  EXPECT_THAT(BindInputs({Input("a", kInt64), Input("b", kInt64)}, labelled).status(),
              IsError(StatusCode::kInvalidArgument, "nothing fills"));
}

TEST(Binding, ListsAChoiceThatOnlyOrderCouldMake) {
  const std::vector<TensorInfo> inputs = {Input("item", kInt32), Input("user", kInt32)};
  const std::vector<ComponentType> pair = {{kInt32, {-1}}, {kInt32, {-1}}};
  EXPECT_THAT(BindInputs(inputs, pair).status(),
              IsError(StatusCode::kInvalidArgument, "item=0 or item=1; user=0 or user=1"));
  EXPECT_THAT(BindInputs(inputs, pair, {{"user", 0}}).value(), ElementsAre(1, 0));
  EXPECT_THAT(BindInputs(inputs, pair, {{"user", 2}}).status(),
              IsError(StatusCode::kNotFound, "no such component"));
  EXPECT_THAT(BindInputs(inputs, pair, {{"usr", 0}}).status(),
              IsError(StatusCode::kNotFound, "no input usr"));
}

TEST(Binding, GoesByNamesAndNeverByWhatIsLeftOver) {
  const std::vector<ComponentType> saved =
      Dataset::Load("tests/exports/named.pb")->Take(1).Iterate()->types();
  EXPECT_THAT(BindInputs({Input("user", kInt32), Input("item", kInt32)}, saved).value(), ElementsAre(2, 0));
  const std::vector<TensorInfo> inputs = {Input("user", kInt32), Input("item", kInt32), Input("day", kInt32)};
  EXPECT_THAT(BindInputs(inputs, saved).status(), IsError(StatusCode::kInvalidArgument, "day=1"));
  EXPECT_THAT(BindInputs(inputs, saved, {{"day", "label"}}).value(), ElementsAre(2, 0, 1));
}

TEST(Binding, TrainingHasTheSameChoice) {
  const std::function difference = [](Expr<float> item, Expr<float> user) { return user - item; };
  const Plan step =
      CompileFunction(GraphFunction(difference), {Input("item", kFloat32, {}), Input("user", kFloat32, {})})
          .value();
  const Dataset pairs = Dataset::FromTensors({Tensor::Scalar(5.0F), Tensor::Scalar(2.0F)});
  EXPECT_THAT(Train(step, pairs).status(), IsError(StatusCode::kInvalidArgument, "bind them"));
  EXPECT_EQ(Train(step, pairs, {}, {{"user", 0}, {"item", 1}}).value(), 3);
}

}  // namespace
}  // namespace runnel
