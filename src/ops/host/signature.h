// The interfaces of TensorFlow's ops, which files rely on and do not hold.
//
// A line of signatures.inc is "Op|inputs|outputs|defaults|stateful". An input or output is name:TYPE, where
// TYPE is a dtype or the attribute that gives one, N*TYPE for a list of attribute N's length, or *T for the
// list of dtypes T; a leading & marks a TF1 reference. A default is name=kind:value, name=kind[]:a,b or
// name=[].
#pragma once

#include <string_view>
#include <vector>

#include "graph/value.h"

namespace runnel {

struct OpSignature {
  struct Argument {
    std::string_view name;
    bool is_ref = false;
    std::string_view count_attr;
    std::string_view type_attr;  // Empty when `dtype` is fixed.
    bool is_type_list = false;
    DType dtype = DType::kInvalid;
  };

  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  Attrs defaults;
  bool is_stateful = false;
};

// Null, or a StatusError, for an op that TensorFlow does not have.
const OpSignature* FindSignature(std::string_view op);
const OpSignature& SignatureOf(std::string_view op);

// For a custom op, whose signature then takes the place of any that TensorFlow has. Thread-safe.
void AddSignature(std::string op, OpSignature signature);
// Arguments as signatures.inc spells them, which must outlive the result.
std::vector<OpSignature::Argument> ParseArguments(std::string_view text);

// One dtype for each tensor that an argument stands for. These throw StatusError.
std::vector<DType> Expand(const OpSignature::Argument& argument, const OpSignature& signature,
                          const Attrs& attrs);
std::vector<DType> OutputDTypes(const OpSignature& signature, const Attrs& attrs);

// One named input of a signature, which may be a list.
struct InputGroup {
  std::string_view name;
  int start = 0;
  int count = 0;
};

// A signature applied to a node.
struct Binding {
  Attrs attrs;                     // With defaults, and with those that follow from the inputs.
  std::vector<InputGroup> groups;  // One for each of the signature's inputs.
  std::vector<DType> inputs;
  std::vector<DType> outputs;
};
// Throws unless the inputs have the number and dtypes that the attributes declare. A lowering, unlike a
// kernel, may pass a handle on in place of any dtype.
Binding Bind(const OpSignature& signature, const Attrs& attrs, const Values& inputs, bool is_kernel);

// A TF1 reference is a handle where the graph declares another dtype. This reads the variable, and leaves any
// other value as it is, the resources behind old ops' string handles included.
Value Dereference(Value value, DType declared);

}  // namespace runnel
