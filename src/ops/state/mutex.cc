// The mutex behind tf.CriticalSection.
#include "ops/state/mutex.h"

#include <atomic>

#include "core/object.h"
#include "graph/define.h"
#include "ops/state/register.h"

namespace runnel {
namespace {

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

}  // namespace

void RegisterMutexOps(OpRegistry& ops) {
  ops.Host<MutexLock>("MutexLock", {.effect = Effect::kWrites});
  ops.Host<ConsumeMutexLock>("ConsumeMutexLock", {.effect = Effect::kWrites});
}

}  // namespace runnel
