// What stands behind the C library's opaque pointers.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "capi/c_api.h"
#include "runnel/extend/status.h"
#include "runnel/graph_def.h"
#include "runnel/model.h"

#define RETURN_IF_ERROR RUNNEL_RETURN_IF_ERROR
#define ASSIGN_OR_RETURN RUNNEL_ASSIGN_OR_RETURN

struct TF_Status {
  TF_Code code = 0;
  std::string message;
};

struct TF_Tensor {
  TF_DataType dtype;
  runnel::Shape shape;
  std::shared_ptr<void> data;  // Strings are TF_TStrings.
  size_t size;
};

struct TF_SessionOptions {
  std::string target;
  runnel::SessionOptions session;
  int64_t timeout_ms = 0;
};

namespace runnel::capi {
class GraphState;
}  // namespace runnel::capi

struct TF_Operation {
  runnel::capi::GraphState* graph;
  int position;
  std::string name;
  std::string op;
  std::string device;
  std::vector<TF_Output> inputs = {};
  std::vector<TF_Operation*> control_inputs = {};
  std::vector<runnel::GraphDefNode::Output> outputs = {};
  std::map<std::string, int, std::less<>> empty_lists = {};  // Their types, which a GraphDef does not keep.
  // The graph's mutex guards these two. The second is filled when it is first read.
  std::vector<std::vector<TF_Input>> consumers = {};
  std::optional<runnel::Attrs> attrs = {};
};

namespace runnel::capi {

// Shared by a TF_Graph and its sessions, which may outlive it. Hold the mutex for all but AttrsOf and
// Snapshot.
class GraphState {
 public:
  // Makes `whole`, which begins with the nodes so far, the graph.
  void Extend(GraphDef whole);
  TF_Operation& Add(TF_Operation added, std::string_view graph_def);
  absl::StatusOr<GraphDef> Whole();

  absl::StatusOr<GraphDef> Snapshot();
  absl::StatusOr<Attrs> AttrsOf(TF_Operation& oper);

  std::mutex mutex;
  std::deque<TF_Operation> operations;
  std::map<std::string_view, TF_Operation*> by_name;

 private:
  TF_Operation& Append(TF_Operation added);
  static void Connect(TF_Operation& consumer);

  GraphDef source_;
  std::string pending_;  // Nodes that were built since. They join it together, as that copies the graph.
};

// TensorFlow's number for the type of an attribute.
template <class T>
inline constexpr int kAttrTypeOf = std::is_same_v<T, std::string> ? 0
                                   : std::is_same_v<T, int64_t>   ? 1
                                   : std::is_same_v<T, float>     ? 2
                                   : std::is_same_v<T, bool>      ? 3
                                   : std::is_same_v<T, DType>     ? 4
                                   : std::is_same_v<T, Shape>     ? 5
                                   : std::is_same_v<T, Tensor>    ? 6
                                                                  : 8;

// A node or an eager op that is being described.
struct Description {
  void Set(const char* name, Attr value) { node.attrs.emplace_back(name, std::move(value)); }
  template <class T>
  void SetList(const char* name, std::vector<T> values) {
    if (values.empty()) empty_lists[name] = kAttrTypeOf<T>;
    Set(name, std::move(values));
  }
  void SetTypes(const char* name, const TF_DataType* numbers, int count, bool is_list);
  void SetTensors(const char* name, TF_Tensor* const* values, int count, bool is_list, TF_Status* status);

  NewNode node;
  std::map<std::string, int, std::less<>> empty_lists = {};
  absl::Status error = {};  // Of a call that has no status.
};

std::string NameOf(TF_Output output);
absl::StatusOr<LoadOptions> LoadOptionsOf(const TF_SessionOptions& options);

inline constexpr const char* kCpuDevice = "/job:localhost/replica:0/task:0/device:CPU:0";

// Gives `status` the outcome of `body`.
template <class Body>
void Report(TF_Status* status, const Body& body) {
  const absl::Status outcome = Catching(body);
  *status = {static_cast<TF_Code>(outcome.code()), std::string(outcome.message())};
}

// `buffer` must be empty.
absl::Status Fill(TF_Buffer& buffer, std::string_view bytes);

// Numbers are borrowed only if `may_borrow`: a graph that has state could keep them past the run.
absl::StatusOr<Tensor> FromC(const TF_Tensor& tensor, bool may_borrow);
absl::StatusOr<std::unique_ptr<TF_Tensor>> ToC(Tensor tensor);

}  // namespace runnel::capi

struct TF_Graph {
  std::shared_ptr<runnel::capi::GraphState> state = std::make_shared<runnel::capi::GraphState>();
};

struct TF_OperationDescription : runnel::capi::Description {
  runnel::capi::GraphState* graph;
  std::vector<TF_Output> inputs = {};
  std::vector<TF_Operation*> control_inputs = {};
};

struct TFE_Op : runnel::capi::Description {
  TFE_Context* context;
  std::vector<runnel::Tensor> inputs = {};
};
