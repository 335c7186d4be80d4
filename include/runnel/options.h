// Settings for a session (a loaded model or pipeline) and for one run.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace runnel {

// What the factors of float32 matrix products and convolutions may be rounded to. Their results stay float32.
// docs/precision.md says what each costs.
enum class Precision : uint8_t { kFloat32, kBFloat16, kInt8, kInt4 };

class SharedResources;

struct SessionOptions {
  // Threads that compute, the caller's included: 1 starts none, and 0 means one for each usable processor.
  int threads = 0;
  // False runs the portable kernels alone, with no rewrite that is there only for speed.
  bool optimize = true;
  // The device that is offered each graph first. What it leaves runs on the CPU.
  std::string device = "cpu";
  // Shared libraries that add devices or ops.
  std::vector<std::string> plugins;
  // The most bytes that the session's tensors may hold at once; 0 means what the process may use.
  int64_t max_memory = 0;
  // A graph's ops write only below the working folder and below these.
  std::vector<std::string> allow_write;
  // When strict, a graph's ops read only below the model's folder and `allow_read`.
  bool strict = false;
  std::vector<std::string> allow_read;
  // A permission: hardware that gains nothing from a lower one keeps to float32.
  Precision precision = Precision::kFloat32;
  // The most nodes that may be made while building one graph, with its calls inlined.
  int64_t max_nodes = 8'000'000;
  // Checks the graph after each pass, which finds faults in Runnel or in a device, and slows planning.
  bool verify = false;
  // For the device to read. The TPU's are in docs/tpu.md.
  std::map<std::string, std::string> device_options = {};
  // Where a graph overrides a gradient, as tf.custom_gradient does, but the file lacks the function, takes
  // the gradient of the ops inside. Otherwise differentiating there is NOT_FOUND.
  bool allow_unsaved_gradients = false;
  // False takes the working folder out of the places that a graph's ops may write, or read when strict.
  bool allow_working_folder = true;
  // Threads and a memory budget that several sessions share, in place of `threads` and `max_memory`.
  std::shared_ptr<SharedResources> resources = {};
};

class Profile;

struct RunOptions {
  // A run that is still going then fails with DEADLINE_EXCEEDED.
  std::optional<std::chrono::steady_clock::time_point> deadline;
  // Set it, from any thread or a signal handler, and the run fails with CANCELLED. It must outlive the run.
  const std::atomic<bool>* cancel = nullptr;
  // Gets the time of each kernel that the run executes. It must outlive the run.
  Profile* profile = nullptr;
  // Computes on the calling thread alone, which leaves the session's other threads to more urgent runs.
  bool serial = false;
};

}  // namespace runnel
