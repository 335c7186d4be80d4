#include "frontends/tensorflow/source_graph.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "core/status.h"
#include "frontends/tensorflow/source_body.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

// The GraphDef version of the TensorFlow whose ops signatures.inc describes. It goes up by one a day.
constexpr int kConsumerVersion = 2600;

}  // namespace

struct SourceGraph::Index {
  struct Function {
    const proto::FunctionDef* def = nullptr;
    // Indexed on first use: a SavedModel's library is mostly functions that a request never calls.
    std::once_flag once;
    std::optional<absl::StatusOr<SourceBody>> body;
  };

  SourceBody main_body;
  std::unordered_map<std::string_view, Function> functions;
};

SourceGraph::SourceGraph(std::shared_ptr<const proto::GraphDef> graph)
    : proto_(std::move(graph)), index_(std::make_unique<Index>()) {}

SourceGraph::~SourceGraph() = default;

absl::StatusOr<std::shared_ptr<const SourceGraph>> SourceGraph::Create(
    std::shared_ptr<const proto::GraphDef> graph) {
  if (const int needed = graph->versions().min_consumer(); needed > kConsumerVersion) {
    return Invalid("the graph needs a reader of GraphDef version ", needed, ", and Runnel reads up to ",
                   kConsumerVersion);
  }
  std::shared_ptr<SourceGraph> source(new SourceGraph(std::move(graph)));
  ASSIGN_OR_RETURN(source->index_->main_body, SourceBody::OfGraph(source->proto()));
  for (const proto::FunctionDef& function : source->proto().library().function()) {
    source->index_->functions[function.signature().name()].def = &function;
  }
  return source;
}

const proto::NodeDef* SourceGraph::FindNode(std::string_view name) const {
  const absl::StatusOr<int> position = main_body().FindNode(name);
  return position.ok() ? main_body().nodes()[*position].def : nullptr;
}

const proto::FunctionDef* SourceGraph::FindFunction(std::string_view name) const {
  const auto found = index_->functions.find(name);
  return found == index_->functions.end() ? nullptr : found->second.def;
}

const SourceBody& SourceGraph::main_body() const { return index_->main_body; }

absl::StatusOr<const SourceBody*> SourceGraph::FunctionBody(std::string_view name) const {
  const auto found = index_->functions.find(name);
  if (found == index_->functions.end()) return NotFound("the graph's library has no function ", name);
  Index::Function& function = found->second;
  std::call_once(function.once, [&] { function.body = SourceBody::OfFunction(*function.def, *this); });
  if (!function.body->ok()) return Within(Cat("function ", name), function.body->status());
  return &**function.body;
}

}  // namespace runnel
