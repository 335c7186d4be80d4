// A GraphDef as its file has it, indexed by name.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "ops/host/function_library.h"
#include "runnel/export.h"

namespace runnel {
namespace proto {
class NodeDef;
}  // namespace proto

class SourceBody;

class SourceGraph final : public FunctionLibrary, public std::enable_shared_from_this<SourceGraph> {
 public:
  // Refuses a graph that needs a newer reader, repeats a name, or has an input that names no node.
  static absl::StatusOr<std::shared_ptr<const SourceGraph>> Create(
      std::shared_ptr<const proto::GraphDef> graph);
  ~SourceGraph() override;

  const std::shared_ptr<const proto::GraphDef>& shared_proto() const override { return proto_; }
  const proto::NodeDef* FindNode(std::string_view name) const;
  const proto::FunctionDef* FindFunction(std::string_view name) const override;
  // The function that runs for a call of that one. Where several implement one interface (`api_implements`),
  // TensorFlow takes the CPU's.
  std::string_view ImplementationOf(std::string_view name) const;
  Values Call(Builder& builder, const SourceFunction& function, const Values& args) const override;

  const SourceBody& main_body() const;
  absl::StatusOr<const SourceBody*> FunctionBody(std::string_view name) const;

 private:
  struct Index;
  explicit SourceGraph(std::shared_ptr<const proto::GraphDef> graph);

  std::shared_ptr<const proto::GraphDef> proto_;
  std::unique_ptr<Index> index_;
};

// The graph that holds a function.
inline const SourceGraph& SourceOf(const SourceFunction& function) {
  return static_cast<const SourceGraph&>(*function.library);
}

}  // namespace runnel
