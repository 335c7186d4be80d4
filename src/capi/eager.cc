// Eager execution. Each op is a plan of one node, which its context keeps for the next time.
#include <algorithm>

#include "capi/objects.h"

struct TFE_ContextOptions : TF_SessionOptions {};

struct TFE_TensorHandle {
  runnel::Tensor tensor;
};

struct TFE_Context {
  absl::StatusOr<runnel::Plan> PlanFor(runnel::NewNode node);

  const runnel::GraphDef root;
  const runnel::Model model;  // It holds the state of every op.
  std::mutex mutex = {};
  std::map<std::string, runnel::Plan> plans = {};  // By their node's bytes.
  int64_t names = 0;
};

namespace runnel::capi {
namespace {

absl::Status AppendNode(const NewNode& node, std::string& graph_def) {
  ASSIGN_OR_RETURN(const CheckedNode checked, CheckNode(node));
  graph_def += checked.graph_def;
  return absl::OkStatus();
}

// Such an op makes a new resource each time, which takes its name from the node.
bool MakesUnsharedResource(const CheckedNode& node) {
  const auto* name = node.attrs.Get<std::string>("shared_name");
  return name != nullptr && name->empty();
}

absl::Status Execute(TFE_Op& op, TFE_TensorHandle** results, int& count) {
  constexpr std::string_view kAnonymous =
      "cd2c89b7-88b7-44c8-ad83-06c2a9158347";  // TensorFlow's name for that.
  RETURN_IF_ERROR(op.error);
  for (auto& [name, value] : op.node.attrs) {
    if (const auto* text = value.As<std::string>();
        name == "shared_name" && text != nullptr && *text == kAnonymous)
      value = "";
  }
  ASSIGN_OR_RETURN(const Plan plan, op.context->PlanFor(op.node));
  if (std::ssize(plan.outputs()) > count)
    return Invalid(op.node.op, " gives ", plan.outputs().size(), " tensors, but there is room for ", count);
  ASSIGN_OR_RETURN(std::vector<Tensor> outputs, plan.RunInOrder(op.inputs));
  count = 0;
  for (Tensor& output : outputs) results[count++] = new TFE_TensorHandle{std::move(output)};
  return absl::OkStatus();
}

// Gives what `make` does, or null.
template <class T, class Make>
T* ReportNew(TF_Status* status, const Make& make) {
  std::unique_ptr<T> made;
  Report(status, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(made, make());
    return absl::OkStatus();
  });
  return made.release();
}

bool CheckHandle(const TFE_TensorHandle* handle, TF_Status* status) {
  Report(status,
         [&] { return handle != nullptr ? absl::OkStatus() : Invalid("the tensor's handle is null"); });
  return handle != nullptr;
}

}  // namespace
}  // namespace runnel::capi

absl::StatusOr<runnel::Plan> TFE_Context::PlanFor(runnel::NewNode node) {
  using namespace runnel;
  constexpr size_t kMostPlans = 4096;
  ASSIGN_OR_RETURN(const CheckedNode checked, CheckNode(node));
  std::unique_lock lock(mutex);
  if (const auto found = plans.find(checked.graph_def); found != plans.end()) return found->second;
  // Random ops with other attributes must not share a stream either.
  node.name = Cat(node.op, "_", names++);
  lock.unlock();

  std::string bytes;
  Request request;
  for (const std::vector<NewNode::Input>& group : node.inputs) {
    for (const NewNode::Input& input : group)
      RETURN_IF_ERROR(capi::AppendNode({.name = request.feeds.emplace_back(input.tensor),
                                        .op = "Placeholder",
                                        .attrs = {{"dtype", input.type.dtype}}},
                                       bytes));
  }
  RETURN_IF_ERROR(capi::AppendNode(node, bytes));
  // Fetching a variable's own node would give its value in place of its handle.
  for (const GraphDefNode::Output& output : checked.outputs) {
    const NewNode::Input result{Cat(node.name, ":", request.fetches.size()), output};
    RETURN_IF_ERROR(
        capi::AppendNode({.name = request.fetches.emplace_back(Cat("output_", request.fetches.size())),
                          .op = "Identity",
                          .inputs = {{result}}},
                         bytes));
  }
  if (request.fetches.empty()) request.targets = {node.name};
  ASSIGN_OR_RETURN(const GraphDef whole, root.Import(bytes, {}));
  ASSIGN_OR_RETURN(const Plan plan, whole.Extending(model).Compile(request));
  if (capi::MakesUnsharedResource(checked)) return plan;
  lock.lock();
  if (plans.size() == kMostPlans) plans.clear();
  return plans.try_emplace(checked.graph_def, plan).first->second;
}

using runnel::capi::CheckHandle;
using runnel::capi::ReportNew;

TFE_ContextOptions* TFE_NewContextOptions() { return new TFE_ContextOptions; }
void TFE_DeleteContextOptions(TFE_ContextOptions* options) { delete options; }
// An op that has finished when its call returns is all that an asynchronous one may be.
void TFE_ContextOptionsSetAsync(TFE_ContextOptions* /*options*/, unsigned char /*enable*/) {}
void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* config, size_t size,
                                 TF_Status* status) {
  TF_SetConfig(options, config, size, status);
}

TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status) {
  return ReportNew<TFE_Context>(status, [&]() -> absl::StatusOr<std::unique_ptr<TFE_Context>> {
    ASSIGN_OR_RETURN(const runnel::LoadOptions load, runnel::capi::LoadOptionsOf(*options));
    ASSIGN_OR_RETURN(const runnel::CheckedNode nothing, runnel::CheckNode({"context", "NoOp"}));
    ASSIGN_OR_RETURN(const runnel::Model model, runnel::Model::Parse(nothing.graph_def, load));
    return std::unique_ptr<TFE_Context>(new TFE_Context{runnel::GraphDef(model), model});
  });
}

void TFE_DeleteContext(TFE_Context* context) { delete context; }

TFE_TensorHandle* TFE_NewTensorHandle(const TF_Tensor* tensor, TF_Status* status) {
  return ReportNew<TFE_TensorHandle>(status, [&]() -> absl::StatusOr<std::unique_ptr<TFE_TensorHandle>> {
    ASSIGN_OR_RETURN(runnel::Tensor copy, runnel::capi::FromC(*tensor, /*may_borrow=*/false));
    return std::make_unique<TFE_TensorHandle>(TFE_TensorHandle{std::move(copy)});
  });
}

void TFE_DeleteTensorHandle(TFE_TensorHandle* handle) { delete handle; }
TF_DataType TFE_TensorHandleDataType(TFE_TensorHandle* handle) {
  return static_cast<TF_DataType>(handle->tensor.dtype());
}
int TFE_TensorHandleNumDims(TFE_TensorHandle* handle, TF_Status* status) {
  return CheckHandle(handle, status) ? handle->tensor.rank() : -1;
}

int64_t TFE_TensorHandleDim(TFE_TensorHandle* handle, int axis, TF_Status* status) {
  if (!CheckHandle(handle, status)) return -1;
  if (axis >= 0 && axis < handle->tensor.rank()) return handle->tensor.dim(axis);
  runnel::capi::Report(status, [&] {
    return runnel::Invalid("a tensor of shape ", handle->tensor.shape(), " has no axis ", axis);
  });
  return -1;
}

const char* TFE_TensorHandleDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return CheckHandle(handle, status) ? runnel::capi::kCpuDevice : nullptr;
}
const char* TFE_TensorHandleBackingDeviceName(TFE_TensorHandle* handle, TF_Status* status) {
  return TFE_TensorHandleDeviceName(handle, status);
}

TF_Tensor* TFE_TensorHandleResolve(TFE_TensorHandle* handle, TF_Status* status) {
  return CheckHandle(handle, status)
             ? ReportNew<TF_Tensor>(status, [&] { return runnel::capi::ToC(handle->tensor); })
             : nullptr;
}

TFE_TensorHandle* TFE_TensorHandleCopyToDevice(TFE_TensorHandle* handle, TFE_Context* /*context*/,
                                               const char* device, TF_Status* status) {
  if (!CheckHandle(handle, status)) return nullptr;
  const std::string_view name = device;
  if (name.empty() || name.ends_with("CPU:0") || name.ends_with("cpu:0"))
    return new TFE_TensorHandle(*handle);
  runnel::capi::Report(status, [&] { return runnel::Invalid("there is no device ", name); });
  return nullptr;
}

TFE_Op* TFE_NewOp(TFE_Context* context, const char* name, TF_Status* status) {
  const bool is_known = runnel::IsTensorFlowOp(name);
  runnel::capi::Report(
      status, [&] { return is_known ? absl::OkStatus() : runnel::NotFound("TensorFlow has no op ", name); });
  return is_known ? new TFE_Op{{{.name = name, .op = name, .is_eager = true}}, context} : nullptr;
}

void TFE_DeleteOp(TFE_Op* op) { delete op; }
void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status) {
  TFE_OpAddInputList(op, &input, 1, status);
}

void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status) {
  *status = {};
  if (!std::all_of(inputs, inputs + count,
                   [&](const TFE_TensorHandle* input) { return CheckHandle(input, status); }))
    return;
  std::vector<runnel::NewNode::Input>& group = op->node.inputs.emplace_back();
  for (const TFE_TensorHandle* input : std::span(inputs, count)) {
    group.push_back({runnel::Cat("input_", op->inputs.size()), {input->tensor.dtype()}});
    op->inputs.push_back(input->tensor);
  }
}

void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status) {
  runnel::capi::Report(status, [&] { return runnel::capi::Execute(*op, results, *count); });
}
