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

// Empty if there is none.
std::string_view TextAttr(const proto::FunctionDef& function, std::string_view name) {
  for (const proto::AttrEntry& entry : function.attr()) {
    if (entry.key() == name) return entry.value().s();
  }
  return {};
}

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
  std::unordered_map<std::string_view, std::string_view> for_cpu;  // Functions, by what they implement.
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
    const bool is_for_gradient = !TextAttr(function, "forward_function_name").empty() ||
                                 !TextAttr(function, "backward_function_name").empty();
    if (TextAttr(function, "api_preferred_device") == "CPU" && !is_for_gradient &&
        !TextAttr(function, "api_implements").empty())
      source->index_->for_cpu.emplace(TextAttr(function, "api_implements"), function.signature().name());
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

std::string_view SourceGraph::ImplementationOf(std::string_view name) const {
  const proto::FunctionDef* function = index_->for_cpu.empty() ? nullptr : FindFunction(name);
  if (function == nullptr || TextAttr(*function, "api_preferred_device") == "CPU" ||
      !TextAttr(*function, "forward_function_name").empty())
    return name;
  const auto found = index_->for_cpu.find(TextAttr(*function, "api_implements"));
  return found == index_->for_cpu.end() ? name : found->second;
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
