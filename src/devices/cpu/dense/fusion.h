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

  virtual Edge output() const = 0;
  // May leave `output` without a value and the inputs as they were, as for empty tensors or shapes that do
  // not fit. The cluster's nodes then run one by one, which gives exactly their results and errors.
  virtual absl::Status Run(Context& context, std::span<Tensor> inputs, Tensor& output) const = 0;
};

// Nothing is claimed until Commit, so a copy can try a match and be dropped.
class Fusion {
 public:
  explicit Fusion(Claims& claims) : claims_(&claims) {}

  const Claims& claims() const { return *claims_; }
  const Node& node(int id) const { return claims_->node(id); }
  const Shape& shape(Edge edge) const { return claims_->graph().type(edge).shape; }
  const Tensor* constant(Edge edge) const { return claims_->graph().constant(edge); }
  // The value of a float32 constant with one element, which leaves the shape of `operand` as it is.
  std::optional<float> Scalar(Edge edge, Edge operand) const;

  // Lets Shape nodes go uncounted as uses. Only nodes that ClaimInnerShape knows may then be taken.
  void DeriveShapes() { derives_shapes_ = true; }
  bool derives_shapes() const { return derives_shapes_; }
  // An entry for each use of the elements.
  std::vector<int> Users(Edge edge) const;

  bool Has(int id) const;
  // Whether a node is pure, has one output and is in no cluster, this one included.
  bool IsFree(int id) const;
  // The free node that is the only use of `edge`, or -1.
  int SoleUser(Edge edge) const;
  // Whether a free node of that op computes `edge`, for one use alone.
  bool IsPrivate(Edge edge, std::string_view op) const;

  void Take(int id) { cluster_.nodes.push_back(id); }
  // Returns its position among the kernel's inputs. Each use has its own, so that a tensor with two uses is
  // never taken to be exclusive.
  int AddInput(Edge edge);
  void AddLabel(std::string_view part);
  // Counts `depth` multiplications and additions for each element of `result`, where the sizes are known.
  void AddProducts(Edge result, int64_t depth);

  void Commit(std::unique_ptr<const FastPath> path);

 private:
  bool IsDerived(int user) const;

  Claims* claims_;
  Cluster cluster_;
  bool derives_shapes_ = false;
};

}  // namespace runnel::cpu::dense
