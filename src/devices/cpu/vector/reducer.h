// Sums, means, maxima and minima of float32 and float64, along any axes.
#pragma once

#include <optional>
#include <vector>

#include "devices/cpu/vector/rows.h"
#include "runnel/extend/context.h"
#include "runnel/extend/graph.h"

namespace runnel::cpu {

// Its results depend neither on the threads nor on whether the elements are stored.
class Reducer {
 public:
  // Elements that are computed on demand, from any thread.
  struct Source {
    FunctionRef<void(int64_t begin, int64_t end, std::byte* to)> compute;
    double nanoseconds_each;
  };

  // Nothing for a Reduce that it does not take.
  static std::optional<Reducer> Of(const Graph& graph, const Node& node);

  // There must be elements.
  absl::StatusOr<Tensor> Run(Context& context, Tensor x) const;
  absl::StatusOr<Tensor> Run(Context& context, const Shape& shape, const Source& source) const;

 private:
  struct Extent;

  absl::StatusOr<Tensor> Run(Context& context, const Shape& shape, Tensor x, const Source* source) const;
  absl::StatusOr<Tensor> Store(Context& context, int64_t size, const Source& source) const;
  absl::Status ReducePieces(Context& context, const Extent& extent, int64_t divisor, const Tensor& x,
                            const Source* source, Tensor& y) const;

  DType dtype_;
  Combiner combiner_;
  bool averages_;
  bool keep_dims_;
  std::vector<bool> reduced_;  // By axis.
};

}  // namespace runnel::cpu
