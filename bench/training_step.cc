// Times a distributed SGD step on one thread of each rank, and prints a JSON line: training_step MODEL ROWS
#include <runnel/runnel.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <utility>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: mpirun -n RANKS training_step MODEL ROWS\n";
    return 2;
  }
  const runnel::Job job = runnel::Job::Join().value();
  const runnel::Model model = runnel::Model::Load(argv[1], {.session = {.threads = 1}}).value();
  const runnel::Plan step = runnel::CompileTrainingStep(
                                model, {.optimizer = runnel::Sgd{.learning_rate = 1e-9}, .distributed = true})
                                .value();
  runnel::Shape shape = step.inputs()[0].shape;
  shape[0] = std::atoi(argv[2]);
  const runnel::Tensor rows = runnel::Tensor::Zeros(step.inputs()[0].dtype, shape).value();
  runnel::Iterator batches = runnel::Dataset::FromTensors({rows}).Repeat().Iterate().value();

  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int round = 0; round < 5; ++round) {
    const auto start = std::chrono::steady_clock::now();
    runnel::TrainSteps(step, batches, 1).value();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  if (job.rank() > 0) return 0;
  std::cout << R"({"seconds": )" << best.count() << R"(, "gradient_bytes": [)";
  const char* separator = "";
  for (const runnel::TensorInfo& variable : runnel::TrainableVariables(model))
    std::cout << std::exchange(separator, ", ") << variable.shape.num_elements() * sizeof(float);
  std::cout << "]}\n";
}
