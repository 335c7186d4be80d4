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

struct TF_Operation {
  std::string name;
  std::string op;
  std::string device;
  std::vector<TF_Output> inputs = {};
  std::vector<TF_Operation*> control_inputs = {};
  std::vector<TF_DataType> output_types = {};
  std::vector<int> consumers = {};  // How many each output has.
};

namespace runnel::capi {

// Shared by a TF_Graph and its sessions, which may outlive it.
struct GraphState {
  // Makes `whole`, which begins with the nodes so far, the graph.
  void Extend(GraphDef whole);

  std::mutex mutex;
  GraphDef source;
  std::deque<TF_Operation> operations;
  std::map<std::string_view, TF_Operation*> by_name;
};

std::string NameOf(TF_Output output);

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
