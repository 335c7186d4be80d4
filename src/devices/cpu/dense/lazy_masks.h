// The masks of a long attention, computed for some queries at a time. Whole, they would grow with the square
// of the length.
#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "devices/cpu/dense/fusion.h"

namespace runnel::cpu::dense {

class LazyMasks {
 public:
  // Adds an Attention's inputs to the fusion. For those that are large masks, it takes the elementwise nodes
  // that compute them, and adds what those read after the others. Null if there is no such mask.
  static std::unique_ptr<LazyMasks> Match(Fusion& fusion, const Node& attention);

  // Puts those rows of each mask in its place among the kernel's inputs. A mask may come in any shape that
  // broadcasts to that part of the scores.
  absl::Status Compute(Context& context, int64_t first, int64_t count, std::span<Tensor> inputs) const;
  bool Has(int input) const;

 private:
  absl::StatusOr<const Kernel*> Compiled(Context& context) const;

  std::vector<int> masks_;  // Their positions among the inputs.
  int first_source_ = 0;
  std::shared_ptr<const Graph> formula_;  // From the sources to the masks.
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Kernel> kernel_;
};

}  // namespace runnel::cpu::dense
