#include "api/sessions.h"

#include <cstdlib>
#include <mutex>

#include "devices/cpu/cpu_device.h"
#include "distributed/collectives.h"
#include "frontends/tensorflow/lowering.h"
#include "frontends/tensorflow/pipeline_graph.h"
#include "ops/families.h"

namespace runnel {
namespace {

std::string_view EnvironmentVariable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets any.
  return value == nullptr ? "" : value;
}

}  // namespace

OpRegistry& ProcessOps() {
  // Never destroyed: a session on another thread may outlive main.
  static OpRegistry* const kOps = [] {
    auto* ops = new OpRegistry(TensorFlowFrontend());
    RegisterBuiltinOps(*ops);
    RegisterPipelineGraphOps(*ops);
    RegisterCollectiveOps(*ops);
    return ops;
  }();
  return *kOps;
}

absl::StatusOr<std::shared_ptr<Session>> NewSession(SessionOptions options) {
  static std::once_flag limited;
  std::call_once(limited, [] { LimitInstructionSets(EnvironmentVariable("RUNNEL_MAX_ISA")); });
  constexpr std::pair<const char*, const char*> kDefaults[] = {{"pjrt_library", "RUNNEL_PJRT_LIBRARY"},

                                                               {"cache", "RUNNEL_TPU_CACHE"}};
  for (const auto& [option, variable] : kDefaults) {
    if (const std::string_view value = EnvironmentVariable(variable); !value.empty())
      options.device_options.try_emplace(option, value);
  }
  return Session::Create(std::move(options), ProcessOps());
}

}  // namespace runnel
