// Teaches the demo's classifier a picture that it gets wrong, a sneaker drawn dark on light, and saves the
// result as a SavedModel that TensorFlow and Runnel load.
//
//   finetune examples/fashion/model examples/fashion/sneaker.png TUNED_FOLDER
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <string>
#include <tuple>
#include <vector>

#include "runnel/runnel.h"

namespace {

using runnel::CallOp;
using runnel::Expr;
using runnel::Tensor;

constexpr int64_t kSneaker = 7;

void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::exit(1);
}

template <class T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// The picture's negative and the picture itself, in turn and with shifts to the side, each with its label.
runnel::Dataset Examples(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  const Tensor png = Tensor::Scalar(std::string(std::istreambuf_iterator<char>(file), {}));
  return runnel::Dataset::Range(64).Map([png](Expr<int64_t> i) {
    const auto picture =
        CallOp<uint8_t>("DecodePng", {i.Constant(png)}, {{"channels", int64_t{1}}}).Cast<float>();
    const auto either = (255 - picture).Where(i % 2 == 0, picture);
    const auto shifted = CallOp<float>("Roll", {either, i % 3, i.Constant(Tensor::Scalar(1))});
    return std::tuple(shifted, i.Constant(Tensor::Scalar(kSneaker)));
  });
}

Expr<float> CrossEntropy(Expr<float> logits, Expr<int64_t> labels) {
  return CallOp<float>("SparseSoftmaxCrossEntropyWithLogits", {logits, labels});
}

int64_t Classify(const runnel::Model& model, const Tensor& pixels) {
  const runnel::Plan plan = Checked(model.Compile({.signature = "logits"}));
  const std::vector<float> logits =
      Checked(Checked(plan.Run({{"pixels", pixels}})).ToVector<float>("logits"));
  return std::max_element(logits.begin(), logits.end()) - logits.begin();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) Check(absl::InvalidArgumentError("usage: finetune MODEL PICTURE TUNED_FOLDER"));
  const runnel::Model model = Checked(runnel::Model::Load(argv[1]));
  for (const runnel::TensorInfo& variable : runnel::TrainableVariables(model))
    std::printf("training %s\n", variable.ToString().c_str());

  const runnel::Dataset examples = Examples(argv[2]).Cache();
  const Tensor negative = Checked(*examples.Batch(1).begin()).front();
  std::printf("before, the negative is class %d\n", static_cast<int>(Classify(model, negative)));

  const runnel::Plan step = Checked(
      runnel::CompileTrainingStep(model, {.request = {.signature = "logits"},
                                          .labels = {{.name = "labels", .dtype = runnel::DType::kInt64}},
                                          .loss = runnel::GraphFunction(std::function(CrossEntropy)),
                                          .optimizer = runnel::Adam{.learning_rate = 1e-3}}));
  const runnel::Dataset batches = examples.Shuffle(64, /*seed=*/1).Batch(16);
  for (int epoch = 1; epoch <= 5; ++epoch)
    std::printf("epoch %d: loss %.4f\n", epoch, Checked(runnel::Train(step, batches)));

  Check(runnel::SaveModel(model, argv[3]));
  const int64_t tuned = Classify(Checked(runnel::Model::Load(argv[3])), negative);
  std::printf("after, it is class %d; a sneaker is class %d\n", static_cast<int>(tuned),
              static_cast<int>(kSneaker));
  return tuned == kSneaker ? 0 : 1;
}
