#include "runtime/session.h"

#include "core/status.h"
#include "devices/cpu/cpu_device.h"
#include "graph/optimize.h"
#include "graph/prune.h"
#include "ops/families.h"
#include "runtime/partition.h"
#include "runtime/plugins.h"
#include "runtime/program.h"

namespace runnel {
namespace {

absl::StatusOr<std::shared_ptr<const Graph>> OptimizeAndPartition(
    const Graph& graph, const OptimizeOptions& options, std::span<const std::unique_ptr<Device>> devices,
    Context& context) {
  // The CPU device is last, and is only an optimisation.
  if (!context.environment().options().optimize)
    return Partition(*PruneBodies(std::make_shared<Graph>(graph)), devices.first(devices.size() - 1),
                     context);
  ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> optimized, Optimize(graph, options, context));
  return Partition(*optimized, devices, context);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Session>> Session::Create(SessionOptions options) {
  constexpr int kMostThreads = 4096;
  if (options.threads < 0 || options.threads > kMostThreads) {
    return Invalid("the number of threads is ", options.threads, ", and must be from 0 to ", kMostThreads);
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Device> chosen, MakeChosenDevice(options));

  std::shared_ptr<Session> session(new Session);
  if (chosen != nullptr) session->devices_.push_back(std::move(chosen));
  session->devices_.push_back(MakeCpuDevice());
  // What a kernel compiles is not checked against the epoch, so it freezes no variable.
  const auto compile = [&devices = session->devices_](
                           const Graph& graph,
                           Context& context) -> absl::StatusOr<std::shared_ptr<const Kernel>> {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Graph> placed,
                     OptimizeAndPartition(graph, {}, devices, context));
    return std::make_shared<Program>(*placed, context.threads() > 1);
  };
  session->environment_ = std::make_unique<Environment>(std::move(options), BuiltinOps(), compile);
  return session;
}

Session::~Session() = default;

absl::StatusOr<std::shared_ptr<const Graph>> Session::Place(const Graph& graph, Context& context) const {
  return OptimizeAndPartition(graph, {.freeze_variables = true}, devices_, context);
}

}  // namespace runnel
