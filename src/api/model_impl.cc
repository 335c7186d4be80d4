#include "api/model_impl.h"

#include <algorithm>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "api/sessions.h"
#include "core/interruption.h"
#include "core/variable.h"
#include "executor/callable.h"
#include "frontends/tensorflow/module_graph.h"
#include "frontends/tensorflow/saved_model/custom_gradients.h"
#include "frontends/tensorflow/saved_model/meta_graph.h"
#include "runnel/proto/graph.pb.h"

namespace runnel {
namespace {

bool Intersect(const std::vector<int>& sorted, const std::vector<int>& others) {
  return std::any_of(others.begin(), others.end(),
                     [&](int node) { return std::binary_search(sorted.begin(), sorted.end(), node); });
}

bool MayHoldState(const SourceGraph& source, const proto::NodeDef& node) {
  const DType dtype = DeclaredType(source, node.name()).value_or(TensorType{.dtype = DType::kBool}).dtype;
  return dtype == DType::kResource || dtype == DType::kInvalid || node.op().starts_with("Variable") ||
         node.op().ends_with("Table");
}

SessionOptions WithOwnFilesReadable(const ModelFile& file, const LoadOptions& options) {
  SessionOptions session = options.session;
  if (!file.folder.empty()) session.allow_read.push_back(file.folder);
  if (const absl::StatusOr<std::string> prefix = LocalPath(options.checkpoint); prefix.ok())
    session.allow_read.push_back((std::filesystem::path(".") / *prefix).parent_path());
  return session;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Model::Impl>> Model::Impl::Create(ModelFile file, const LoadOptions& options,
                                                                 const RunOptions& run) {
  const auto at_file = [&](const absl::Status& status) {
    return file.path.empty() ? status : Within(file.path, status);
  };
  auto model = std::make_shared<Impl>();
  RETURN_IF_ERROR(at_file(WrapModuleInGraph(file)));
  model->file_ = file;
  // First, as its plugins may add ops that the graph uses.
  ASSIGN_OR_RETURN(model->session_, NewSession(WithOwnFilesReadable(file, options)));
  RETURN_IF_ERROR(at_file(AttachCustomGradients(file)));
  absl::StatusOr<Namespace> names = ReadNamespace(file);
  RETURN_IF_ERROR(at_file(names.status()));
  model->names_ = *std::move(names);
  Context context(model->session_->environment(), run);
  ASSIGN_OR_RETURN(model->weights_, Weights::Open(file, *model->source(), options, context));
  ASSIGN_OR_RETURN(model->side_files_, SideFiles::Read(file, model->names_, options.read_on_demand, context));
  // If the whole folder was replaced meanwhile, those may be another model's.
  if (file.source != nullptr) RETURN_IF_ERROR(file.source->CheckUnchanged());
  RETURN_IF_ERROR(at_file(model->FindInitializers()));
  return model;
}

std::shared_ptr<Model::Impl> Model::Impl::Extend(std::shared_ptr<Impl> base,
                                                 std::shared_ptr<const SourceGraph> source) {
  auto model = std::make_shared<Impl>();
  model->file_ = base->file_;
  model->file_.graph = source->shared_proto();
  model->names_ = base->names_;
  model->names_.source = std::move(source);
  model->session_ = base->session_;
  model->blocked_ = base->blocked_;
  model->base_ = base->base_ != nullptr ? base->base_ : std::move(base);
  return model;
}

absl::StatusOr<Model::Impl::Initializer> Model::Impl::Examine(const std::string& node,
                                                              const std::vector<std::string>& feeds) const {
  ASSIGN_OR_RETURN(const ResolvedRequest request, names_.Resolve({.feeds = feeds, .targets = {node}},
                                                                 session_->environment().ops(), Keys::kNone));
  if (request.inputs.size() > feeds.size()) return Invalid(node, " needs ", ListTensors(request.inputs));
  Initializer initializer{
      .node = node, .nodes = request.survey.nodes, .missing_ops = request.survey.missing_ops};
  for (const int position : request.survey.nodes) {
    if (MayHoldState(*source(), source()->proto().node(position))) initializer.resources.push_back(position);
  }
  std::sort(initializer.resources.begin(), initializer.resources.end());
  return initializer;
}

absl::Status Model::Impl::FindInitializers() {
  if (const std::optional<Saver>& saver = weights_.saver_to_run()) {
    ASSIGN_OR_RETURN(Initializer restore, Examine(saver->restore_op, {saver->prefix_tensor}));
    can_run_saver_ = restore.missing_ops.empty();
    if (!can_run_saver_) blocked_.push_back(std::move(restore));
  }
  const std::vector<std::string> init_op = GroupedNodes(*source(), InitOpOf(file_));
  for (const std::string& node : init_op) {
    ASSIGN_OR_RETURN(Initializer initializer, Examine(node, {}));
    if (initializer.missing_ops.empty()) {
      init_nodes_.push_back(node);
      init_work_.insert(init_work_.end(), initializer.nodes.begin(), initializer.nodes.end());
    } else {
      blocked_.push_back(std::move(initializer));
    }
  }
  std::sort(init_work_.begin(), init_work_.end());
  for (const std::string& node : GroupedNodes(*source(), "init_all_tables")) {
    // One that needs a feed is left for the caller to run.
    absl::StatusOr<Initializer> filler = Examine(node, {});
    if (filler.ok() && init_op.empty()) table_fillers_.push_back(*std::move(filler));
  }
  return absl::OkStatus();
}

absl::StatusOr<ResolvedRequest> Model::Impl::Resolve(const Request& request) const {
  ASSIGN_OR_RETURN(ResolvedRequest resolved, names_.Resolve(request, session_->environment().ops()));
  std::vector<std::string>& missing = resolved.survey.missing_ops;
  for (const Initializer& initializer : blocked_) {
    if (!Intersect(initializer.resources, resolved.survey.nodes)) continue;
    missing.insert(missing.end(), initializer.missing_ops.begin(), initializer.missing_ops.end());
  }
  std::sort(missing.begin(), missing.end());
  missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
  return resolved;
}

absl::Status Model::Impl::MissingData(const ResolvedRequest& request) const {
  RETURN_IF_ERROR(weights_.damage());
  RETURN_IF_ERROR(MissingAssets(request));
  // A request with targets may be the one that initializes the variables.
  if (!request.cut.targets.empty()) return absl::OkStatus();
  Context context(session_->environment());
  RETURN_IF_ERROR(weights_.RequireValues(*source(), request.survey.nodes, context));
  return UnsetVariables(request);
}

absl::Status Model::Impl::MissingAssets(const ResolvedRequest& request) const {
  for (const auto& [tensor, path] : names_.assets) {
    const absl::Status status = side_files_.StatusOf(*path.data<std::string>());
    const auto is_asset = [&tensor = tensor](const std::string& input) {
      return WithOutputIndex(input) == tensor;
    };
    const auto reads_it = [&](int node) {
      const auto& inputs = source()->proto().node(node).input();
      return std::any_of(inputs.begin(), inputs.end(), is_asset);
    };
    if (!status.ok() && (std::any_of(init_work_.begin(), init_work_.end(), reads_it) ||
                         std::any_of(request.survey.nodes.begin(), request.survey.nodes.end(), reads_it))) {
      return Within("an asset", status);
    }
  }
  return absl::OkStatus();
}

// Those that no checkpoint, init op or assignment of the request's own would give a value.
absl::Status Model::Impl::UnsetVariables(const ResolvedRequest& request) const {
  const std::vector<std::string>& ops = request.survey.ops;
  const auto may_set_or_test = [](const std::string& op) {
    return op == "Assign" || op == "AssignVariableOp" || op.find("Initialized") != std::string::npos;
  };
  if (weights_.saver_to_run() || std::any_of(ops.begin(), ops.end(), may_set_or_test))
    return absl::OkStatus();
  for (const int node : request.survey.nodes) {
    const std::optional<VariableNode> variable = VariableNode::From(source()->proto().node(node));
    if (!variable || bindings().contains(variable->name) ||
        std::binary_search(init_work_.begin(), init_work_.end(), node))
      continue;
    const auto held = session_->environment().state().Find<Variable>(variable->name);
    if (held != nullptr && held->initialized()) continue;
    if (!weights_.prefix().empty())
      RETURN_IF_ERROR(Within(Cat("variable ", variable->name), weights_.checkpoint().status()));
    return FailedPrecondition("variable ", variable->name, " needs a checkpoint or an initializer");
  }
  return absl::OkStatus();
}

absl::Status Model::Impl::Prepare(const ResolvedRequest& request, const RunOptions& run) {
  if (base_ != nullptr) {
    ResolvedRequest within = request;
    std::erase_if(within.survey.nodes,
                  [&](int node) { return node >= base_->source()->proto().node_size(); });
    return base_->Prepare(within, run);
  }
  RETURN_IF_ERROR(weights_.damage());
  RETURN_IF_ERROR(request.survey.RequireRunnable(session_->environment().options()));
  if (!request.unfed.empty()) return Invalid("not fed: ", ListTensors(request.unfed));
  Context context(session_->environment(), run);
  ASSIGN_OR_RETURN(const auto lock, LockUnlessInterrupted(mutex_, run));
  RETURN_IF_ERROR(Start(context));
  RETURN_IF_ERROR(weights_.Restore(*source(), request.survey.nodes, context));
  // A request with targets may be the one that initializes the variables.
  if (request.cut.targets.empty())
    RETURN_IF_ERROR(weights_.RequireValues(*source(), request.survey.nodes, context));
  return FillTables(request, context);
}

absl::Status Model::Impl::Start(Context& context) {
  if (started_) return absl::OkStatus();
  if (const std::optional<Saver>& saver = weights_.saver_to_run(); saver && can_run_saver_) {
    const Tensor prefix = Tensor::Scalar(weights_.prefix());
    State& state = context.environment().state();
    state.FindOrCreate<LoadedCheckpoint>(weights_.prefix(),
                                         [&] { return std::make_shared<LoadedCheckpoint>(*checkpoint()); });
    // Later restores read what the graph may have saved there since.
    const absl::Cleanup forget = [&] { state.Erase(LoadedCheckpoint::kKind, weights_.prefix()); };
    RETURN_IF_ERROR(
        RunOnce({.feeds = {saver->prefix_tensor}, .targets = {saver->restore_op}}, {&prefix, 1}, context));
  }
  if (!init_nodes_.empty())
    RETURN_IF_ERROR(Within("the model's init op", RunOnce({.targets = init_nodes_}, {}, context)));
  started_ = true;
  return absl::OkStatus();
}

absl::Status Model::Impl::FillTables(const ResolvedRequest& request, Context& context) {
  if (table_fillers_.empty()) return absl::OkStatus();
  std::set<std::string_view> runs_itself;
  for (const int node : request.survey.nodes) runs_itself.insert(source()->proto().node(node).name());
  std::vector<Initializer> left;
  Request needed;
  for (const Initializer& filler : table_fillers_) {
    if (runs_itself.contains(filler.node)) continue;
    if (Intersect(filler.resources, request.survey.nodes)) {
      needed.targets.push_back(filler.node);
    } else {
      left.push_back(filler);
    }
  }
  if (!needed.targets.empty()) RETURN_IF_ERROR(Within("init_all_tables", RunOnce(needed, {}, context)));
  table_fillers_ = std::move(left);
  return absl::OkStatus();
}

absl::Status Model::Impl::RunOnce(const Request& request, std::span<const Tensor> feeds, Context& context) {
  ASSIGN_OR_RETURN(const ResolvedRequest resolved,
                   names_.Resolve(request, session_->environment().ops(), Keys::kNone));
  RETURN_IF_ERROR(resolved.survey.RequireRunnable(session_->environment().options()));
  // The restore op sets its variables itself.
  if (feeds.empty()) RETURN_IF_ERROR(weights_.Restore(*source(), resolved.survey.nodes, context));
  return Callable(session_, RecipeOf(source(), resolved)).Run(feeds, context.run_options()).status();
}

}  // namespace runnel
