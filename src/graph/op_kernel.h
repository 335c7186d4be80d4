// What an op does: its portable kernel and its rules. define.h makes one from a plain struct.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/dtypes.h"
#include "core/shapes.h"
#include "graph/attr_reader.h"
#include "graph/backward.h"
#include "graph/value.h"
#include "runnel/extend/graph.h"
#include "runnel/extend/kernel.h"

namespace runnel {

using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;

// What a shape rule knows of one input: a part when planning, and everything when running.
struct Operand {
  Operand(const Tensor& tensor) : dtype(tensor.dtype()), shape(tensor.shape()), value(&tensor) {}
  Operand(const TensorType& type, const Tensor* known, const Tensor* partly_known)
      : dtype(type.dtype),
        shape(type.shape),
        value(known),
        contents(type.contents.get()),
        partial(partly_known) {}

  // The elements of a short integer tensor, each if it is known; or nothing when not even their number is.
  std::optional<absl::InlinedVector<std::optional<int64_t>, 6>> Ints() const;
  // The shape that this integer vector spells. A known size that is negative is an error.
  absl::StatusOr<Shape> AsShape() const;

  DType dtype;
  const Shape& shape;
  const Tensor* value = nullptr;         // Null unless known.
  const TensorType* contents = nullptr;  // See TensorType. Always null when running.
  const Tensor* partial = nullptr;       // Read through Ints().
};
using Operands = std::span<const Operand>;

// What an op's Parse sees of its node. It sees no shapes, as it is not called again when they get better.
class NodeSpec : public AttrReader {
 public:
  NodeSpec(const Op& op, std::string_view name, std::vector<DType> inputs)
      : AttrReader(op == OpId::kHost ? op.As<op::Host>()->attrs : Attrs()),
        op_(op),
        name_(name),
        inputs_(std::move(inputs)) {}

  const Op& identity() const { return op_; }
  OpId id() const { return op_.id(); }
  std::string_view op() const { return op_.name(); }
  // A core op's struct. A host op has attributes instead.
  template <class T>
  const T& As() const {
    return *op_.As<T>();
  }
  // The source node's, with the calls that lead to it: the same in every plan, so it can key state.
  std::string_view name() const { return name_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  DType dtype(int input) const;

  // Throws unless the input's dtype is in the set, and returns it. The halves count as float32 if the op
  // widens.
  DType Expect(int input, DTypeSet allowed) const;
  void ExpectSame(int input, int other) const;

  // A core op declares its outputs in order; if it declares none it has one, of its first input's dtype.
  // A host op that has a signature has those, and need not declare them.
  void Output(DType dtype) { outputs_.push_back(dtype); }
  void NoOutputs() { has_no_outputs_ = true; }
  std::vector<DType> outputs() const;
  void set_signature_outputs(std::vector<DType> dtypes) { signature_outputs_ = std::move(dtypes); }

 private:
  const Op& op_;
  std::string_view name_;
  std::vector<DType> inputs_;
  std::vector<DType> outputs_;
  std::optional<std::vector<DType>> signature_outputs_;
  bool has_no_outputs_ = false;
};

// One node's portable kernel and rules, for its parameters and dtypes.
class OpKernel : public Kernel {
 public:
  // The output types arrive with their dtypes and unknown shapes.
  virtual absl::Status Infer(Operands inputs, std::span<TensorType> outputs) const = 0;
  // Values that equal the node's outputs and are cheaper, or none.
  virtual Values Simplify(const Values& inputs) const = 0;
  virtual void Grad(Backward& backward) const = 0;  // Only if has_gradient.
  // The node as core ops, for devices. Nothing where its inputs, whose shapes are static, do not allow that.
  virtual std::optional<Values> Decompose(const Values& /*inputs*/) const { return std::nullopt; }
  virtual bool has_decomposition() const { return false; }

  bool has_gradient = false;
  std::vector<DType> output_dtypes;
};

// Null for a structural node, a composite or a cluster.
inline const OpKernel* KernelOf(const Node& node) { return dynamic_cast<const OpKernel*>(node.kernel.get()); }

}  // namespace runnel
