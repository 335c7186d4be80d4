#include "core/environment.h"

#include <algorithm>

#include "core/interruption.h"
#include "core/storage.h"

namespace runnel {
namespace {

FilePolicy PolicyOf(const SessionOptions& options) {
  FilePolicy policy{.confine_reads = options.strict,
                    .confine_writes = true,
                    .readable = options.allow_read,
                    .writable = options.allow_write};
  if (options.allow_working_folder) policy.writable.emplace_back(".");
  return policy;
}

}  // namespace

SharedResources::SharedResources(int threads, int64_t max_memory)
    : impl_(std::make_unique<Impl>(std::clamp(threads, 0, Threads::kMost), max_memory)) {}
SharedResources::~SharedResources() = default;
int64_t SharedResources::used_memory() const { return impl_->allocator->used(); }
void SharedResources::ReleaseMemory() const { impl_->allocator->GiveBack(); }

Environment::Environment(SessionOptions options, const OpRegistry& ops, Compiler compiler)
    : options_(std::move(options)),
      ops_(ops),
      compiler_(std::move(compiler)),
      files_(PolicyOf(options_)),
      allocator_(options_.resources ? options_.resources->impl().allocator
                                    : Allocator::Create(options_.max_memory)),
      threads_(options_.resources ? Threads(&options_.resources->impl().threads)
                                  : Threads(options_.threads)) {}

Environment::~Environment() {
  // Iterators stop their background work as they are destroyed, and that work may still add state.
  state_.Clear();
  threads_.StopBackground();
}

absl::StatusOr<Tensor> Context::Allocate(DType dtype, Shape shape) const {
  return TensorStorage::Allocate(&environment_->allocator(), dtype, std::move(shape));
}

absl::StatusOr<Tensor> Context::Zeros(DType dtype, Shape shape) const {
  return TensorStorage::Zeros(&environment_->allocator(), dtype, std::move(shape));
}

void Context::ParallelFor(int64_t count, double nanoseconds_each,
                          FunctionRef<void(int64_t, int64_t)> body) const {
  // A task this long repays handing it over; a few for each thread even out their speeds.
  constexpr double kTaskNanoseconds = 10'000;
  constexpr int kTasksPerThread = 4;
  if (count <= 0) return;
  const double worthwhile = static_cast<double>(count) * nanoseconds_each / kTaskNanoseconds;
  if (worthwhile < 2 || threads() == 1) return body(0, count);
  const int64_t tasks =
      std::min(count, static_cast<int64_t>(std::min<double>(worthwhile, threads() * kTasksPerThread)));
  const auto start = [&](int64_t task) { return task * (count / tasks) + std::min(task, count % tasks); };
  ParallelTasks(tasks, [&](int64_t task) { body(start(task), start(task + 1)); });
}

void Context::ParallelTasks(int64_t count, FunctionRef<void(int64_t)> body) const {
  if (!run_.serial) return environment_->threads().Run(count, body);
  for (int64_t task = 0; task < count; ++task) body(task);
}

int Context::threads() const { return run_.serial ? 1 : environment_->threads().count(); }

absl::Status Context::Poll() const { return InterruptionOf(run_); }

absl::StatusOr<std::shared_ptr<const Kernel>> Context::Compile(const Graph& graph) const {
  Context context = *this;
  return environment_->compiler()(graph, context);
}

}  // namespace runnel
