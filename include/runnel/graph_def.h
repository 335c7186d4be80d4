// TensorFlow's graphs as their files have them: looking into one, joining several, and saving one that was
// built in C++.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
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
  };

  GraphDef() = default;  // Empty.
  explicit GraphDef(const Model& model);

  // This graph, followed by the nodes and functions of a binary GraphDef.
  absl::StatusOr<GraphDef> Import(std::string_view bytes, const ImportOptions& options) const;

  bool empty() const { return source_ == nullptr; }
  int node_count() const;
  GraphDefNode node(int position) const;
  // A placeholder's declared shape, or what follows from those.
  absl::StatusOr<Shape> ShapeOf(const std::string& tensor) const;
  std::string Serialize() const;

 private:
  std::shared_ptr<const SourceGraph> source_;
};

// The bytes of the MetaGraphDef that a model was loaded from, with its signatures.
RUNNEL_API std::string SerializeMetaGraph(const Model& model);

// From TensorFlow's number for a dtype. A quantized one gives the integers that store it.
RUNNEL_API absl::StatusOr<DType> DTypeFromTensorFlow(int number);

}  // namespace runnel
