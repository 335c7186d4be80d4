// TensorFlow's graphs as their files have them: looking into one, joining several, and saving one that was
// built in C++.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/extend/attrs.h"
#include "runnel/graph_builder.h"
#include "runnel/model.h"

namespace runnel {

// The bytes of a GraphDef that TensorFlow and Model::Parse read. Each input, which needs a name and a dtype,
// is a placeholder, and each result a node with the name that `outputs` gives it. The function may use
// CallOp, Expr's operators and constants, but not CallPlan. A pullback of its own is not saved.
RUNNEL_API absl::StatusOr<std::string> ToGraphDef(GraphFunction function,
                                                  const std::vector<TensorInfo>& inputs,
                                                  const std::vector<std::string>& outputs);

class SourceGraph;

struct GraphDefNode {
  struct Input {
    int node;  // A position in the graph.
    int output;
  };
  struct Output {
    DType dtype;
    bool is_reference = false;  // To a TF1 variable.
  };

  std::string name;
  std::string op;
  std::string device;
  std::vector<Input> inputs;
  std::vector<int> control_inputs;
  std::vector<Output> outputs;  // None for an op that TensorFlow does not have.
};

// A cheap handle to an immutable graph, which need not be one that Runnel can run.
class RUNNEL_API GraphDef {
 public:
  struct ImportOptions {
    std::string prefix = {};          // For the new nodes' names.
    std::string default_device = {};  // For those that name none.
    // From a tensor of the new nodes, as "node:index", to the one of this graph that its readers get instead.
    std::map<std::string, std::string> input_map = {};
  };

  GraphDef() = default;  // Empty.
  explicit GraphDef(const Model& model);

  // This graph, followed by the nodes and functions of a binary GraphDef.
  absl::StatusOr<GraphDef> Import(std::string_view bytes, const ImportOptions& options) const;

  // This graph, followed by nodes for the gradient of the sum of `ys` with respect to each of `xs`, which is
  // the node "PREFIX/x_N". With `weights`, each of `ys` is first multiplied by one of them.
  absl::StatusOr<GraphDef> WithGradients(const std::string& prefix, const std::vector<std::string>& ys,
                                         const std::vector<std::string>& xs,
                                         const std::vector<std::string>& weights = {}) const;
  // A model of this graph, which must begin with all the nodes of `base`. The two share their variables,
  // tables and iterators.
  Model Extending(const Model& base) const;

  bool empty() const { return source_ == nullptr; }
  int node_count() const;
  GraphDefNode node(int position) const;
  absl::StatusOr<Attrs> AttrsOf(int position) const;  // With the op's defaults.
  // A placeholder's declared shape, or what follows from those.
  absl::StatusOr<Shape> ShapeOf(const std::string& tensor) const;
  std::string Serialize() const;

 private:
  std::shared_ptr<const SourceGraph> source_;
};

// A node as a program describes it.
struct NewNode {
  struct Input {
    std::string tensor;
    GraphDefNode::Output type;
  };

  std::string name;
  std::string op;
  std::string device = {};
  std::vector<std::vector<Input>> inputs = {};  // For each of the op's arguments, some of which are lists.
  std::vector<std::string> control_inputs = {};
  std::vector<Attrs::Entry> attrs = {};
  bool is_eager = false;  // Its inputs' dtypes then count for more than its attributes, as in TensorFlow.
};

struct CheckedNode {
  std::string graph_def;  // With that node alone. Several of them in a row are a GraphDef too.
  Attrs attrs;            // With the op's defaults, and those that follow from the inputs.
  std::vector<GraphDefNode::Output> outputs;
};

RUNNEL_API bool IsTensorFlowOp(std::string_view op);
// Checks the number and the dtypes of the inputs.
RUNNEL_API absl::StatusOr<CheckedNode> CheckNode(const NewNode& node);
// How many tensors a node with these attributes gives for one of its op's outputs.
RUNNEL_API absl::StatusOr<int> CountOutputs(const std::string& op, const Attrs& attrs,
                                            std::string_view output);

// The bytes of the MetaGraphDef that a model was loaded from, with its signatures.
RUNNEL_API std::string SerializeMetaGraph(const Model& model);

// From TensorFlow's number for a dtype. A quantized one gives the integers that store it.
RUNNEL_API absl::StatusOr<DType> DTypeFromTensorFlow(int number);

}  // namespace runnel
