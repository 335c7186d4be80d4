#include "frontends/tensorflow/source_node.h"

#include "core/dtypes.h"
#include "core/elements.h"

namespace runnel {

Value SourceNode::input(int position) const {
  const int count = static_cast<int>(inputs_.size());
  Require(position >= -count && position < count, "input ", position, " is missing");
  return inputs_[position < 0 ? position + count : position];
}

Values SourceNode::list(std::string_view name) const {
  for (const InputGroup& group : groups_) {
    if (group.name == name)
      return {inputs_.begin() + group.start, inputs_.begin() + group.start + group.count};
  }
  Throw(Internal(op_, " has no input ", name));
}

Value SourceNode::input(std::string_view name) const {
  const Values values = list(name);
  Require(values.size() == 1, "input ", name, " must be one tensor, but is ", values.size());
  return values.front();
}

const Tensor& SourceNode::constant(int position) const {
  const Tensor* value = input(position).constant();
  if (value == nullptr)
    Throw(Internal("the lowering of ", op_, " does not ask for input ", position, "'s value"));
  return *value;
}

std::vector<int64_t> SourceNode::ConstantInts(int position) const {
  const Tensor& value = constant(position);
  Require(kIntegers.contains(value.dtype()), "input ", position, " must hold integers, but is ",
          value.dtype());
  const Dims ints = IntsOf(value);
  return {ints.begin(), ints.end()};
}

int64_t SourceNode::ConstantInt(int position) const {
  const std::vector<int64_t> ints = ConstantInts(position);
  Require(ints.size() == 1, "input ", position, " must be one integer, but has shape ",
          constant(position).shape());
  return ints.front();
}

}  // namespace runnel
