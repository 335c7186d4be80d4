#include "executor/session.h"

#include "core/status.h"
#include "devices/cpu/cpu_device.h"
#include "executor/compile.h"
#include "executor/plugins.h"
#include "executor/program.h"
#include "graph/registry.h"

namespace runnel {

absl::StatusOr<std::shared_ptr<Session>> Session::Create(SessionOptions options, const OpRegistry& ops) {
  if (options.threads < 0 || options.threads > Threads::kMost) {
    return Invalid("the number of threads is ", options.threads, ", and must be from 0 to ", Threads::kMost);
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Device> chosen, MakeChosenDevice(options));

  std::shared_ptr<Session> session(new Session);
  session->ops_ = OpRegistry::Extending(ops);
  RETURN_IF_ERROR(AddPluginOps(options, *session->ops_));
  if (chosen != nullptr) session->devices_.push_back(std::move(chosen));
  session->devices_.push_back(MakeCpuDevice());
  // What a kernel compiles is not checked against the epoch, so it freezes no variable.
  const auto compile = [self = session.get()](
                           const Graph& graph,
                           Context& context) -> absl::StatusOr<std::shared_ptr<const Kernel>> {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> placed,
                     self->RunPassesOn(std::make_shared<Graph>(graph), {}, context));
    return std::make_shared<Program>(*placed, context.environment().threads().count() > 1);
  };
  session->environment_ = std::make_unique<Environment>(std::move(options), *session->ops_, compile);
  return session;
}

Session::Session() = default;
Session::~Session() = default;

absl::StatusOr<GraphPtr> Session::RunPassesOn(GraphPtr graph, CompileOptions options,
                                              Context& context) const {
  options.accelerator = devices_.size() > 1 ? devices_.front().get() : nullptr;
  options.cpu = devices_.back().get();
  return RunPasses(std::move(graph), options, context);
}

absl::StatusOr<GraphPtr> Session::Place(GraphPtr graph, Context& context, std::string_view last_pass) const {
  return RunPassesOn(std::move(graph), {.freeze_variables = true, .last_pass = last_pass}, context);
}

}  // namespace runnel
