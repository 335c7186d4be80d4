#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runnel/extend/device.h"

namespace runnel::cpu {

// A cluster's nodes, run one at a time. A fused kernel hands it the inputs that break what the fusion
// assumes, such as an unknown size that turns out to be 1, and so gets the graph's exact results and errors.
class Unfused final : public Kernel {
 public:
  // The nodes are Whiles, composites or have portable kernels, and read only each other, the inputs and
  // constants.
  Unfused(const Graph& graph, const Cluster& cluster);
  explicit Unfused(const Graph& whole);

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override;

 private:
  struct Step {
    std::shared_ptr<const Kernel> kernel;
    std::shared_ptr<const Origin> origin;
    std::vector<int> inputs;
    int first_output = 0;
    int output_count = 0;
  };

  std::vector<Tensor> slots_;  // The inputs come first. Only the constants have values.
  std::vector<Step> steps_;
  std::vector<int> outputs_;
};

// An error of a node's portable kernel, under the node's name.
absl::Status AtOrigin(const Origin* origin, const absl::Status& status);

}  // namespace runnel::cpu
