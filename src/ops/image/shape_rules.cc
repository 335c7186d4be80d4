#include "ops/image/shape_rules.h"

#include <algorithm>
#include <limits>

namespace runnel {

absl::StatusOr<Shape> WithShape(const Shape& shape, const Shape& expected, std::string_view what) {
  if (Compatible(shape, expected)) return Merge(shape, expected);
  return Invalid(what, " must have shape ", expected, ", but has ", shape);
}

absl::StatusOr<Shape> AsImages(const Shape& shape, std::string_view what) {
  ASSIGN_OR_RETURN(Shape images, WithRank(shape, 4, what));
  if (images[1] == 0 || images[2] == 0 ||
      std::max(images[1], images[2]) > std::numeric_limits<int32_t>::max()) {
    return Invalid("the height and width of ", what, " must be positive and fit 32 bits, but the shape is ",
                   images);
  }
  return images;
}

absl::StatusOr<Shape> ImagesOfSize(int64_t batch, const Operand& size, int64_t channels) {
  RETURN_IF_ERROR(WithShape(size.shape, {2}, "the size").status());
  ASSIGN_OR_RETURN(const Shape sizes, size.AsShape());
  return AsImages({batch, DimOrUnknown(sizes, 0), DimOrUnknown(sizes, 1), channels}, "the result");
}

}  // namespace runnel
