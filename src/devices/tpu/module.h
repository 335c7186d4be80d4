#pragma once

#include <string>
#include <vector>

#include "runnel/extend/graph.h"

namespace runnel::tpu {

// A graph with static shapes as a StableHLO program, and how the two exchange values.
struct Module {
  // One of the graph's arguments, or one of `variables`, or else a weight.
  struct Source {
    Tensor weight;
    int argument = -1;
    int variable = -1;
  };
  // One that the program both reads and writes gives its buffer up to its output.
  struct Variable {
    std::vector<Tensor> handles;  // By replica.
    TensorType type;
    int parameter = -1;
    int output = -1;
  };
  // One of the graph's results.
  struct Result {
    int output = 0;
    int replica = 0;
    TensorType type;
  };

  std::string text;
  int replicas = 1;
  std::vector<int64_t> cores;  // As in op::ReplicatedOutput.
  std::vector<Variable> variables;
  std::vector<std::vector<Source>> parameters;  // One source for every replica, or one each.
  std::vector<Result> results;
  int output_count = 0;
  // Where there are any, the program's last output is an int32: 0, or the number of the first of these that
  // failed, counting from 1. The variables then come out as they went in.
  std::vector<std::string> checks;
};

}  // namespace runnel::tpu
