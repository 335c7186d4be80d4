// Runs the graphs that differential.py wrote, optimised and not, and prints a line for each that differs.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>
#include <vector>

#include "core/elements.h"
#include "core/status.h"
#include "runnel/model.h"

namespace runnel {
namespace {

constexpr std::string_view kTolerancePrefix = "tolerance/";
// The first round gets a plan for its shapes, and the others plans with unknown sizes. Coming back to the
// first shows any state that a run leaves behind.
constexpr int kRounds[] = {0, 1, 2, 0};

// The tolerance is relative to the largest value, since sums cancel.
absl::Status Compare(const Tensor& got, const Tensor& want, double tolerance) {
  if (got.dtype() != want.dtype() || got.shape() != want.shape())
    return Invalid(got.dtype(), got.shape(), " in place of ", want.dtype(), want.shape());
  double largest = 1;
  for (int64_t i = 0; i < want.size(); ++i) {
    if (std::isfinite(RealAt(want, i))) largest = std::max(largest, std::abs(RealAt(want, i)));
  }
  for (int64_t i = 0; i < want.size(); ++i) {
    const double a = RealAt(got, i), b = RealAt(want, i);
    if (a != b && !(std::isnan(a) && std::isnan(b)) && !(std::abs(a - b) <= tolerance * largest))
      return Invalid("element ", i, " of ", want.dtype(), want.shape(), " is ", a, " in place of ", b);
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> Open(const std::string& path, const Request& request, const SessionOptions& session) {
  ASSIGN_OR_RETURN(const Model model, Model::Load(path, {.session = session}));
  return model.Compile(request);
}

absl::Status Labelled(const absl::Status& status, std::string_view label) {
  return status.ok() ? status : Invalid(label, ": ", status.message());
}

absl::Status Replay(const std::string& stem, int threads) {
  ASSIGN_OR_RETURN(const Plan constants, Open(stem + ".data", {}, {.threads = 1, .optimize = false}));
  ASSIGN_OR_RETURN(const NamedTensors outputs, constants.Run({}));
  NamedTensors data;
  Request request;
  for (const auto& [tensor_name, tensor] : outputs) {
    const std::string name = tensor_name.substr(0, tensor_name.find(':'));
    data.Add(name, tensor);
    if (name.starts_with(kTolerancePrefix)) request.fetches.push_back(name.substr(kTolerancePrefix.size()));
  }
  ASSIGN_OR_RETURN(const Plan portable, Open(stem + ".pb", request, {.threads = 1, .optimize = false}));
  ASSIGN_OR_RETURN(const Plan optimized, Open(stem + ".pb", request, {.threads = threads}));

  for (const int round : kRounds) {
    std::vector<Tensor> feeds;
    for (const TensorInfo& input : portable.inputs()) {
      const Tensor* feed = data.Find(Cat(round, "/", input.name.substr(0, input.name.find(':'))));
      if (feed == nullptr) return Invalid("round ", round, " has no feed for ", input.name);
      feeds.push_back(*feed);
    }
    const auto slow = portable.RunInOrder(feeds), fast = optimized.RunInOrder(feeds);
    RETURN_IF_ERROR(Labelled(slow.status(), Cat("round ", round, ", portable")));
    RETURN_IF_ERROR(Labelled(fast.status(), Cat("round ", round, ", optimised")));
    for (size_t i = 0; i < request.fetches.size(); ++i) {
      const std::string key = Cat(round, "/", request.fetches[i]);
      const double tolerance = RealAt(*data.Find(Cat(kTolerancePrefix, request.fetches[i])), 0);
      const Tensor* answer = data.Find(key);
      if (answer != nullptr)
        RETURN_IF_ERROR(Labelled(Compare((*slow)[i], *answer, tolerance), Cat(key, ", portable")));
      const Tensor& want = answer != nullptr ? *answer : (*slow)[i];
      RETURN_IF_ERROR(Labelled(Compare((*fast)[i], want, tolerance), Cat(key, ", optimised")));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace runnel

int main(int argc, char** argv) {
  int failed = 0;
  for (int i = 1; i < argc; ++i) {
    const std::string stem = argv[i];
    // The seed's last digit decides, so that a graph runs alone as it did in a batch.
    const absl::Status status = runnel::Replay(stem, /*threads=*/stem.ends_with('3') ? 3 : 1);
    if (status.ok()) continue;
    std::cout << "FAIL " << stem << ": " << status.message() << '\n' << std::flush;
    failed = 1;
  }
  return failed;
}
