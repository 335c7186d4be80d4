#pragma once

#include "core/shapes.h"
#include "core/status.h"
#include "runnel/extend/context.h"

namespace runnel {

// A tensor as [outer, length, inner] around one axis: outer * inner lines, with elements `inner` apart.
struct Lines {
  int64_t outer;
  int64_t length;
  int64_t inner;

  static absl::StatusOr<Lines> Along(const Shape& shape, int64_t axis) {
    ASSIGN_OR_RETURN(const int at, ResolveAxis(axis, shape.rank()));
    return Lines{SizeOfAxes(shape, 0, at), shape[at], SizeOfAxes(shape, at + 1, shape.rank())};
  }

  int64_t count() const { return outer * inner; }
  // The offset of a line's first element.
  int64_t First(int64_t line) const { return line / inner * length * inner + line % inner; }

  // Calls visit(line, First(line)) for every line.
  void ForEach(Context& context, FunctionRef<void(int64_t, int64_t)> visit) const {
    context.ParallelFor(count(), static_cast<double>(length), [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) visit(line, First(line));
    });
  }
};

}  // namespace runnel
