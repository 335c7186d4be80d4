// A core or host op as the graph sees it. define.h makes one from a plain struct.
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
  NodeSpec(std::string_view op, std::string_view name, Attrs attrs, std::vector<DType> inputs)
      : AttrReader(std::move(attrs)), op_(op), name_(name), inputs_(std::move(inputs)) {}

  std::string_view op() const { return op_; }
  // The source node's, with the calls that lead to it: the same in every plan, so it can key state.
  std::string_view name() const { return name_; }
  int input_count() const { return static_cast<int>(inputs_.size()); }
  DType dtype(int input) const;

  // Throws unless the input's dtype is in the set, and returns it. The halves count as float32 if the op
  // widens.
  DType Expect(int input, DTypeSet allowed) const;
  void ExpectSame(int input, int other) const;

  // A core op declares its outputs in order; if it declares none it has one, of its first input's dtype.
  // A host op has those of TensorFlow's signature, and need not declare them.
  void Output(DType dtype) { outputs_.push_back(dtype); }
  void NoOutputs() { has_no_outputs_ = true; }
  std::vector<DType> outputs() const;
  void set_signature_outputs(std::vector<DType> dtypes) { signature_outputs_ = std::move(dtypes); }

 private:
  std::string_view op_;
  std::string_view name_;
  std::vector<DType> inputs_;
  std::vector<DType> outputs_;
  std::optional<std::vector<DType>> signature_outputs_;
  bool has_no_outputs_ = false;
};

struct OpTraits {
  Effect effect = Effect::kNone;
  // 16-bit float inputs are cast to float32 before the op, and its float32 outputs are cast back.
  bool widens = false;
  // One output, each element of which depends only on the inputs' elements at its place, after broadcasting.
  bool elementwise = false;
  // Costs far more than its tensors' sizes suggest, as a decoder does, and is worth a thread of its own.
  bool slow = false;
};

class Op;

struct OpDef {
  std::string name;
  OpTraits traits;
  bool is_host = false;  // It is the TensorFlow op of this name, with that op's signature.
  bool has_gradient = false;
  std::shared_ptr<Op> (*parse)(NodeSpec&) = nullptr;
};

// One node's op, with its attributes parsed.
class Op : public Kernel {
 public:
  // The output types arrive with their dtypes and unknown shapes.
  virtual absl::Status Infer(Operands inputs, std::span<TensorType> outputs) const = 0;
  // Values that equal the node's outputs and are cheaper, or none.
  virtual Values Simplify(const Values& inputs) const = 0;
  virtual void Grad(Backward& backward) const = 0;  // Only if def->has_gradient.

  const OpDef* def = nullptr;
  std::vector<DType> output_dtypes;
};

// The op of a node that has not been placed on a device; null for a structural one.
inline const Op* OpOf(const Node& node) { return dynamic_cast<const Op*>(node.kernel.get()); }

}  // namespace runnel
