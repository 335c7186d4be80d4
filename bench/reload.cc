// Loads, runs and drops a model many times, and fails if the process keeps growing: reload MODEL [TIMES]
#include <runnel/runnel.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>

namespace {

double ResidentMegabytes() {
  double size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * getpagesize() / 1e6;
}

absl::Status LoadAndRun(const std::string& path) {
  const absl::StatusOr<runnel::Model> model = runnel::Model::Load(path);
  if (!model.ok()) return model.status();
  const absl::StatusOr<runnel::Plan> plan = model->Compile();
  if (!plan.ok()) return plan.status();
  std::vector<runnel::Tensor> feeds;
  for (runnel::TensorInfo input : plan->inputs()) {
    for (int axis = 0; axis < input.shape.rank(); ++axis)
      input.shape[axis] = std::max<int64_t>(input.shape[axis], 1);
    const absl::StatusOr<runnel::Tensor> zeros = runnel::Tensor::Zeros(input.dtype, input.shape);
    if (!zeros.ok()) return zeros.status();
    feeds.push_back(*zeros);
  }
  return plan->RunInOrder(feeds).status();
}

}  // namespace

int main(int argc, char** argv) {
  constexpr int kWarmUp = 10;
  constexpr double kAllowedMegabytes = 16;
  const int times = argc > 2 ? std::atoi(argv[2]) : 200;
  if (argc < 2 || times <= kWarmUp) {
    std::cerr << "usage: reload MODEL [TIMES], with TIMES above " << kWarmUp << '\n';
    return 2;
  }
  double settled = 0;
  for (int done = 1; done <= times; ++done) {
    if (const absl::Status status = LoadAndRun(argv[1]); !status.ok()) {
      std::cerr << status << '\n';
      return 1;
    }
    if (done <= kWarmUp) settled = std::max(settled, ResidentMegabytes());
    if (done == 1 || done == kWarmUp || done % 50 == 0)
      std::cout << "after " << done << ": " << ResidentMegabytes() << " MB\n";
  }
  return ResidentMegabytes() < settled + kAllowedMegabytes ? 0 : 1;
}
