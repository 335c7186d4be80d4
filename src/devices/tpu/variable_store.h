// The buffers that hold variables. Their values outlive the client.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "devices/tpu/library.h"
#include "runnel/extend/graph.h"
#include "runnel/extend/variables.h"

namespace runnel::tpu {

// Thread-safe.
class VariableStore {
 public:
  explicit VariableStore(Library library) : library_(library) {}

  // `owner` keeps the store alive. `on_host` is the same value, if the host has it.
  std::shared_ptr<const DeviceValue> Add(const std::shared_ptr<const void>& owner, void* device,
                                         Handle buffer, TensorType type, Tensor on_host = {});
  // Null unless the value is in this store, on that device, and of that type.
  Handle Find(const DeviceValue* value, void* device, const TensorType& type) const;
  // Downloads what only the devices have, and frees every buffer. Without the memory for that, it frees none.
  absl::Status Evacuate();

 private:
  class Held;
  struct Entry {
    void* device;
    Handle buffer;
    TensorType type;
    absl::StatusOr<Tensor> on_host;  // The tensor has no value before the first download.
  };

  void BringToHost(Entry& entry) const;

  const Library library_;
  mutable std::mutex mutex_;
  std::map<const DeviceValue*, Entry> entries_;
};

}  // namespace runnel::tpu
