#include "frontends/tensorflow/pipeline_graph.h"

#include "core/environment.h"
#include "core/limits.h"
#include "frontends/tensorflow/import.h"
#include "graph/define.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

struct FromGraph {
  static absl::Status Run(Context& context, const Tensor& bytes, Tensor& handle) {
    // A graph can hold, or read, a graph that does the same.
    thread_local int nesting = 0;
    if (nesting == kMaxNesting)
      return Exhausted("graphs of datasets are nested more than ", kMaxNesting, " deep");
    ASSIGN_OR_RETURN(const std::string_view text, ScalarString(bytes, "graph_def"));
    auto graph = std::make_shared<proto::GraphDef>();
    if (text.size() > INT32_MAX || !graph->ParseFromArray(text.data(), static_cast<int>(text.size())))
      return Invalid("graph_def is not a GraphDef");
    ASSIGN_OR_RETURN(const std::shared_ptr<const SourceGraph> source, SourceGraph::Create(std::move(graph)));
    ++nesting;
    const absl::StatusOr<data::DatasetPtr> dataset = DatasetFromGraph(context, *source);
    --nesting;
    RETURN_IF_ERROR(dataset.status());
    handle = data::DatasetTensor(*dataset);
    return absl::OkStatus();
  }
};

}  // namespace

std::optional<std::string> PipelineResult(const SourceGraph& source) {
  for (const proto::NodeDef& node : source.proto().node()) {
    if (node.op() == "_Retval") return node.name();
  }
  return std::nullopt;
}

absl::StatusOr<data::DatasetPtr> DatasetFromGraph(Context& context, const SourceGraph& source) {
  const std::optional<std::string> result = PipelineResult(source);
  if (!result) return Invalid("the graph is not a pipeline: it has no _Retval node to name its dataset");
  const Cut cut{.fetches = {*result}};
  ASSIGN_OR_RETURN(const Survey survey, SurveyCut(source, cut, context.environment().ops()));
  RETURN_IF_ERROR(survey.RequireRunnable(context.environment().options()));
  const Recipe recipe = [&](Builder& builder, const Values& args) {
    return Import(builder, source, cut, args);
  };
  // It runs once, so nothing would repay optimising it.
  ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> graph,
                   BuildGraph(context, {}, recipe, {.optimize = false}));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Kernel> kernel, context.Compile(*graph));
  Tensor handle;
  RETURN_IF_ERROR(kernel->Run(context, {}, {&handle, 1}));
  return data::DatasetOf(handle);
}

void RegisterPipelineGraphOps(OpRegistry& ops) { ops.Host<FromGraph>("DatasetFromGraph", traits::kRead); }

}  // namespace runnel
