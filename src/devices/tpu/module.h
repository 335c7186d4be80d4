#pragma once

#include <string>
#include <vector>

#include "runnel/extend/graph.h"

namespace runnel::tpu {

// A graph with static shapes as a StableHLO program, and how the two exchange values.
struct Module {
  // A weight, or else one of the graph's arguments.
  struct Source {
    Tensor weight;
    int argument = -1;
  };
  // One of the graph's results.
  struct Result {
    int output = 0;
    int replica = 0;
    TensorType type;
  };

  std::string text;
  int replicas = 1;
  std::vector<std::vector<Source>> parameters;  // One source for every replica, or one each.
  std::vector<Result> results;
  int output_count = 0;
  // Where there are any, the program's last output is an int32: 0, or the number of the first of these that
  // failed, counting from 1.
  std::vector<std::string> checks;
};

}  // namespace runnel::tpu
