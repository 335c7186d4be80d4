// Whether the TPU can take one node, before its neighbours are considered.
#pragma once

#include <string>
#include <vector>

#include "runnel/extend/graph.h"

namespace runnel::tpu {

struct Eligibility {
  enum class Kind : uint8_t {
    kGiven,  // An argument or a constant.
    kHost,
    kReady,
    kNeedsShapes,
    kNeedsValues,  // Those of its rule's deciding inputs.
  };
  bool on_device() const { return kind > Kind::kHost; }

  Kind kind = Kind::kGiven;
  std::string reason;           // For the host.
  bool follows_shapes = false;  // It folds to a constant once the shapes are known.
};

// The device cannot be interrupted, so with a deadline it takes only loops that plainly end.
std::vector<Eligibility> JudgeNodes(const Graph& graph, Context& context);

// Throws for what can be told without shapes.
void RequireForm(const Graph& graph, const Node& node, bool has_deadline);
// The inputs whose values the node's rule may need.
std::vector<int> DecidingInputs(const Node& node);

}  // namespace runnel::tpu
