#pragma once

#include <span>

#include "absl/status/status.h"
#include "runnel/export.h"
#include "runnel/extend/context.h"
#include "runnel/tensor.h"

namespace runnel {

// Executable code: one op, a device's cluster of ops, or a whole planned graph.
// A kernel is immutable, and many threads may run it at once.
class RUNNEL_API Kernel {
 public:
  virtual ~Kernel() = default;

  // Sets every output. The inputs have the types that the graph gives them, and are the kernel's to move
  // from; it may overwrite one that is_exclusive(). The caller adds the node's name to an error.
  virtual absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const = 0;
};

}  // namespace runnel
