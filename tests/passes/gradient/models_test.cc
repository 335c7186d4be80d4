// Differentiating and training loaded models. The numbers are TensorFlow's, as make_fixtures.py prints them.
#include <filesystem>

#include "api/model_impl.h"
#include "core/variable.h"
#include "executor/callable.h"
#include "passes/gradient/gradient.h"
#include "runnel/derivatives.h"
#include "runnel/training.h"
#include "support/graphs.h"

namespace runnel {
namespace {

using Floats = std::vector<float>;
using absl::StatusCode;

const Tensor kX = MakeTensor<float>({1, 4}, {0.5, -1.25, 2, 0.75});

Model Fixture(const LoadOptions& options = {}) {
  return Model::Load("tests/passes/gradient/model", options).value();
}
Tensor First(const Plan& plan, const std::vector<Tensor>& inputs) {
  return plan.RunInOrder(inputs).value().front();
}
Tensor Last(const Plan& plan, const std::vector<Tensor>& inputs) {
  return plan.RunInOrder(inputs).value().back();
}
Tensor Predict(const Model& model) { return First(model.Compile({.signature = "mlp"}).value(), {kX}); }
auto Near(Shape shape, const Floats& values) {
  return TensorNear(MakeTensor(std::move(shape), values), 1e-5);
}
Tensor Ones(const Shape& shape) { return MakeTensor(shape, Floats(shape.num_elements(), 1)); }

struct Expected {
  std::string signature;
  Floats first;
  Floats second = {};  // The gradient of the sum of `first`.
};
const Expected kExpected[] = {
    {"mlp",
     {-0.1848855, -0.1097403, -0.3220027, 0.4504684},
     {-0.06401111, -0.02569133, 0.3169836, -0.2228411}},
    {"loop", {0.4577305, -1.695724, 0.2624663, 1.2647}, {2.530964, -2.201311, -3.190729, 3.514859}},
    // The rest have custom gradients.
    {"captures", {0.8243606, -1.358131, 16.77811, 2.58775}, {4.121803, 0.2148786, 29.55622, 5.82175}},
    {"reversed", {-3, 7.5, -12, -4.5}},
    {"projected", {0.248919, 0.08947267, 0.2750518, -0.4559241}},
    {"nested", {0.2298489, 0.9005718, 0.8268217, 0.4646314}},
    {"silu_loop", {0.09447795, -0.3187753, 30.69646, 0.4496719}},
};

TEST(ModelGradient, DerivativesAreTensorFlows) {
  for (const bool optimize : {false, true}) {
    for (const Expected& expected : kExpected) {
      SCOPED_TRACE(expected.signature);
      const Model model = Fixture({.session = {.optimize = optimize}});
      const Plan gradient = model.CompileGradient({.signature = expected.signature}, {"x"}).value();
      const absl::StatusOr<NamedTensors> outputs = gradient.Run({{"x", kX}});
      ASSERT_TRUE(outputs.ok()) << outputs.status();
      EXPECT_THAT(*outputs->Find("x"), Near({1, 4}, expected.first));
      const Shape& shape = outputs->Find("y")->shape();
      const Plan vjp = CompileVjp(model.Compile({.signature = expected.signature}).value());
      EXPECT_THAT(Last(vjp, {kX, Ones(shape)}), Near({1, 4}, expected.first));
      if (expected.second.empty()) continue;

      // A Hessian is symmetric, so both modes give its product with ones.
      const Tensor zeros = Tensor::Zeros(DType::kFloat32, shape).value();
      EXPECT_THAT(Last(CompileVjp(gradient), {kX, Ones({1, 4}), zeros}), Near({1, 4}, expected.second));
      const NamedTensors pushed = CompileJvp(gradient).Run({{"x", kX}, {"tangent/x", Ones({1, 4})}}).value();
      EXPECT_THAT(*pushed.Find("tangent/x"), Near({1, 4}, expected.second));
    }
  }
}

TEST(ModelGradient, ForwardModeScalesEachInputsSlope) {
  const Plan jvp = CompileJvp(Fixture().Compile({.signature = "loop"}).value());
  EXPECT_THAT(Last(jvp, {kX, MakeTensor<float>({1, 4}, {1, 0, 2, -1})}),
              Near({1, 4}, {0.4577305, 0, 0.5249326, -1.2647}));
}

TEST(ModelGradient, GoesThroughTf1LoopsAndTensorArrays) {
  const Model model = Model::Load("tests/passes/gradient/tf1_loop.pb").value();
  EXPECT_THAT(First(model.CompileGradient({.fetches = {"y"}}, {"x"}).value(), {kX.View({4})}),
              Near({4}, {7.865537, -0.4425459, 2.182874, 0.5821111}));
}

TEST(ModelGradient, TakesVariablesByName) {
  const auto by = [](const char* signature, const char* variable) {
    return First(Fixture().CompileGradient({.signature = signature}, {variable}).value(), {kX});
  };
  EXPECT_THAT(by("mlp", "hidden"),
              Near({4, 3}, {-0.1780222, -0.007290707, -0.1109004, 0.4450555, 0.01822677, 0.2772509,
                            -0.7120889, -0.02916283, -0.4436014, -0.2670333, -0.01093606, -0.1663505}));
  EXPECT_THAT(by("projected", "hidden"),
              Near({4, 3}, {0.229703, 0.09996781, 0.2670344, -0.5742576, -0.2499195, -0.667586, 0.9188122,
                            0.3998712, 1.068138, 0.3445545, 0.1499517, 0.4005516}));
  EXPECT_THAT(by("mlp", "table"), Near({6, 2}, Floats(12, 0)));
}

TEST(ModelGradient, AnEmbeddingsCotangentIsItsRows) {
  const auto lookup = [](Builder& /*builder*/, const Values& args) {
    return Values{Gather(args[0], args[1])};
  };
  const auto rows = [&](Builder& builder, const Values& args) {
    const Cotangent found =
        Vjp(builder, lookup, args, {0}, [](const Values& outputs) { return outputs; }).cotangents[0];
    EXPECT_FALSE(found.dense);
    return Values{found.rows.at(0).indices, found.rows.at(0).values};
  };
  const Tensor ids = Tensor::Vector<int32_t>({3, 0, 3});
  EXPECT_THAT(RunRecipe(rows, {kX.View({4, 1}), ids}).value(),
              testing::ElementsAre(TensorEq(ids), Near({3, 1}, {0.75, 0.5, 0.75})));
}

TEST(ModelGradient, NamesAnOpThatHasNone) {
  const Model model = Model::Parse(R"(
      node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
      node { name: "factors" op: "Lu" input: "x" attr { key: "T" value { type: DT_FLOAT } } })")
                          .value();
  const Plan plan = model.CompileGradient({.fetches = {"factors"}}, {"x"}).value();
  EXPECT_THAT(plan.Run({{"x", kX.View({2, 2})}}).status(),
              IsError(StatusCode::kNotFound, "factors (Lu): the op Lu has no gradient"));
}

absl::StatusOr<double> SlopeAtOne(const std::string& output, const SessionOptions& options = {}) {
  const Model model = Model::Load("tests/exports/unsaved_gradients.pb", {.session = options}).value();
  ASSIGN_OR_RETURN(const NamedTensors slopes,
                   model.CompileGradient({.fetches = {output}}, {"x"})->Run({{"x", Tensor::Scalar(1.0F)}}));
  return *slopes.Find("x")->data<float>();
}

TEST(ModelGradient, AnUnsavedCustomGradientIsRefusedUnlessAllowed) {
  EXPECT_THAT(SlopeAtOne("y_reverse").status(), IsError(StatusCode::kNotFound, "the file does not hold"));
  EXPECT_EQ(SlopeAtOne("y_reverse", {.allow_unsaved_gradients = true}).value(), 3);
}

TEST(ModelGradient, TensorFlowsOwnOverridesNeedNoFunction) {
  for (const bool optimize : {false, true}) {
    EXPECT_NEAR(SlopeAtOne("y_swish", {.optimize = optimize}).value(), 0.9276705, 1e-6);
    EXPECT_NEAR(SlopeAtOne("y_gentle_swish", {.optimize = optimize}).value(), 0.7399612, 1e-6);
    EXPECT_NEAR(SlopeAtOne("y_tanh", {.optimize = optimize}).value(), 0.4199743, 1e-6);
    EXPECT_EQ(SlopeAtOne("y_rounded", {.optimize = optimize}).value(), 1);
  }
}

TEST(Training, LeavesFrozenLayersAndLorasBaseAlone) {
  std::vector<std::string> names;
  for (const TensorInfo& variable : TrainableVariables(Model::Load("tests/exports/frozen_layers").value()))
    names.push_back(variable.name);
  EXPECT_THAT(names, testing::UnorderedElementsAre("net/lora/bias", "lora/lora_kernel_a",
                                                   "lora/lora_kernel_b", "net/head/kernel", "net/head/bias"));
}

TrainingOptions Regression(std::variant<Sgd, Adam> optimizer) {
  const std::function loss = [](Expr<float> y, Expr<float> wanted) { return (y - wanted) * (y - wanted); };
  return {.request = {.signature = "mlp"},
          .labels = {{.name = "wanted", .dtype = DType::kFloat32}},
          .loss = GraphFunction(loss),
          .optimizer = optimizer};
}

Tensor ValueOf(const Model& model, const std::string& name) {
  return Variable::Named(model.impl()->session()->environment().state(), name, DType::kFloat32,
                         Shape::UnknownRank())
      ->Read()
      .value();
}

TEST(Training, ListsWhatIsMarkedTrainable) {
  std::vector<std::string> names;
  for (const TensorInfo& variable : TrainableVariables(Fixture())) names.push_back(variable.ToString());
  EXPECT_THAT(names, testing::UnorderedElementsAre("hidden: float32[4,3]", "last: float32[3,1]",
                                                   "table: float32[6,2]"));
}

TEST(Training, LossesAreKerass) {
  const std::pair<std::variant<Sgd, Adam>, Floats> runs[] = {
      {Sgd(), {8.829282, 7.537792, 6.311668, 5.080966}},
      {Sgd{.momentum = 0.9}, {8.829282, 7.537792, 5.226953, 2.188144}},
      {Adam{.learning_rate = 0.05}, {8.829282, 7.232208, 5.665702, 4.11953}}};
  for (const auto& [optimizer, losses] : runs) {
    const Model model = Fixture();
    // Each step is compiled anew, and goes on from the moments that the last one left.
    for (const float loss : losses)
      EXPECT_THAT(
          First(CompileTrainingStep(model, Regression(optimizer)).value(), {kX, Tensor::Scalar(2.0F)}),
          TensorNear(Tensor::Scalar(loss), 1e-4));
  }
  const Dataset batches = Dataset::FromTensors({kX, Tensor::Scalar(2.0F)}).Repeat(2);
  EXPECT_NEAR(Train(CompileTrainingStep(Fixture(), Regression(Sgd())).value(), batches).value(),
              (8.829282 + 7.537792) / 2, 1e-4);
}

TEST(Training, UpdatesOnlyAnEmbeddingsRowsAndInPlace) {
  const Model model = Fixture({.session = {.threads = 1}});
  const Plan sgd = CompileTrainingStep(model, {.request = {.signature = "embedding"},
                                               .optimizer = Sgd{.learning_rate = 0.75}})
                       .value();
  const auto table = [&] {
    const Tensor value = ValueOf(model, "table");
    return Floats(value.values<float>().begin(), value.values<float>().end());
  };
  Floats expected = table();
  First(sgd, {Tensor::Vector<int32_t>({4, 1, 4})});
  // The mean of six squares has a slope of a third of each, and row 4 counts twice.
  for (const int column : {0, 1}) {
    expected[2 + column] *= 0.75;
    expected[8 + column] *= 0.5;
  }
  EXPECT_THAT(ValueOf(model, "table"), Near({6, 2}, expected));
  const float* memory = ValueOf(model, "table").data<float>();
  First(sgd, {Tensor::Vector<int32_t>({2})});
  EXPECT_EQ(ValueOf(model, "table").data<float>(), memory);

  const Plan adam = CompileTrainingStep(model, {.request = {.signature = "embedding"}}).value();
  First(adam, {Tensor::Vector<int32_t>({0})});
  expected = table();
  First(adam, {Tensor::Vector<int32_t>({5})});
  for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(table()[i] == expected[i], i < 10) << i;
}

TEST(Training, RefusesWhatCannotBeTrained) {
  TrainingOptions options = Regression(Sgd());
  options.variables = {"hiden"};
  EXPECT_THAT(CompileTrainingStep(Fixture(), options).status(), IsError(StatusCode::kNotFound, "hiden"));
  EXPECT_THAT(CompileTrainingStep(Fixture(), {.request = {.signature = "loop"}}).status(),
              IsError(StatusCode::kInvalidArgument, "no variable to train"));
}

TEST(Training, SavesWhatItLearned) {
  const std::string folder = testing::TempDir() + "runnel_training_test";
  std::filesystem::remove_all(folder);
  const Model model = Fixture();
  const Plan predict = model.Compile({.signature = "mlp"}).value();
  const Tensor before = First(predict, {kX});
  First(CompileTrainingStep(model, Regression(Adam())).value(), {kX, Tensor::Scalar(2.0F)});
  const Tensor after = First(predict, {kX});
  EXPECT_THAT(after, testing::Not(TensorNear(before, 1e-4)));

  ASSERT_EQ(SaveModel(model, folder + "/model/"), absl::OkStatus());
  ASSERT_EQ(SaveCheckpoint(model, folder + "/step-1"), absl::OkStatus());
  const Model saved = Model::Load(folder + "/model").value();
  EXPECT_THAT(Predict(saved), TensorNear(after, 1e-6));
  EXPECT_THAT(Predict(Fixture({.checkpoint = folder + "/step-1"})), TensorNear(after, 1e-6));
  // This variable was never read.
  const auto embed = [](const Model& from) {
    return First(from.Compile({.signature = "embedding"}).value(), {Tensor::Vector<int32_t>({2})});
  };
  EXPECT_THAT(embed(saved), TensorEq(embed(Fixture())));

  EXPECT_THAT(SaveModel(model, folder), IsError(StatusCode::kAlreadyExists));
  EXPECT_THAT(SaveCheckpoint(model, folder + "/step-1"), IsError(StatusCode::kAlreadyExists));
  std::filesystem::remove_all(folder);
}

TEST(CallPlan, SeesTheTrainingOfAnotherSessionsModel) {
  const Model model = Fixture();
  const Plan predict = model.Compile({.signature = "mlp"}).value();
  const GraphFunction::Body call = [&](std::span<const Symbol> args) { return CallPlan(predict, {args[0]}); };
  const Plan outer = CompileFunction(GraphFunction(call), predict.inputs()).value();
  const Plan step = CompileTrainingStep(model, Regression(Sgd())).value();
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(First(outer, {kX}), TensorNear(Predict(model), 1e-6));
    First(step, {kX, Tensor::Scalar(2.0F)});
  }
}

}  // namespace
}  // namespace runnel
