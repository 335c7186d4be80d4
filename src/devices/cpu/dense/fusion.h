// Gathering nodes into a cluster around one fast kernel.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "devices/cpu/claims.h"

namespace runnel::cpu::dense {

class FastPath {
 public:
  virtual ~FastPath() = default;

  // May leave `output` without a value and the inputs as they were, as for empty tensors or shapes that do
  // not fit. The cluster's nodes then run one by one, which gives exactly their results and errors.
  virtual absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const = 0;
};

// Nothing is claimed until Commit, so a copy can try a match and be dropped.
class Fusion : public NodeGroup {
 public:
  explicit Fusion(Claims& claims) : Fusion(claims, NodeGroup(claims)) {}
  Fusion(Claims& claims, NodeGroup group) : NodeGroup(std::move(group)), claims_(&claims) {}

  void AddLabel(std::string_view part);
  // Counts `depth` multiplications and additions for each element of `result`, where the sizes are known.
  void AddProducts(const Shape& result, int64_t depth);

  // Claims the nodes, and any Shape nodes of the values that they hide.
  void Commit(Edge output, std::unique_ptr<const FastPath> path);

 private:
  Claims* claims_;
  std::string label_;
  double flops_ = 0;
};

}  // namespace runnel::cpu::dense
