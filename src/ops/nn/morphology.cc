// Greyscale dilation: the largest sum of an image and a filter of [height, width, channels] in each window.
#include "ops/nn/morphology.h"

#include <algorithm>
#include <limits>

#include "graph/define.h"
#include "ops/math/map_elements.h"
#include "ops/math/math_ops.h"
#include "ops/nn/loops.h"
#include "ops/nn/positions.h"
#include "ops/nn/register.h"
#include "ops/nn/window.h"

namespace runnel {
namespace {

// The core op Dilate(x, filter), with a window's attributes. It gives the maxima, and where among the
// elements of x and of the filter each was first found; -1 for a window that lies wholly in the padding.
struct Dilate {
  static constexpr DTypeSet kTypes = kFloating | DType::kInt64;
  Window window;

  static Dilate Parse(NodeSpec& node) {
    node.Output(node.Expect(0, kTypes));
    node.ExpectSame(1, 0);
    node.Output(DType::kInt64);
    node.Output(DType::kInt64);
    return {ParseWindow(node)};
  }

  std::span<const int64_t> SizesOf(const Shape& filter) const {
    return filter.dims().first(window.strides.size());
  }

  absl::StatusOr<std::vector<Shape>> Infer(const Shape& x, const Shape& any_filter) const {
    ASSIGN_OR_RETURN(const Shape filter,
                     WithRank(any_filter, static_cast<int>(window.strides.size()) + 1, "the filter"));
    const int64_t channels = DimOrUnknown(x, -1);
    if (!Compatible(channels, filter.back()))
      return Invalid("the input ", x, " and the filter ", filter, " differ in their channels");
    ASSIGN_OR_RETURN(const Shape y,
                     WindowedShape(x, SizesOf(filter), window, MergeDims(channels, filter.back())));
    return std::vector<Shape>(3, y);
  }

  absl::Status Run(Context& context, const Tensor& x, const Tensor& filter, Tensor& y, Tensor& in_x,
                   Tensor& in_filter) const {
    if (y.size() == 0) return absl::OkStatus();
    const Sweep sweep(x.shape(), y.shape(), SizesOf(filter.shape()), window);
    const int64_t channels = y.shape().back();
    int64_t *x_winners = in_x.mutable_data<int64_t>(), *filter_winners = in_filter.mutable_data<int64_t>();
    std::fill_n(x_winners, y.size(), -1);
    std::fill_n(filter_winners, y.size(), -1);
    return Dispatch<kTypes>(x.dtype(), [&]<class T>() {
      T* maxima = y.mutable_data<T>();
      std::fill_n(maxima, y.size(), std::numeric_limits<T>::lowest());
      return ParallelEach(context, y.size() / channels,
                          sweep.reach() * (8 + 2 * static_cast<double>(channels)), [&](int64_t pixel) {
                            sweep.ForEachInput(pixel, [&](int64_t source, int64_t tap) {
                              for (int64_t c = 0; c < channels; ++c) {
                                const int64_t out = pixel * channels + c, from = source * channels + c,
                                              weight = tap * channels + c;
                                const auto sum = static_cast<T>(Wrapping(x.data<T>()[from]) +
                                                                Wrapping(filter.data<T>()[weight]));
                                if (!(sum > maxima[out])) continue;
                                maxima[out] = sum;
                                x_winners[out] = from;
                                filter_winners[out] = weight;
                              }
                            });
                          });
    });
  }

  static void Grad(Backward& backward) {
    for (const int input : {0, 1}) {
      if (backward.wants(input))
        backward.Add(input, RouteTo(backward.input(input), backward.output(input + 1), backward.cotangent()));
    }
  }
};

}  // namespace

Value RouteTo(Value like, Value positions, Value dy) {
  const Value shares =
      KeepWhere(GreaterEqual(positions, ScalarLike(positions, 0)), EnsureAlike(dy, positions));
  return SumAtPositions(ShapeOf(like), Maximum(positions, 0), shares);
}

void RegisterMorphologyOps(OpRegistry& ops) { ops.Private<Dilate>("Dilate"); }

}  // namespace runnel
