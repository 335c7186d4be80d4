#include "executor/compile.h"

#include "absl/strings/str_join.h"
#include "core/environment.h"
#include "core/status.h"
#include "executor/partition.h"
#include "graph/verify.h"

namespace runnel {
namespace {

struct Pass {
  const char* name;
  bool runs;
  std::function<absl::StatusOr<GraphPtr>(const GraphPtr&)> rewrite;
};

absl::StatusOr<GraphPtr> RecognizeFor(const Device& device, const GraphPtr& graph) {
  const auto wanted = [&](OpId op) { return TraitsOf(op).composite && device.Supports(op); };
  return std::any_of(std::begin(kAllOps), std::end(kAllOps), wanted) ? Recognize(graph, wanted) : graph;
}

// Without optimisation the graph runs as it was built, on the portable kernels, which makes that the oracle.
std::vector<Pass> PassesFor(const CompileOptions& options, Context& context) {
  const bool optimizes = context.environment().options().optimize;
  const auto offload = [&](const GraphPtr& graph) -> absl::StatusOr<GraphPtr> {
    ASSIGN_OR_RETURN(const GraphPtr offered, optimizes ? RecognizeFor(*options.accelerator, graph) : graph);
    return Partition(*offered, *options.accelerator, context);
  };
  return {
      {"build", true, [](const GraphPtr& graph) { return graph; }},
      {"freeze", optimizes,
       [&](const GraphPtr& graph) { return Freeze(graph, options.freeze_variables, context); }},
      {"layout", optimizes, [&](const GraphPtr& graph) { return ConvertLayout(graph, context); }},
      {"prune", true, PruneBodies},
      {"offload", options.accelerator != nullptr, offload},
      {"widen", optimizes, [&](const GraphPtr& graph) { return Widen(graph, context); }},
      {"recognize", optimizes, [&](const GraphPtr& graph) { return RecognizeFor(*options.cpu, graph); }},
      {"fuse", optimizes, [&](const GraphPtr& graph) { return Partition(*graph, *options.cpu, context); }},
  };
}

}  // namespace

absl::StatusOr<GraphPtr> RunPasses(GraphPtr graph, const CompileOptions& options, Context& context) {
  const std::vector<Pass> passes = PassesFor(options, context);
  const auto is_last = [&](const Pass& pass) { return pass.name == options.last_pass; };
  if (!options.last_pass.empty() && std::none_of(passes.begin(), passes.end(), is_last)) {
    const auto name_of = [](std::string* text, const Pass& pass) { *text += pass.name; };
    return NotFound("there is no pass ", options.last_pass, " among: ", absl::StrJoin(passes, ", ", name_of));
  }
  for (const Pass& pass : passes) {
    if (pass.runs) {
      ASSIGN_OR_RETURN(graph, pass.rewrite(graph));
      if (context.environment().options().verify)
        RETURN_IF_ERROR(Within(Cat("after the pass ", pass.name), Verify(*graph)));
    }
    if (is_last(pass)) break;
  }
  return graph;
}

}  // namespace runnel
