#pragma once

#include <string_view>
#include <vector>

#include "graph/attr_reader.h"
#include "graph/builder.h"
#include "ops/host/signature.h"

namespace runnel {

// What a lowering sees of a TensorFlow node. The number and dtypes of its inputs already match the op's
// signature. Whether the op takes those dtypes at all is for the lowering, or the ops that it builds, to say.
class SourceNode : public AttrReader {
 public:
  SourceNode(Builder& builder, std::string_view op, Attrs attrs, Values inputs,
             std::vector<InputGroup> groups, std::vector<DType> outputs)
      : AttrReader(std::move(attrs)),
        builder_(builder),
        op_(op),
        inputs_(std::move(inputs)),
        groups_(std::move(groups)),
        outputs_(std::move(outputs)) {}

  Builder& builder() const { return builder_; }
  std::string_view op() const { return op_; }
  // With the calls that lead to it: the same in every plan, so it can key state.
  const std::string& name() const { return builder_.origin()->name; }

  // A TF1 reference arrives as its variable's value, except where the signature takes a reference: there
  // it is the variable's handle.
  const Values& inputs() const { return inputs_; }
  Value input(int position) const;  // Negative positions count from the end.
  Value input(std::string_view name) const;
  Values list(std::string_view name) const;
  // For an input that the lowering named in Needs::constants: its value, its integers, and its one integer.
  const Tensor& constant(int position) const;
  std::vector<int64_t> ConstantInts(int position) const;
  int64_t ConstantInt(int position) const;

  const std::vector<DType>& output_dtypes() const { return outputs_; }

 private:
  Builder& builder_;
  std::string_view op_;
  Values inputs_;
  std::vector<InputGroup> groups_;
  std::vector<DType> outputs_;
};

}  // namespace runnel
