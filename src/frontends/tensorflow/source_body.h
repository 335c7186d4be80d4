// The nodes of a GraphDef or of one function, with names resolved to positions.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/hash_map.h"
#include "frontends/tensorflow/source_graph.h"
#include "runnel/extend/graph.h"

namespace runnel {
namespace proto {
class AttrValue;
}  // namespace proto

struct Cut;

struct BodyNode {
  const proto::NodeDef* def = nullptr;  // Null for a function's argument.
  std::string_view name;
  std::string_view op;
  std::vector<Edge> inputs;
  std::vector<int> controls;
};

// A Cut by position.
struct BodyCut {
  std::vector<Edge> feeds;
  std::vector<Edge> fetches;
  std::vector<int> targets;
  std::vector<Edge> watched;
};

// It refers to the proto, which must outlive it.
class SourceBody {
 public:
  static absl::StatusOr<SourceBody> OfGraph(const proto::GraphDef& graph);
  static absl::StatusOr<SourceBody> OfFunction(const proto::FunctionDef& function, const SourceGraph& source);

  const std::vector<BodyNode>& nodes() const { return nodes_; }
  // Of a function: its arguments, its results, and the nodes that run for their effects.
  const BodyCut& call() const { return call_; }

  absl::StatusOr<int> FindNode(std::string_view name) const;
  absl::StatusOr<Edge> FindTensor(std::string_view name) const;  // The index is not checked.
  absl::StatusOr<BodyCut> Resolve(const Cut& cut) const;

  // The nodes that a cut runs, in the file's order.
  std::vector<int> NeededNodes(const BodyCut& cut) const;

 private:
  absl::Status AddNode(BodyNode node);
  template <class FindEdge>
  absl::Status Connect(const FindEdge& find_edge);
  absl::StatusOr<Edge> FindFunctionTensor(std::string_view name, const SourceGraph& source) const;

  std::vector<BodyNode> nodes_;
  HashMap<std::string_view, int> positions_;
  BodyCut call_;
};

// Whether feeding the node's output stands in for the whole node, even where it is only a control input.
inline bool IsPlaceholder(std::string_view op) { return op.starts_with("Placeholder"); }

// Empty if the node lacks it.
const proto::AttrValue& AttrOf(const proto::NodeDef& node, std::string_view name);

// The attributes that signatures refer to (dtypes, lengths) and shapes, which need no session to convert.
Attrs TypeAttrs(const proto::NodeDef& node);

// The dtypes that a node's op or function declares for its outputs. UNIMPLEMENTED for an unknown op.
absl::StatusOr<std::vector<DType>> DeclaredOutputs(const proto::NodeDef& node, const SourceGraph& source);

}  // namespace runnel
