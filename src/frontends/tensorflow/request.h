// From the names that callers use to a cut of the source graph.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/tensorflow/import.h"
#include "runnel/model.h"

namespace runnel {

struct ResolvedRequest {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  Cut cut;                        // Its feeds are `inputs` and then `constants`.
  std::vector<Tensor> constants;  // What the model feeds itself: the paths of assets, and default inputs.
  Survey survey;
  std::vector<TensorInfo> unfed;  // Those of `inputs` that a list of feeds left out.
};

// Computes the request's outputs from a Value for each of its inputs.
Recipe RecipeOf(std::shared_ptr<const SourceGraph> source, const ResolvedRequest& request);

// "node" gives "node:0".
std::string WithOutputIndex(std::string_view tensor);
// The node of "node", "node:1" or "^node".
std::string_view NodeOf(std::string_view tensor);

// Which names a request may use besides those of the graph's tensors.
enum class Keys { kOfSignature, kNone };

// All that a model's tensors are called.
struct Namespace {
  // Fails with a suggestion for a name that is not there.
  absl::StatusOr<ResolvedRequest> Resolve(const Request& request, const OpRegistry& ops,
                                          Keys keys = Keys::kOfSignature) const;

  std::shared_ptr<const SourceGraph> source;
  std::vector<Signature> signatures;
  // By "node:index". An asset's path is fed unless the caller feeds it; a default, only if it is also needed.
  std::map<std::string, Tensor> assets;
  std::map<std::string, Tensor> defaults;
};

// "x: float32[?,3], y: int32[]", shortened where there are many.
std::string ListTensors(const std::vector<TensorInfo>& tensors);

}  // namespace runnel
