// Spreading a dense kernel's work over threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "absl/status/status.h"
#include "runnel/extend/context.h"

namespace runnel::cpu::dense {

inline constexpr double kFlopsPerCopy = 32;  // What moving a float to new memory is worth.
// What loading a float is worth, where it is used only once.
inline constexpr double kFlopsPerLoad = 8;
// Reading or packing a right operand takes as long as multiplying so many rows by it.
inline constexpr double kRowsPerRead = 4;

// How many threads that much vector arithmetic is worth.
int ThreadsFor(const Context& context, double flops);

// Where part `index` starts, of `total` items in `parts` nearly equal parts.
constexpr int64_t PartStart(int64_t total, int64_t parts, int64_t index) {
  return index * (total / parts) + std::min(index, total % parts);
}

// Runs each task in [0, count), in parallel unless `threads` is 1, and stops early if the run is interrupted.
absl::Status RunTasks(const Context& context, int threads, int64_t count, FunctionRef<void(int64_t)> body);

// Memory that is lent to one task at a time.
struct Scratch {
  float* memory;
  // The task that had it last, or -1. A thread's tasks mostly follow each other, and may reuse their work.
  int64_t previous_task;
};
absl::Status RunTasks(const Context& context, int threads, int64_t count, int64_t scratch_floats,
                      FunctionRef<void(int64_t, Scratch)> body);

}  // namespace runnel::cpu::dense
