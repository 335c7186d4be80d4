// The mutex behind tf.CriticalSection.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "core/environment.h"
#include "graph/define.h"
#include "ops/state/register.h"
#include "ops/state/resources.h"

namespace runnel {
namespace {

// Unlike a std::mutex, it may be released by another thread than the one that took it.
class Mutex : public Object {
 public:
  static constexpr std::string_view kKind = "a mutex";
  std::string_view kind() const override { return kKind; }

  absl::Status Acquire(const Context& context) {
    constexpr std::chrono::milliseconds kPollInterval(10);
    std::unique_lock lock(mutex_);
    while (!released_.wait_for(lock, kPollInterval, [&] { return !held_; })) {
      RETURN_IF_ERROR(context.CheckInterrupt());
    }
    held_ = true;
    return absl::OkStatus();
  }
  void Release() {
    std::lock_guard lock(mutex_);
    held_ = false;
    released_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  bool held_ = false;
};

// Holds a mutex until it is consumed or, as when a run fails, destroyed.
class HeldMutex : public Object {
 public:
  static constexpr std::string_view kKind = "a mutex's lock";

  explicit HeldMutex(std::shared_ptr<Mutex> mutex) : mutex_(std::move(mutex)) {}
  ~HeldMutex() override { Release(); }
  std::string_view kind() const override { return kKind; }

  void Release() {
    if (held_.exchange(false)) mutex_->Release();
  }

 private:
  const std::shared_ptr<Mutex> mutex_;
  std::atomic<bool> held_ = true;
};

struct MutexLock {
  static absl::StatusOr<Shape> Infer(const Shape& /*handle*/) { return Shape{}; }
  static absl::Status Run(Context& context, const Tensor& handle, Tensor& lock) {
    ASSIGN_OR_RETURN(const std::shared_ptr<Mutex> mutex, ObjectOf<Mutex>(handle));
    RETURN_IF_ERROR(mutex->Acquire(context));
    *lock.mutable_data<Handle>() = std::make_shared<HeldMutex>(mutex);
    return absl::OkStatus();
  }
};

struct ConsumeMutexLock {
  static absl::Status Run(Context& /*context*/, const Tensor& lock) {
    ASSIGN_OR_RETURN(const std::shared_ptr<HeldMutex> held, ObjectOf<HeldMutex>(lock));
    held->Release();
    return absl::OkStatus();
  }
};

Value LowerMutex(SourceNode& node) {
  State& state = node.builder().context().environment().state();
  return node.builder().Const(
      ResourceTensor(state.FindOrCreate<Mutex>(SharedName(node), [] { return std::make_shared<Mutex>(); })));
}

}  // namespace

void RegisterMutexOps(OpRegistry& ops) {
  ops.Lower("MutexV2", LowerMutex);
  ops.Host<MutexLock>("MutexLock", {.effect = Effect::kWrites});
  ops.Host<ConsumeMutexLock>("ConsumeMutexLock", {.effect = Effect::kWrites});
}

}  // namespace runnel
