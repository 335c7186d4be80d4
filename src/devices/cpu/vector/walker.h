// Running a VectorProgram over tensors of any dtype and shape.
#pragma once

#include <span>

#include "absl/container/inlined_vector.h"
#include "devices/cpu/vector/broadcast.h"
#include "devices/cpu/vector/program.h"
#include "runnel/extend/context.h"

namespace runnel::cpu {

// A program with the inputs of one run. Positions count the elements of the outputs' shape.
class BoundProgram {
 public:
  // Positions are best divided in multiples of this, with which a few buffers fit in the nearest cache.
  static constexpr int64_t kMaxTile = 1024;

  struct Sink {
    DType dtype;
    std::byte* data;
  };

  explicit BoundProgram(const VectorProgram& program) : program_(program) {}

  // The inputs broadcast to `shape`, which is not empty, and must outlive this. It may replace some.
  absl::Status Bind(const Context& context, const Shape& shape, std::span<Tensor> inputs);
  // Computes positions [begin, end) on the calling thread. Position `origin` is the first element of each
  // sink.
  void Run(int64_t begin, int64_t end, std::span<const Sink> sinks, int64_t origin = 0) const;
  double nanoseconds() const;  // A rough cost of one position.

 private:
  class Walker;
  struct Source {
    enum class Kind : uint8_t { kWhole, kSingle, kBroadcast };
    Kind kind;
    DType dtype;
    const std::byte* data;
    const Broadcaster* broadcaster = nullptr;
  };

  const VectorProgram& program_;
  absl::InlinedVector<Source, 8> sources_;
  absl::InlinedVector<Broadcaster, 2> broadcasters_;
};

}  // namespace runnel::cpu
