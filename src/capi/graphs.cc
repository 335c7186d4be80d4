// Importing graphs, and looking into them.
#include <algorithm>

#include "capi/objects.h"

struct TF_ImportGraphDefOptions : runnel::GraphDef::ImportOptions {};

namespace runnel::capi {
namespace {

constexpr TF_DataType kReferenceOffset = 100;  // From a dtype's number to that of a TF1 reference to one.

absl::Status ImportGraph(GraphState& graph, const TF_Buffer& bytes, const GraphDef::ImportOptions& options) {
  const std::lock_guard lock(graph.mutex);
  ASSIGN_OR_RETURN(GraphDef whole, graph.Whole());
  ASSIGN_OR_RETURN(whole, whole.Import({static_cast<const char*>(bytes.data), bytes.length}, options));
  graph.Extend(std::move(whole));
  return absl::OkStatus();
}

absl::StatusOr<Shape> ShapeOf(GraphState& graph, TF_Output output) {
  ASSIGN_OR_RETURN(const GraphDef source, graph.Snapshot());
  return source.ShapeOf(NameOf(output));
}

}  // namespace

std::string NameOf(TF_Output output) { return Cat(output.oper->name, ':', output.index); }

TF_Operation& GraphState::Append(TF_Operation added) {
  added.consumers.resize(added.outputs.size());
  TF_Operation& placed = operations.emplace_back(std::move(added));
  by_name[placed.name] = &placed;
  return placed;
}

void GraphState::Connect(TF_Operation& consumer) {
  for (int input = 0; input < std::ssize(consumer.inputs); ++input) {
    const auto [producer, output] = consumer.inputs[input];
    if (output < std::ssize(producer->consumers)) producer->consumers[output].push_back({&consumer, input});
  }
}

void GraphState::Extend(GraphDef whole) {
  const auto first = static_cast<int>(operations.size());
  std::vector<GraphDefNode> nodes;
  for (int id = first; id < whole.node_count(); ++id) {
    const GraphDefNode& node = nodes.emplace_back(whole.node(id));
    Append({this, id, node.name, node.op, node.device, {}, {}, node.outputs});
  }
  // A node may come before its inputs.
  for (int id = first; id < whole.node_count(); ++id) {
    for (const auto [node, output] : nodes[id - first].inputs)
      operations[id].inputs.push_back({&operations[node], output});
    for (const int control : nodes[id - first].control_inputs)
      operations[id].control_inputs.push_back(&operations[control]);
    Connect(operations[id]);
  }
  source_ = std::move(whole);
}

TF_Operation& GraphState::Add(TF_Operation added, std::string_view graph_def) {
  pending_ += graph_def;
  TF_Operation& placed = Append(std::move(added));
  Connect(placed);
  return placed;
}

absl::StatusOr<GraphDef> GraphState::Whole() {
  if (pending_.empty()) return source_;
  ASSIGN_OR_RETURN(source_, source_.Import(pending_, {}));
  pending_ = {};
  return source_;
}

absl::StatusOr<GraphDef> GraphState::Snapshot() {
  const std::lock_guard lock(mutex);
  return Whole();
}

absl::StatusOr<Attrs> GraphState::AttrsOf(TF_Operation& oper) {
  const std::lock_guard lock(mutex);
  if (!oper.attrs) {
    ASSIGN_OR_RETURN(oper.attrs, source_.AttrsOf(oper.position));
  }
  return *oper.attrs;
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

void TF_ImportGraphDefOptionsAddInputMapping(TF_ImportGraphDefOptions* options, const char* name, int index,
                                             TF_Output replacement) {
  options->input_map[runnel::Cat(name, ':', index)] = runnel::capi::NameOf(replacement);
}

void TF_GraphImportGraphDef(TF_Graph* graph, const TF_Buffer* graph_def,
                            const TF_ImportGraphDefOptions* options, TF_Status* status) {
  Report(status, [&] { return runnel::capi::ImportGraph(*graph->state, *graph_def, *options); });
}

void TF_GraphToGraphDef(TF_Graph* graph, TF_Buffer* graph_def, TF_Status* status) {
  Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const runnel::GraphDef source, graph->state->Snapshot());
    return runnel::capi::Fill(*graph_def, source.Serialize());
  });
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
int TF_OperationNumOutputs(TF_Operation* oper) { return static_cast<int>(oper->outputs.size()); }

TF_DataType TF_OperationOutputType(TF_Output output) {
  if (output.index >= TF_OperationNumOutputs(output.oper)) return 0;
  const auto [dtype, is_reference] = output.oper->outputs[output.index];
  return static_cast<TF_DataType>(dtype) + (is_reference ? runnel::capi::kReferenceOffset : 0);
}

int TF_OperationOutputConsumers(TF_Output output, TF_Input* consumers, int room) {
  if (output.index >= TF_OperationNumOutputs(output.oper)) return 0;
  const std::lock_guard lock(output.oper->graph->mutex);
  const std::vector<TF_Input>& all = output.oper->consumers[output.index];
  std::copy_n(all.begin(), std::min<int64_t>(room, std::ssize(all)), consumers);
  return static_cast<int>(all.size());
}

int TF_OperationOutputNumConsumers(TF_Output output) {
  return TF_OperationOutputConsumers(output, nullptr, 0);
}

int TF_OperationOutputListLength(TF_Operation* oper, const char* output, TF_Status* status) {
  int length = -1;
  Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(const runnel::Attrs attrs, oper->graph->AttrsOf(*oper));
    ASSIGN_OR_RETURN(length, runnel::CountOutputs(oper->op, attrs, output));
    return absl::OkStatus();
  });
  return length;
}

int TF_OperationNumInputs(TF_Operation* oper) { return static_cast<int>(oper->inputs.size()); }
TF_Output TF_OperationInput(TF_Input input) { return input.oper->inputs[input.index]; }
TF_DataType TF_OperationInputType(TF_Input input) { return TF_OperationOutputType(TF_OperationInput(input)); }
int TF_OperationNumControlInputs(TF_Operation* oper) { return static_cast<int>(oper->control_inputs.size()); }

int TF_OperationGetControlInputs(TF_Operation* oper, TF_Operation** inputs, int room) {
  std::copy_n(oper->control_inputs.begin(), std::min(room, TF_OperationNumControlInputs(oper)), inputs);
  return TF_OperationNumControlInputs(oper);
}
