#include "runnel/model.h"

#include "runnel/proto/meta_graph.pb.h"
#include "runtime/model_impl.h"
#include "runtime/plan_impl.h"

namespace runnel {

absl::StatusOr<std::shared_ptr<Model::Impl>> Model::Impl::Create(ModelFile file, const LoadOptions& options,
                                                                 const RunOptions& /*run*/) {
  auto model = std::make_shared<Impl>();
  ASSIGN_OR_RETURN(model->names_.source, SourceGraph::Create(file.graph));
  ASSIGN_OR_RETURN(model->session_, Session::Create(options.session));
  model->file_ = std::move(file);
  return model;
}

absl::StatusOr<ResolvedRequest> Model::Impl::Resolve(const Request& request) const {
  return names_.Resolve(request, session_->environment().ops());
}

absl::Status Model::Impl::Prepare(const ResolvedRequest& request, const RunOptions& /*run*/) {
  return request.survey.RequireOps();
}

absl::StatusOr<Model> Model::Load(const std::string& path, const LoadOptions& options,
                                  const RunOptions& run) {
  return CatchingBadAlloc([&]() -> absl::StatusOr<Model> {
    ASSIGN_OR_RETURN(ModelFile file, ReadModelFile(path, options.tags));
    ASSIGN_OR_RETURN(std::shared_ptr<Impl> impl, Impl::Create(std::move(file), options, run));
    return Model(std::move(impl));
  });
}

absl::StatusOr<Model> Model::Parse(std::string_view bytes, const LoadOptions& options,
                                   const RunOptions& run) {
  return CatchingBadAlloc([&]() -> absl::StatusOr<Model> {
    ASSIGN_OR_RETURN(ModelFile file, ParseModelFile(bytes, options.tags));
    ASSIGN_OR_RETURN(std::shared_ptr<Impl> impl, Impl::Create(std::move(file), options, run));
    return Model(std::move(impl));
  });
}

const std::vector<Signature>& Model::signatures() const { return impl_->names().signatures; }

absl::StatusOr<Plan> Model::Compile(const Request& request, const RunOptions& run) const {
  return CatchingBadAlloc([&]() -> absl::StatusOr<Plan> {
    ASSIGN_OR_RETURN(const ResolvedRequest resolved, impl_->Resolve(request));
    RETURN_IF_ERROR(impl_->Prepare(resolved, run));
    return Plan(std::make_shared<Plan::Impl>(impl_->session(), resolved.inputs, resolved.outputs,
                                             RecipeOf(impl_->source(), resolved)));
  });
}

absl::StatusOr<RequestInfo> Model::Describe(const Request& request) const {
  return CatchingBadAlloc([&]() -> absl::StatusOr<RequestInfo> {
    ASSIGN_OR_RETURN(const ResolvedRequest resolved, impl_->Resolve(request));
    return RequestInfo{resolved.inputs, resolved.outputs, resolved.survey.ops, resolved.survey.missing_ops};
  });
}

}  // namespace runnel
