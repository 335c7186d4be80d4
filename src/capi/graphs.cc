#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "capi/objects.h"
#include "frontends/tensorflow/import.h"
#include "frontends/tensorflow/request.h"
#include "frontends/tensorflow/source_body.h"
#include "ops/families.h"
#include "ops/host/signature.h"
#include "runnel/proto/graph.pb.h"

struct TF_ImportGraphDefOptions {
  std::string prefix;
  std::string default_device;
};

namespace runnel::capi {
namespace {

constexpr TF_DataType kReferenceOffset = 100;  // From a dtype's number to that of a TF1 reference to one.

absl::Status ImportGraph(GraphState& graph, const TF_Buffer& bytes, const TF_ImportGraphDefOptions& options) {
  auto whole = std::make_shared<proto::GraphDef>();
  if (bytes.length > INT32_MAX || !whole->ParseFromArray(bytes.data, static_cast<int>(bytes.length))) {
    return Invalid("the buffer does not hold a GraphDef");
  }
  const std::string prefix =
      options.prefix.empty() || options.prefix.ends_with('/') ? options.prefix : options.prefix + "/";
  for (proto::NodeDef& node : *whole->mutable_node()) {
    node.mutable_name()->insert(0, prefix);
    for (std::string& input : *node.mutable_input()) input.insert(input.starts_with('^') ? 1 : 0, prefix);
    if (node.device().empty()) node.set_device(options.default_device);
  }
  const std::lock_guard lock(graph.mutex);
  if (graph.source != nullptr) {
    auto& functions = *whole->mutable_library()->mutable_function();
    const auto is_known = [&](const proto::FunctionDef& function) {
      const proto::FunctionDef* known = graph.source->FindFunction(function.signature().name());
      return known != nullptr && google::protobuf::util::MessageDifferencer::Equals(*known, function);
    };
    functions.erase(std::remove_if(functions.begin(), functions.end(), is_known), functions.end());
    for (const proto::FunctionDef& function : functions) {
      if (graph.source->FindFunction(function.signature().name()) == nullptr) continue;
      return Invalid("the graph has another function named ", function.signature().name());
    }
    const auto added = std::exchange(whole, std::make_shared<proto::GraphDef>(graph.source->proto()));
    whole->MergeFrom(*added);
  }
  ASSIGN_OR_RETURN(std::shared_ptr<const SourceGraph> source, SourceGraph::Create(whole));
  graph.Extend(std::move(source));
  return absl::OkStatus();
}

// A placeholder's declared shape, or what follows from those.
absl::StatusOr<Shape> ShapeOf(GraphState& graph, TF_Output output) {
  std::unique_lock lock(graph.mutex);
  const Namespace names{.source = graph.source};
  lock.unlock();
  if (names.source == nullptr) return Invalid("the graph is empty");
  ASSIGN_OR_RETURN(const TensorType declared, DeclaredType(*names.source, NameOf(output)));
  if (declared.shape.has_rank()) return declared.shape;
  ASSIGN_OR_RETURN(const ResolvedRequest request, names.Resolve({.fetches = {NameOf(output)}}, BuiltinOps()));
  std::vector<TensorType> types;
  for (const TensorInfo& input : request.inputs) types.push_back({input.dtype, input.shape});
  ASSIGN_OR_RETURN(const std::shared_ptr<Session> session, Session::Create({.threads = 1}));
  Context context(session->environment());
  const auto built = BuildGraph(context, types, RecipeOf(names.source, request), {.optimize = false});
  return built.ok() ? (*built)->type((*built)->results[0]).shape : Shape::UnknownRank();
}

}  // namespace

std::string NameOf(TF_Output output) { return Cat(output.oper->name, ':', output.index); }

void GraphState::Extend(std::shared_ptr<const SourceGraph> whole) {
  const std::vector<BodyNode>& nodes = whole->main_body().nodes();
  const size_t first = operations.size();
  for (const BodyNode& node : std::span(nodes).subspan(first)) {
    TF_Operation& added =
        operations.emplace_back(TF_Operation{node.def->name(), node.def->op(), node.def->device()});
    by_name[added.name] = &added;
    // An op that Runnel does not know has no outputs here, and is an error only in a run that needs it.
    for (const DType dtype : DeclaredOutputs(*node.def, *whole).value_or(std::vector<DType>())) {
      added.output_types.push_back(static_cast<TF_DataType>(dtype));
    }
    if (const OpSignature* signature = FindSignature(added.op)) {
      for (size_t i = 0; i < std::min(signature->outputs.size(), added.output_types.size()); ++i) {
        if (signature->outputs[i].is_ref) added.output_types[i] += kReferenceOffset;
      }
    }
    added.consumers.resize(added.output_types.size());
  }
  for (size_t id = first; id < nodes.size(); ++id) {
    for (const Edge input : nodes[id].inputs) {
      TF_Operation& producer = operations[input.node];
      operations[id].inputs.push_back({&producer, input.index});
      if (input.index < std::ssize(producer.consumers)) ++producer.consumers[input.index];
    }
    for (const int control : nodes[id].controls)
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
  Report(status,
         [&] { return runnel::capi::Fill(*graph_def, source ? source->proto().SerializeAsString() : ""); });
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
