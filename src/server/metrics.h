// Counts and times of requests, under TensorFlow Serving's names.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

#include "absl/status/status.h"
#include "server/settings.h"

namespace runnel::server {

// The labels of a kind of request. They are literals.
struct Route {
  std::string_view api;         // "Predict".
  std::string_view entrypoint;  // "REST" or "GRPC".
};

// Thread-safe.
class Metrics {
 public:
  void Record(const std::string& model, Route route, absl::StatusCode code, Clock::duration latency,
              Clock::duration runtime);
  std::string ToPrometheus() const;

 private:
  class Histogram {
   public:
    void Add(Clock::duration time);
    void AppendTo(std::string_view name, const std::string& labels, std::string& text) const;

   private:
    static constexpr int kBounds = 33;
    static const std::array<double, kBounds>& Bounds();

    std::array<int64_t, kBounds + 1> counts_{};
    double sum_ = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::pair<std::string, absl::StatusCode>, int64_t> counts_;
  std::map<std::tuple<std::string, std::string_view, std::string_view>, Histogram> latencies_;
  std::map<std::pair<std::string, std::string_view>, Histogram> runtimes_;
};

}  // namespace runnel::server
