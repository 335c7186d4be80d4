#include "runnel/model.h"

#include <map>

#include "api/examples.h"
#include "api/model_impl.h"
#include "api/plan_impl.h"
#include "frontends/tensorflow/lowering.h"
#include "graph/builder.h"
#include "ops/host/signature.h"
#include "runnel/proto/meta_graph.pb.h"

namespace runnel {
namespace {

bool MayKeepInputs(const std::string& op) {
  const OpSignature* signature = FindSignature(op);
  const bool only_reads = op == "VarHandleOp" || op == "ReadVariableOp" || op == "StatefulPartitionedCall";
  return !only_reads && (signature == nullptr || signature->is_stateful);
}

}  // namespace

absl::StatusOr<Model> Model::Load(const std::string& path, const LoadOptions& options,
                                  const RunOptions& run) {
  return Catching([&]() -> absl::StatusOr<Model> {
    ASSIGN_OR_RETURN(ModelFile file, ReadModelFile(path, options.tags));
    ASSIGN_OR_RETURN(std::shared_ptr<Impl> impl, Impl::Create(std::move(file), options, run));
    return Model(std::move(impl));
  });
}

absl::StatusOr<Model> Model::Parse(std::string_view bytes, const LoadOptions& options,
                                   const RunOptions& run) {
  return Catching([&]() -> absl::StatusOr<Model> {
    ASSIGN_OR_RETURN(ModelFile file, ParseModelFile(std::string(bytes), options.tags));
    ASSIGN_OR_RETURN(std::shared_ptr<Impl> impl, Impl::Create(std::move(file), options, run));
    return Model(std::move(impl));
  });
}

const std::vector<Signature>& Model::signatures() const { return impl_->names().signatures; }

absl::StatusOr<Plan> Model::Compile(const Request& request, const RunOptions& run) const {
  return Catching([&]() -> absl::StatusOr<Plan> {
    ASSIGN_OR_RETURN(const ResolvedRequest resolved, impl_->Resolve(request));
    RETURN_IF_ERROR(impl_->Prepare(resolved, run));
    // Fetching a resource variable gives its value, as fetching a TF1 one does.
    std::vector<TensorInfo> outputs = resolved.outputs;
    for (TensorInfo& output : outputs) {
      const proto::NodeDef* node = impl_->source()->FindNode(NodeOf(output.tensor));
      if (const auto variable = node == nullptr ? std::nullopt : VariableNode::From(*node))
        output.dtype = variable->dtype;
    }
    const auto recipe = [model = RecipeOf(impl_->source(), resolved), outputs](Builder& builder,
                                                                               const Values& args) {
      Values results = model(builder, args);
      for (size_t i = 0; i < outputs.size(); ++i) results[i] = Dereference(results[i], outputs[i].dtype);
      return results;
    };
    std::vector<TensorInfo> inputs = resolved.inputs;
    const auto parses_examples = [](const std::string& op) {
      return op.starts_with("Parse") && op.find("Example") != std::string::npos;
    };
    if (std::any_of(resolved.survey.ops.begin(), resolved.survey.ops.end(), parses_examples)) {
      Context context(impl_->session()->environment(), run);
      FindFeatures(context, recipe, inputs);
    }
    if (request.any_shapes) {
      for (TensorInfo& input : inputs) input.shape = Shape::UnknownRank();
    }
    return Plan(std::make_shared<Plan::Impl>(impl_->session(), std::move(inputs), outputs, recipe));
  });
}

absl::Status Model::Check(const Request& request, const RunOptions& run) const {
  return Catching([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const ResolvedRequest resolved, impl_->Resolve(request));
    Context context(impl_->session()->environment(), run);
    RETURN_IF_ERROR(resolved.survey.RequireRunnable(context.environment().options()));
    if (!resolved.unfed.empty()) return absl::OkStatus();
    std::vector<TensorType> types;
    types.reserve(resolved.inputs.size());
    for (const TensorInfo& input : resolved.inputs) types.push_back({input.dtype, input.shape});
    return BuildGraph(context, types, RecipeOf(impl_->source(), resolved), {}).status();
  });
}

void Model::ReleaseMemory() const { impl_->session()->environment().allocator().GiveBack(); }

ModelInfo Model::Describe() const {
  const proto::GraphDef& graph = *impl_->file().graph;
  const auto& facts = impl_->file().meta->meta_info_def();
  ModelInfo info{.format = std::string(FormatName(impl_->file().format)),
                 .tags = {facts.tags().begin(), facts.tags().end()},
                 .written_by = facts.tensorflow_version(),
                 .functions = graph.library().function_size()};
  std::map<std::string, int64_t> counts;
  for (const proto::NodeDef& node : graph.node()) {
    ++counts[node.op()];
    if (const std::optional<VariableNode> variable = VariableNode::From(node)) {
      info.variables.push_back({variable->name, node.name() + ":0", variable->dtype, variable->shape});
    }
  }
  for (const proto::FunctionDef& function : graph.library().function()) {
    for (const proto::NodeDef& node : function.node_def()) ++counts[node.op()];
  }
  for (const auto& [op, nodes] : counts) {
    if (impl_->source()->FindFunction(op) != nullptr) continue;  // A call.
    const Lowering* lowering = FindLowering(impl_->session()->environment().ops(), op);
    info.ops.push_back({op, nodes, lowering != nullptr && lowering->refusal.empty()});
  }
  return info;
}

absl::StatusOr<RequestInfo> Model::Describe(const Request& request) const {
  return Catching([&]() -> absl::StatusOr<RequestInfo> {
    ASSIGN_OR_RETURN(const ResolvedRequest resolved, impl_->Resolve(request));
    return RequestInfo{resolved.inputs,
                       resolved.outputs,
                       resolved.survey.ops,
                       resolved.survey.missing_ops,
                       impl_->MissingData(resolved),
                       std::any_of(resolved.survey.ops.begin(), resolved.survey.ops.end(), MayKeepInputs)};
  });
}

}  // namespace runnel
