#include "server/metrics.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "runnel/extend/status.h"
#include "runnel/tensor_io.h"

namespace runnel::server {
namespace {

std::string Label(std::string_view name, std::string_view value) {
  return Cat(name, "=\"", absl::StrReplaceAll(Printable(value), {{"\\", "\\\\"}, {"\"", "\\\""}}), '"');
}

}  // namespace

// In microseconds. They are TensorFlow Serving's, so that a dashboard can join its figures with these.
const std::array<double, Metrics::Histogram::kBounds>& Metrics::Histogram::Bounds() {
  static const auto kValues = [] {
    std::array<double, kBounds> bounds{};
    for (int i = 0; i < kBounds; ++i) bounds[i] = 10 * std::pow(1.8, i);
    return bounds;
  }();
  return kValues;
}

void Metrics::Histogram::Add(Clock::duration time) {
  const double microseconds = std::chrono::duration<double, std::micro>(time).count();
  ++counts_[std::ranges::lower_bound(Bounds(), microseconds) - Bounds().begin()];
  sum_ += microseconds;
}

void Metrics::Histogram::AppendTo(std::string_view name, const std::string& labels, std::string& text) const {
  int64_t count = 0;
  for (int i = 0; i <= kBounds; ++i) {
    count += counts_[i];
    text += Cat(name, "_bucket{", labels, ',', Label("le", i < kBounds ? Cat(Bounds()[i]) : "+Inf"), "} ",
                count, '\n');
  }
  text +=
      Cat(name, "_sum{", labels, "} ", std::llround(sum_), '\n', name, "_count{", labels, "} ", count, '\n');
}

void Metrics::Record(const std::string& model, Route route, absl::StatusCode code, Clock::duration latency,
                     Clock::duration runtime) {
  const std::lock_guard lock(mutex_);
  ++counts_[{model, code}];
  if (code != absl::StatusCode::kOk) return;
  latencies_[{model, route.api, route.entrypoint}].Add(latency);
  runtimes_[{model, route.api}].Add(runtime);
}

std::string Metrics::ToPrometheus() const {
  constexpr std::string_view kCount = ":tensorflow:serving:request_count",
                             kLatency = ":tensorflow:serving:request_latency",
                             kRuntime = ":tensorflow:serving:runtime_latency";
  const std::lock_guard lock(mutex_);
  std::string text = Cat("# TYPE ", kCount, " counter\n");
  for (const auto& [key, count] : counts_)
    text += Cat(kCount, '{', Label("model_name", key.first), ',',
                Label("status", absl::StatusCodeToString(key.second)), "} ", count, '\n');
  text += Cat("# TYPE ", kLatency, " histogram\n");
  for (const auto& [key, histogram] : latencies_) {
    const auto& [model, api, entrypoint] = key;
    histogram.AppendTo(
        kLatency,
        Cat(Label("model_name", model), ',', Label("API", api), ',', Label("entrypoint", entrypoint)), text);
  }
  text += Cat("# TYPE ", kRuntime, " histogram\n");
  for (const auto& [key, histogram] : runtimes_)
    histogram.AppendTo(
        kRuntime,
        Cat(Label("model_name", key.first), ',', Label("API", key.second), ',', Label("runtime", "Runnel")),
        text);
  return text;
}

}  // namespace runnel::server
