#include "devices/tpu/variable_store.h"

#include "devices/tpu/transfers.h"

namespace runnel::tpu {

class VariableStore::Held final : public DeviceValue {
 public:
  explicit Held(std::shared_ptr<VariableStore> store) : store_(std::move(store)) {}
  ~Held() override {
    const std::lock_guard lock(store_->mutex_);
    store_->entries_.erase(this);
  }

  absl::StatusOr<Tensor> Download() const override {
    const std::lock_guard lock(store_->mutex_);
    Entry& entry = store_->entries_.at(this);
    store_->BringToHost(entry);
    return entry.on_host;
  }

 private:
  const std::shared_ptr<VariableStore> store_;
};

std::shared_ptr<const DeviceValue> VariableStore::Add(const std::shared_ptr<const void>& owner, void* device,
                                                      Handle buffer, TensorType type, Tensor on_host) {
  auto held = std::make_shared<const Held>(std::shared_ptr<VariableStore>(owner, this));
  const std::lock_guard lock(mutex_);
  entries_.emplace(held.get(), Entry{device, std::move(buffer), std::move(type), std::move(on_host)});
  return held;
}

Handle VariableStore::Find(const DeviceValue* value, void* device, const TensorType& type) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(value);
  const bool fits = found != entries_.end() && found->second.device == device && found->second.type == type;
  return fits ? found->second.buffer : nullptr;
}

void VariableStore::BringToHost(Entry& entry) const {
  if (entry.buffer == nullptr || (entry.on_host.ok() && entry.on_host->has_value())) return;
  entry.on_host =
      tpu::Download(library_, entry.buffer.get(), Tensor::Zeros(entry.type.dtype, entry.type.shape));
}

absl::Status VariableStore::Evacuate() {
  const std::lock_guard lock(mutex_);
  for (auto& [value, entry] : entries_) {
    BringToHost(entry);
    // Any other error means that the device has lost the value, which a read of it will say.
    if (absl::IsResourceExhausted(entry.on_host.status())) return entry.on_host.status();
  }
  for (auto& [value, entry] : entries_) entry.buffer = nullptr;
  return absl::OkStatus();
}

}  // namespace runnel::tpu
