// The patterns that become composites. Each matcher starts from one place, leaves taken nodes alone and
// changes nothing. runnel/extend/ops.h says what each composite computes.
#pragma once

#include <optional>
#include <vector>

#include "runnel/extend/matching.h"

namespace runnel {

struct Match {
  Op op;
  // They read only each other, `inputs` and constants. The first names the composite.
  std::vector<int> nodes;
  std::vector<Edge> inputs;
  std::vector<Edge> outputs;
  std::vector<NodeGroup> inner_shapes = {};  // See NodeGroup::ShapeGroups.
};

// The longest run of nodes after `x` that spells a known activation. Any other arithmetic stays as it is,
// since it must keep the graph's order.
std::optional<Match> MatchActivation(const UseIndex& uses, Edge x);

// Layer or RMS normalisation along the last axis, however its arithmetic is arranged. `root` is a Sqrt or an
// Rsqrt.
std::optional<Match> MatchNormalization(const UseIndex& uses, int root);

std::optional<Match> MatchAttention(const UseIndex& uses, int softmax);

// A While that counts, reads lists that were made from tensors and fills new ones, with the list ops around
// it.
std::optional<Match> MatchRecurrence(const UseIndex& uses, int loop);

}  // namespace runnel
