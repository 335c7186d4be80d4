// Where the time of runs goes. Pass one in RunOptions.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "runnel/export.h"

namespace runnel {

// Thread-safe. It adds up over any number of runs.
class RUNNEL_API Profile {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // The sums for one kernel.
  struct Row {
    std::string node;    // The model's own name for the first node that it computes.
    std::string kernel;  // An op, or a fused pattern such as "conv+bias+relu".
    int64_t calls = 0;
    double seconds = 0;
    double flops = 0;  // 0 when unknown.
    double bytes = 0;  // Of its inputs and outputs; packed weights are not counted.
  };

  // What rounding to the session's precision costs one layer, on the inputs that it was given.
  struct Loss {
    std::string node;
    double error = 0;  // The length of the difference from float32's results, over the length of those.
  };

  // With `measures_losses`, each layer that rounds is also run in float32, so the times mean nothing.
  explicit Profile(bool measures_losses = false);
  ~Profile();

  void Record(std::string_view node, std::string_view kernel, Time start, Time end, double flops,
              double bytes);

  bool measures_losses() const;
  void RecordLoss(std::string_view node, double squared_error, double squared_length);

  std::vector<Row> rows() const;     // The slowest first.
  std::vector<Loss> losses() const;  // The largest first.
  // The first 200,000 calls, in the JSON trace format that Perfetto and chrome://tracing open.
  absl::Status WriteTrace(const std::string& path) const;

 private:
  struct Records;
  std::unique_ptr<Records> records_;
};

}  // namespace runnel
