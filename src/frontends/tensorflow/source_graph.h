// A GraphDef as its file has it, indexed by name.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "runnel/export.h"

namespace runnel {
namespace proto {
class FunctionDef;
class GraphDef;
class NodeDef;
}  // namespace proto

class SourceBody;

// Immutable and thread-safe. Constants borrow the proto's bytes, and so keep it alive.
class RUNNEL_API SourceGraph : public std::enable_shared_from_this<SourceGraph> {
 public:
  // Refuses a graph that needs a newer reader, repeats a name, or has an input that names no node.
  static absl::StatusOr<std::shared_ptr<const SourceGraph>> Create(
      std::shared_ptr<const proto::GraphDef> graph);
  ~SourceGraph();

  const proto::GraphDef& proto() const { return *proto_; }
  const std::shared_ptr<const proto::GraphDef>& shared_proto() const { return proto_; }
  const proto::NodeDef* FindNode(std::string_view name) const;
  const proto::FunctionDef* FindFunction(std::string_view name) const;

  const SourceBody& main_body() const;
  absl::StatusOr<const SourceBody*> FunctionBody(std::string_view name) const;

 private:
  struct Index;
  explicit SourceGraph(std::shared_ptr<const proto::GraphDef> graph);

  std::shared_ptr<const proto::GraphDef> proto_;
  std::unique_ptr<Index> index_;
};

}  // namespace runnel
