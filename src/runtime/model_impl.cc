#include "runtime/model_impl.h"

#include <algorithm>
#include <filesystem>

#include "runnel/proto/graph.pb.h"
#include "runtime/callable.h"
#include "runtime/custom_gradients.h"
#include "runtime/meta_graph.h"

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
  for (const std::string& path : {file.path, options.checkpoint}) {
    if (!path.empty()) session.allow_read.push_back((std::filesystem::path(".") / path).parent_path());
  }
  return session;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Model::Impl>> Model::Impl::Create(ModelFile file, const LoadOptions& options,
                                                                 const RunOptions& run) {
  const auto at_file = [&](const absl::Status& status) {
    return file.path.empty() ? status : Within(file.path, status);
  };
  auto model = std::make_shared<Impl>();
  model->file_ = file;
  // First, as its plugins may add ops that the graph uses.
  ASSIGN_OR_RETURN(model->session_, Session::Create(WithOwnFilesReadable(file, options)));
  RETURN_IF_ERROR(at_file(AttachCustomGradients(file)));
  absl::StatusOr<Namespace> names = ReadNamespace(file);
  RETURN_IF_ERROR(at_file(names.status()));
  model->names_ = *std::move(names);
  Context context(model->session_->environment(), run);
  ASSIGN_OR_RETURN(model->weights_, Weights::Open(file, *model->source(), options, context));
  RETURN_IF_ERROR(at_file(model->FindInitializers()));
  return model;
}

absl::StatusOr<Model::Impl::Initializer> Model::Impl::Examine(const std::string& node,
                                                              const std::vector<std::string>& feeds) const {
  ASSIGN_OR_RETURN(const ResolvedRequest request, names_.Resolve({.feeds = feeds, .targets = {node}},
                                                                 session_->environment().ops(), Keys::kNone));
  if (request.inputs.size() > feeds.size()) return Invalid(node, " needs ", ListTensors(request.inputs));
  Initializer initializer{.node = node, .missing_ops = request.survey.missing_ops};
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
    } else {
      blocked_.push_back(std::move(initializer));
    }
  }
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

absl::Status Model::Impl::Prepare(const ResolvedRequest& request, const RunOptions& run) {
  RETURN_IF_ERROR(request.survey.RequireRunnable(session_->environment().options()));
  if (!request.unfed.empty()) return Invalid("not fed: ", ListTensors(request.unfed));
  Context context(session_->environment(), run);
  const std::lock_guard lock(mutex_);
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
