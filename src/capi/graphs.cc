
#include <algorithm>

#include "capi/objects.h"

struct TF_ImportGraphDefOptions : runnel::GraphDef::ImportOptions {};

namespace runnel::capi {
namespace {

constexpr TF_DataType kReferenceOffset = 100;  // From a dtype's number to that of a TF1 reference to one.

absl::Status ImportGraph(GraphState& graph, const TF_Buffer& bytes, const GraphDef::ImportOptions& options) {
  const std::lock_guard lock(graph.mutex);
  ASSIGN_OR_RETURN(GraphDef whole,
                   graph.source.Import({static_cast<const char*>(bytes.data), bytes.length}, options));
  graph.Extend(std::move(whole));
  return absl::OkStatus();
}

absl::StatusOr<Shape> ShapeOf(GraphState& graph, TF_Output output) {
  std::unique_lock lock(graph.mutex);
  const GraphDef source = graph.source;
  lock.unlock();
  return source.ShapeOf(NameOf(output));
}

}  // namespace

std::string NameOf(TF_Output output) { return Cat(output.oper->name, ':', output.index); }

void GraphState::Extend(GraphDef whole) {
  const auto first = static_cast<int>(operations.size());
  std::vector<GraphDefNode> nodes;
  for (int id = first; id < whole.node_count(); ++id) {
    const GraphDefNode& node = nodes.emplace_back(whole.node(id));
    TF_Operation& added = operations.emplace_back(TF_Operation{node.name, node.op, node.device});
    by_name[added.name] = &added;
    for (const auto [dtype, is_reference] : node.outputs)
      added.output_types.push_back(static_cast<TF_DataType>(dtype) + (is_reference ? kReferenceOffset : 0));
    added.consumers.resize(added.output_types.size());
  }
  // A node may come before its inputs.
  for (int id = first; id < whole.node_count(); ++id) {
    for (const auto [node, output] : nodes[id - first].inputs) {
      TF_Operation& producer = operations[node];
      operations[id].inputs.push_back({&producer, output});
      if (output < std::ssize(producer.consumers)) ++producer.consumers[output];
    }
    for (const int control : nodes[id - first].control_inputs)
      operations[id].control_inputs.push_back(&operations[control]);
  }
  source = std::move(whole);
}

}  // namespace runnel::capi

using runnel::capi::Report;

TF_Graph* TF_NewGraph() { return new TF_Graph; }
void TF_DeleteGraph(TF_Graph* graph) { delete graph; }

TF_ImportGraphDefOptions* TF_NewImportGraphDefOptions() { return new TF_ImportGraphDefOptions; }
void TF_DeleteImportGraphDefOptions(TF_ImportGraphDefOptions* options) { delete options; }
void TF_ImportGraphDefOptionsSetPrefix(TF_ImportGraphDefOptions* options, const char* prefix) {
  options->prefix = prefix;
}
void TF_ImportGraphDefOptionsSetDefaultDevice(TF_ImportGraphDefOptions* options, const char* device) {
  options->default_device = device;
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def,
                            const TF_ImportGraphDefOptions* options, TF_Status* status) {
  Report(status, [&] { return runnel::capi::ImportGraph(*graph->state, *graph_def, *options); });
}

void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status) {
  const std::lock_guard lock(graph->state->mutex);
  const auto& source = graph->state->source;
  Report(status, [&] { return runnel::capi::Fill(*graph_def, source.Serialize()); });
}

TF_Operation* TF_GraphOperationByName(TF_Graph* graph, const char* name) {
  const std::lock_guard lock(graph->state->mutex);
  const auto found = graph->state->by_name.find(name);
  return found == graph->state->by_name.end() ? nullptr : found->second;
}

TF_Operation* TF_GraphNextOperation(TF_Graph* graph, size_t* position) {
  const std::lock_guard lock(graph->state->mutex);
  return *position < graph->state->operations.size() ? &graph->state->operations[(*position)++] : nullptr;
}

int TF_GraphGetTensorNumDims(TF_Graph* graph, TF_Output output, TF_Status* status) {
  int rank = -1;
  Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const runnel::Shape shape, runnel::capi::ShapeOf(*graph->state, output));
    rank = shape.rank();
    return absl::OkStatus();
  });
  return rank;
}

void TF_GraphGetTensorShape(TF_Graph* graph, TF_Output output, int64_t* sizes, int rank, TF_Status* status) {
  Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const runnel::Shape shape, runnel::capi::ShapeOf(*graph->state, output));
    if (shape.rank() != rank) return runnel::Invalid("the tensor's rank is ", shape.rank(), ", not ", rank);
    std::copy(shape.begin(), shape.end(), sizes);
    return absl::OkStatus();
  });
}

const char* TF_OperationName(TF_Operation* oper) { return oper->name.c_str(); }
const char* TF_OperationOpType(TF_Operation* oper) { return oper->op.c_str(); }
const char* TF_OperationDevice(TF_Operation* oper) { return oper->device.c_str(); }
int TF_OperationNumOutputs(TF_Operation* oper) { return static_cast<int>(oper->output_types.size()); }

TF_DataType TF_OperationOutputType(TF_Output output) {
  return output.index < TF_OperationNumOutputs(output.oper) ? output.oper->output_types[output.index] : 0;
}

int TF_OperationOutputNumConsumers(TF_Output output) {
  return output.index < TF_OperationNumOutputs(output.oper) ? output.oper->consumers[output.index] : 0;
}

int TF_OperationNumInputs(TF_Operation* oper) { return static_cast<int>(oper->inputs.size()); }
TF_Output TF_OperationInput(TF_Input input) { return input.oper->inputs[input.index]; }
TF_DataType TF_OperationInputType(TF_Input input) { return TF_OperationOutputType(TF_OperationInput(input)); }
int TF_OperationNumControlInputs(TF_Operation* oper) { return static_cast<int>(oper->control_inputs.size()); }

int TF_OperationGetControlInputs(TF_Operation* oper, TF_Operation** inputs, int room) {
  std::copy_n(oper->control_inputs.begin(), std::min(room, TF_OperationNumControlInputs(oper)), inputs);
  return TF_OperationNumControlInputs(oper);
}
