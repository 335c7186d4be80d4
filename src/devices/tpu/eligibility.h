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

std::vector<Eligibility> JudgeNodes(const Graph& graph, bool has_deadline);

}  // namespace runnel::tpu
