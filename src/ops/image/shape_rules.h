// Checks that the shape rules of image ops share.
#pragma once

#include <string_view>

#include "graph/define.h"

namespace runnel {

// `shape` refined by `expected`, or "`what` must have shape [?,4], but has [3]".
absl::StatusOr<Shape> WithShape(const Shape& shape, const Shape& expected, std::string_view what);
// [batch, height, width, channels], with a height and a width that are positive and fit 32 bits.
absl::StatusOr<Shape> AsImages(const Shape& shape, std::string_view what);
// The shape of `batch` such images whose height and width are the two integers of `size`.
absl::StatusOr<Shape> ImagesOfSize(int64_t batch, const Operand& size, int64_t channels);

}  // namespace runnel
