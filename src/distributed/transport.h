// What the MPI plugin gives the library. The two are built together, so this is not a public interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "runnel/dtype.h"

namespace runnel {

enum class RankReduction : uint8_t { kSum, kProduct, kMinimum, kMaximum };

// For one thread at a time. Every rank must make the same calls in the same order, with sizes that agree.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // Starts to gather the same number of bytes from each rank. Both buffers must stay until it has ended.
  virtual absl::Status StartGather(std::span<const std::byte> mine, std::byte* all) = 0;
  virtual absl::StatusOr<bool> GatherHasEnded() = 0;

  // These wait. `values` are float32, float64, int32 or int64.
  virtual absl::Status Reduce(std::span<std::byte> values, DType dtype, RankReduction reduction) = 0;
  virtual absl::Status Broadcast(std::span<std::byte> bytes, int root) = 0;
  // `sizes` are each rank's number of bytes.
  virtual absl::Status Gather(std::span<const std::byte> mine, std::span<const int64_t> sizes,
                              std::byte* all) = 0;

  // Whether the host program has already ended MPI.
  virtual bool is_finalized() const = 0;
  virtual void Finalize() = 0;
};

// The type of the plugin's one symbol, `runnel_start_transport`. It sets `transport`, which is never freed.
using StartTransport = void(absl::StatusOr<Transport*>& transport);

}  // namespace runnel
