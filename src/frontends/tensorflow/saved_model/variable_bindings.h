// Which tensor of a checkpoint each of a model's variables gets, found without running the model's restore
// op.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "frontends/tensorflow/source_graph.h"

namespace runnel {
namespace proto {
class MetaGraphDef;
}

// A node that makes a variable.
struct VariableNode {
  static std::optional<VariableNode> From(const proto::NodeDef& node);

  std::string name;  // In the session's state, as SharedName in ops/state/resources.h gives it.
  DType dtype = DType::kInvalid;
  Shape shape;
  int stored_dtype = 0;  // As in Checkpoint::Entry.
};

struct VariableBinding {
  VariableNode variable;
  CheckpointItem item;
  bool must_fit = false;  // Whether another shape than the declared one is an error.
};
using VariableBindings = std::map<std::string, VariableBinding>;  // By the variable's name.

// The two nodes through which a graph restores itself.
struct Saver {
  // The one that `meta` names, or else the one that tf.train.Saver leaves in a bare graph.
  static std::optional<Saver> Find(const SourceGraph& source, const proto::MetaGraphDef& meta);

  std::string prefix_tensor;
  std::string restore_op;
};

// What the restore op does, provided that all it does is copy tensors from the checkpoint to variables.
std::optional<VariableBindings> BindBySaver(const SourceGraph& source, const Saver& saver);

// For a graph without a saver: each variable that the checkpoint has under its node's name.
VariableBindings BindByName(const SourceGraph& source, const Checkpoint& checkpoint);

// A variable that a SavedModel's graph passes to one of its functions, with its number in the object graph.
struct CapturedVariable {
  VariableNode variable;
  const proto::NodeDef* node = nullptr;
  int object = 0;
};
std::vector<CapturedVariable> CapturedVariables(const SourceGraph& source, const proto::MetaGraphDef& meta);

// Adds the variables that a SavedModel's functions capture and `bindings` lacks. Keras 3 has its restore op
// set copies of them instead.
absl::Status BindByObjectGraph(const SourceGraph& source, const proto::MetaGraphDef& meta,
                               const Checkpoint& checkpoint, Context& context, VariableBindings& bindings);

}  // namespace runnel
