// The windows of an image, laid out as channels. Two core ops, each the other's gradient, have Pool's
// attributes, dilations included:
//   Patches(x)                 [batch, spatial..., taps * channels], with zeros for the padding.
//   PatchesGrad(x_shape, dy)
#include <algorithm>
#include <cstring>

#include "graph/define.h"
#include "ops/image/register.h"
#include "ops/nn/loops.h"
#include "ops/nn/window.h"

namespace runnel {
namespace {

struct Patching {
  Patching(const NodeSpec& node) : sizes(node.Ints("sizes")), window(ParseWindow(node)), attrs(node.attrs()) {
    Require(sizes.size() == window.strides.size(), "sizes ", sizes, " and strides ", window.strides,
            " are for different ranks");
    RequireExtents(sizes, 1, "window sizes");
  }

  absl::StatusOr<Shape> OutputShape(const Shape& x) const {
    return WindowedShape(x, sizes, window, MultiplyDims(Shape(sizes).num_elements(), DimOrUnknown(x, -1)));
  }

  std::vector<int64_t> sizes;
  Window window;
  Attrs attrs;
};

struct Patches : Patching {
  static Patches Parse(NodeSpec& node) {
    node.Expect(0, kPlain);
    return {{node}};
  }
  absl::StatusOr<Shape> Infer(const Shape& x) const { return OutputShape(x); }

  absl::Status Run(Context& context, const Tensor& x, Tensor& y) const {
    if (y.size() == 0) return absl::OkStatus();
    const Sweep sweep(x.shape(), y.shape(), sizes, window);
    const size_t pixel_bytes = x.shape().back() * ElementSize(x.dtype());
    const size_t patch_bytes = y.shape().back() * ElementSize(x.dtype());
    const double cost = 8 * sweep.reach() + 0.1 * static_cast<double>(patch_bytes);
    return ParallelEach(context, y.size() / y.shape().back(), cost, [&](int64_t pixel) {
      std::byte* patch = y.mutable_data<std::byte>() + pixel * patch_bytes;
      std::memset(patch, 0, patch_bytes);
      sweep.ForEachInput(pixel, [&](int64_t source, int64_t tap) {
        std::memcpy(patch + tap * pixel_bytes, x.data<std::byte>() + source * pixel_bytes, pixel_bytes);
      });
    });
  }

  void Grad(Backward& backward) const {
    backward.Add(0, ApplyHost("PatchesGrad", {ShapeOf(backward.input(0)), backward.cotangent()}, attrs));
  }
};

struct PatchesGrad : Patching {
  static PatchesGrad Parse(NodeSpec& node) {
    node.Expect(0, kIndices);
    node.Output(node.Expect(1, kFloating | kComplex));
    return {{node}};
  }

  absl::StatusOr<Shape> Infer(const Operand& x_shape, const Shape& dy) const {
    ASSIGN_OR_RETURN(const Shape x, x_shape.AsShape());
    ASSIGN_OR_RETURN(const Shape y, OutputShape(x));
    RETURN_IF_ERROR(CheckCotangent(dy, y));
    return WithRank(x, y.rank(), "the input");
  }

  absl::Status Run(Context& context, const Tensor& /*x_shape*/, const Tensor& dy, Tensor& dx) const {
    if (dx.size() == 0) return absl::OkStatus();
    const Sweep sweep(dx.shape(), dy.shape(), sizes, window);
    const int64_t channels = dx.shape().back();
    const double cost = sweep.reach() * (8 + 0.3 * static_cast<double>(channels));
    return Dispatch<kFloating | kComplex>(dy.dtype(), [&]<class T>() {
      return ParallelEach(context, dx.size() / channels, cost, [&](int64_t pixel) {
        T* sums = dx.mutable_data<T>() + pixel * channels;
        std::fill_n(sums, channels, T{0});
        sweep.ForEachOutput(pixel, [&](int64_t patch, int64_t tap) {
          const T* shares = dy.data<T>() + patch * dy.shape().back() + tap * channels;
          ForEachLane(channels, [=](int64_t c) { sums[c] += shares[c]; });
        });
      });
    });
  }

  void Grad(Backward& backward) const {
    backward.Add(1, ApplyHost("Patches", {backward.cotangent()}, attrs));
  }
};

}  // namespace

void RegisterPatchOps(OpRegistry& ops) {
  ops.Private<Patches>("Patches");
  ops.Private<PatchesGrad>("PatchesGrad", {.widens = true});
}

}  // namespace runnel
