// From TensorFlow's nodes to core ops. Calls are inlined, and TF1 control flow becomes If and While.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/tensorflow/source_graph.h"
#include "graph/builder.h"

namespace runnel {

class OpRegistry;

// The part of a graph that a request runs. Tensors are "node" or "node:index", and targets are nodes.
struct Cut {
  std::vector<std::string> feeds = {};
  std::vector<std::string> fetches = {};
  std::vector<std::string> targets = {};
  std::vector<std::string> watched = {};  // Tensors to differentiate by, which go through Watch.
};

// A tensor's dtype, with a placeholder's or variable's declared shape. NOT_FOUND when there is no such
// tensor. The dtype is kInvalid for an output of an op that TensorFlow does not have, if no consumer tells
// it.
absl::StatusOr<TensorType> DeclaredType(const SourceGraph& source, std::string_view tensor);
// A node's number of outputs, or an error for an op that TensorFlow does not have.
absl::StatusOr<int> OutputCount(const SourceGraph& source, std::string_view node);

// What a cut runs, through the functions that it uses too.
struct Survey {
  std::vector<std::string> ops;           // Sorted.
  std::vector<std::string> missing_ops;   // Those that Runnel lacks, a refused one with its reason.
  std::vector<std::string> placeholders;  // Nodes that still have to be fed.
  std::vector<int> nodes;                 // Positions in the GraphDef.
  int64_t inlined_nodes = 0;              // With each function's counted at each of its uses.

  // One UNIMPLEMENTED error that lists all the missing ops, or RESOURCE_EXHAUSTED for too many nodes.
  absl::Status RequireRunnable(const SessionOptions& options) const;
};
// Fails for a name that is not in the graph, and for a function that is missing or calls itself.
absl::StatusOr<Survey> SurveyCut(const SourceGraph& source, const Cut& cut, const OpRegistry& ops);

// Builds the cut on a Value for each feed, and returns the fetches. Throws StatusError.
Values Import(Builder& builder, const SourceGraph& source, const Cut& cut, const Values& feeds);
// Builds a call, in line. `unread` lists, in order, the results that the caller does not need.
Values ImportFunction(Builder& builder, const SourceFunction& function, const Values& args,
                      std::span<const int64_t> unread = {});
// The attribute in which the importer gives that list to the lowering of a call.
inline constexpr const char* kUnreadOutputs = "_unread_outputs";

}  // namespace runnel
