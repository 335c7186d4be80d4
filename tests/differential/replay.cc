// Runs the graphs that differential.py wrote, optimised and not. Prints a "FAIL" line for each that differs,
// and then "COUNT" lines that say how much was compared.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "api/plan_impl.h"
#include "bounds.h"
#include "core/elements.h"
#include "core/status.h"
#include "runnel/profile.h"

namespace runnel::differential {
namespace {

using Counts = std::map<std::string, int64_t>;

constexpr std::string_view kTolerancePrefix = "tolerance/";
// The first round gets a plan for its shapes, and the others plans with unknown sizes. Coming back to the
// first shows any state that a run leaves behind.
constexpr int kRounds[] = {0, 1, 2, 0};

// Zero asks for the very same number.
absl::Status Compare(const Tensor& got, const Tensor& want, FunctionRef<double(int64_t)> radius_of) {
  if (got.dtype() != want.dtype() || got.shape() != want.shape())
    return Invalid(got.dtype(), got.shape(), " in place of ", want.dtype(), want.shape());
  for (int64_t i = 0; i < want.size(); ++i) {
    const double a = RealAt(got, i), b = RealAt(want, i), radius = radius_of(i);
    const bool is_same = std::isnan(b) ? std::isnan(a) : a == b && std::signbit(a) == std::signbit(b);
    if (is_same || radius == kUndetermined || (radius > 0 && std::abs(a - b) <= radius)) continue;
    return Invalid("element ", i, " of ", want.dtype(), want.shape(),
                   absl::StrFormat(" is %.9g in place of %.9g within %.3g", a, b, radius));
  }
  return absl::OkStatus();
}

// For tame values. The tolerance is relative to the largest one, so it stays small through any number of
// layers.
absl::Status CompareWhole(const Tensor& got, const Tensor& want, double tolerance) {
  double largest = 1;
  for (int64_t i = 0; i < want.size(); ++i) {
    if (std::isfinite(RealAt(want, i))) largest = std::max(largest, std::abs(RealAt(want, i)));
  }
  return Compare(got, want, [&](int64_t /*i*/) { return tolerance * largest; });
}

absl::Status CompareExactly(const Tensor& got, const Tensor& want) {
  return Compare(got, want, [](int64_t /*i*/) { return 0.0; });
}

absl::StatusOr<Plan> Open(const std::string& path, const Request& request, const SessionOptions& session) {
  ASSIGN_OR_RETURN(const Model model, Model::Load(path, {.session = session}));
  return model.Compile(request);
}

absl::Status Labelled(const absl::Status& status, std::string_view label) {
  return status.ok() ? status : Invalid(label, ": ", status.message());
}

// Empty when the graph's path is undetermined.
absl::StatusOr<std::vector<Bounded>> BoundsOf(const Plan& portable, const std::vector<Tensor>& feeds) {
  Context context(portable.impl().session->environment());
  std::vector<TensorType> types;
  std::vector<Bounded> args;
  for (const Tensor& feed : feeds) {
    types.push_back({feed.dtype(), feed.shape()});
    args.push_back(Bounded::Exact(feed));
  }
  ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph, portable.impl().callable.Build(types, context));
  try {
    return RunWithBounds(context, *graph, std::move(args));
  } catch (const StatusError& error) {
    if (absl::IsAborted(error.status())) return std::vector<Bounded>();
    return error.status();
  }
}

class Replay {
 public:
  explicit Replay(Counts& counts) : counts_(counts) {}

  absl::Status Run(const std::string& stem) {
    ASSIGN_OR_RETURN(const Plan constants, Open(stem + ".data", {}, {.threads = 1, .optimize = false}));
    ASSIGN_OR_RETURN(const NamedTensors outputs, constants.Run({}));
    for (const auto& [tensor_name, tensor] : outputs) {
      const std::string name = tensor_name.substr(0, tensor_name.find(':'));
      data_.Add(name, tensor);
      if (name.starts_with(kTolerancePrefix))
        request_.fetches.push_back(name.substr(kTolerancePrefix.size()));
    }
    ASSIGN_OR_RETURN(const Plan portable, Open(stem + ".pb", request_, {.threads = 1, .optimize = false}));
    std::vector<Plan> optimized;
    // The seed's last digit decides, so that a graph runs alone as it did in a batch.
    for (const int threads : stem.ends_with('3') ? std::vector{1, 3} : std::vector{1}) {
      ASSIGN_OR_RETURN(Plan plan, Open(stem + ".pb", request_, {.threads = threads}));
      optimized.push_back(std::move(plan));
    }
    for (const int round : kRounds)
      RETURN_IF_ERROR(Labelled(RunRound(round, portable, optimized), Cat("round ", round)));
    for (const Profile::Row& row : profile_.rows()) {
      for (const absl::string_view part : absl::StrSplit(row.kernel, '+'))
        ++counts_[Cat("kernel ", ToStd(part))];
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RunRound(int round, const Plan& portable, const std::vector<Plan>& optimized) {
    std::vector<Tensor> feeds;
    for (const TensorInfo& input : portable.inputs()) {
      const Tensor* feed = data_.Find(Cat(round, "/", input.name.substr(0, input.name.find(':'))));
      if (feed == nullptr) return Invalid("there is no feed for ", input.name);
      feeds.push_back(*feed);
    }
    if (const Tensor* code = data_.Find(Cat(round, "/error"))) {
      const auto expected = static_cast<absl::StatusCode>(IntAt(*code, 0));
      RETURN_IF_ERROR(Labelled(ExpectError(portable, feeds, expected), "portable"));
      return Labelled(ExpectError(optimized[0], feeds, expected), "optimised");
    }
    const auto slow = portable.RunInOrder(feeds),
               fast = optimized[0].RunInOrder(feeds, {.profile = &profile_});
    const auto shared = optimized.back().RunInOrder(feeds);
    RETURN_IF_ERROR(Labelled(slow.status(), "portable"));
    RETURN_IF_ERROR(Labelled(fast.ok() ? shared.status() : fast.status(), "optimised"));
    if (!bounds_.contains(round)) {
      ASSIGN_OR_RETURN(bounds_[round], BoundsOf(portable, feeds));
    }
    for (size_t i = 0; i < request_.fetches.size(); ++i) {
      const std::string& name = request_.fetches[i];
      RETURN_IF_ERROR(Labelled(CompareExactly((*shared)[i], (*fast)[i]), name + ", run again"));
      RETURN_IF_ERROR(Labelled(Check(round, i, (*slow)[i], (*fast)[i]), name));
    }
    return absl::OkStatus();
  }

  absl::Status ExpectError(const Plan& plan, const std::vector<Tensor>& feeds, absl::StatusCode expected) {
    RunOptions run;
    if (expected == absl::StatusCode::kDeadlineExceeded)
      run.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(20);
    const absl::Status status = plan.RunInOrder(feeds, run).status();
    ++counts_["errors"];
    // A graph that must fail in two ways may show either.
    const bool is_known = absl::IsInvalidArgument(status) || status.code() == expected;
    return is_known ? absl::OkStatus()
                    : Invalid(status.ok() ? "a result" : status.ToString(), " in place of an error");
  }

  absl::Status Check(int round, size_t output, const Tensor& slow, const Tensor& fast) {
    const std::string& name = request_.fetches[output];
    const double tolerance = RealAt(*data_.Find(Cat(kTolerancePrefix, name)), 0);
    const Tensor* answer = data_.Find(Cat(round, "/", name));
    if (answer != nullptr) RETURN_IF_ERROR(Labelled(CompareWhole(slow, *answer, tolerance), "portable"));
    RETURN_IF_ERROR(CompareWhole(fast, answer != nullptr ? *answer : slow, tolerance));

    counts_["elements"] += slow.size();
    if (bounds_[round].empty()) return absl::OkStatus();
    const Bounded& bounded = bounds_[round][output];
    RETURN_IF_ERROR(
        Labelled(CompareExactly(slow, bounded.value), "portable, against its kernels one by one"));
    const auto count = [&](double radius) {
      return std::count(bounded.radii.begin(), bounded.radii.end(), radius);
    };
    counts_["exact"] += count(0);
    counts_["bounded"] += slow.size() - count(0) - count(kUndetermined);
    return Compare(fast, slow, [&](int64_t i) { return bounded.radii[i]; });
  }

  Counts& counts_;
  NamedTensors data_;
  Request request_;
  Profile profile_;
  std::map<int, std::vector<Bounded>> bounds_;  // By round.
};

}  // namespace
}  // namespace runnel::differential

int main(int argc, char** argv) {
  int failed = 0;
  runnel::differential::Counts counts;
  for (int i = 1; i < argc; ++i) {
    const absl::Status status = runnel::differential::Replay(counts).Run(argv[i]);
    if (status.ok()) continue;
    std::cout << "FAIL " << argv[i] << ": " << status.message() << '\n' << std::flush;
    failed = 1;
  }
  for (const auto& [name, count] : counts) std::cout << "COUNT " << count << ' ' << name << '\n';
  return failed;
}
