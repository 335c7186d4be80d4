// Lowerings onto the ops of ops/math/fourier.cc.
#include "ops/math/fourier.h"

#include "frontends/tensorflow/lowerings/families.h"

namespace runnel {
namespace {

// The real transform is along the last of the axes.
Value Transform(const SourceNode& node, bool inverse, bool real, const Axes& axes, const Axes& lengths) {
  Require(!axes.empty() && lengths.size() == axes.size(), "fft_length ", lengths, " must have ", axes.size(),
          " entries");
  Value x = node.input(0);
  if (real && !inverse) x = Fourier(FourierKind::kReal, x, axes.back(), lengths.back());
  for (size_t i = 0; i < axes.size() - (real ? 1 : 0); ++i)
    x = Fourier(inverse ? FourierKind::kInverse : FourierKind::kForward, x, axes[i], lengths[i]);
  if (real && inverse) x = Fourier(FourierKind::kRealInverse, x, axes.back(), lengths.back());
  return x;
}

Axes GivenLengths(const SourceNode& node) {
  Axes lengths = node.ConstantInts(1);
  Require(node.constant(1).rank() == 1, "fft_length must be a vector, but its shape is ",
          node.constant(1).shape());
  for (const int64_t length : lengths) Require(length >= 0, "fft_length ", lengths, " must not be negative");
  return lengths;
}

void RegisterDirection(Lowerings& ops, bool inverse) {
  const std::string prefix = inverse ? "I" : "";
  Axes axes;
  for (const char* suffix : {"FFT", "FFT2D", "FFT3D"}) {
    axes.insert(axes.begin(), -1 - std::ssize(axes));
    for (const char* legacy : {"", "Batch"}) {
      ops.Lower(Cat(legacy, prefix, suffix), [=](SourceNode& node) {
        return Transform(node, inverse, false, axes, Axes(axes.size(), kWholeAxis));
      });
    }
    ops.Lower(Cat(prefix, "R", suffix),
              [=](SourceNode& node) { return Transform(node, inverse, true, axes, GivenLengths(node)); },
              {.needs = {.constants = {1}}});
  }
  for (const bool real : {false, true}) {
    ops.Lower(Cat(prefix, real ? "RFFTND" : "FFTND"),
              [=](SourceNode& node) {
                return Transform(node, inverse, real, node.ConstantInts(2), GivenLengths(node));
              },
              {.needs = {.constants = {1, 2}}});
  }
}

}  // namespace

void AddFourierLowerings(Lowerings& ops) {
  RegisterDirection(ops, /*inverse=*/false);
  RegisterDirection(ops, /*inverse=*/true);
}

}  // namespace runnel
