#include "devices/cpu/dense/byte_conv.h"

#include <algorithm>

#include "core/status.h"
#include "devices/cpu/dense/byte_product.h"
#include "devices/cpu/dense/winograd_tiles.h"

namespace runnel::cpu::dense {
namespace {

enum class Method : uint8_t { kFloat32, kWindows, kShortLines, kShortWinograd, kByteWinograd };

// A sequence's results must depend on their own windows alone, even in their rounding: it may be causal,
// padded or a batch in disguise.
bool IsSequence(const Sweep& sweep) {
  return std::ranges::count_if(sweep.axes, [](const Axis& axis) { return axis.input > 1; }) < 2;
}

Method MethodFor(BoundConv conv, const ByteTiles& tiles, bool has_grid) {
  constexpr int64_t kFewChannels = 16;
  conv.sweep.batch = 1;
  const Sweep& sweep = conv.sweep;
  const bool has_shorts = tiles.shorts != nullptr && !has_grid && conv.matrix.rows <= kMostShortDepth;
  // Such is a first layer, whose errors reach every other one.
  if (sweep.channels < kFewChannels)
    return has_shorts && !tiles.adds_pairs && sweep.width().dilation == 1 && !IsSequence(sweep)
               ? Method::kShortLines
               : Method::kFloat32;
  const int side = has_grid || IsSequence(sweep) ? 0 : WinogradTileSide(conv);
  // Each point's products have a term for each channel. The larger tiles need more than 8 bits, and make
  // weights that are eight times the size of bytes.
  const bool is_shallow = sweep.channels < kLeastByteDepth;
  if (side == 4 && is_shallow)
    return has_shorts && sweep.channels >= kLeastCodedSize ? Method::kShortWinograd : Method::kFloat32;
  // A matrix unit multiplies faster than tiles are transformed.
  if (side == 0 || is_shallow || tiles.has_matrix_unit()) return Method::kWindows;
  if (side == 4 && has_shorts && sweep.channels == kLeastByteDepth) return Method::kShortWinograd;
  // Pairs are twice as fast as float32, which the larger tiles nearly make up for unless they overhang.
  const int64_t small_tiles = CountTiles(sweep, 2);
  if (side == 4 && tiles.adds_pairs && 2 * small_tiles > 7 * CountTiles(sweep, 4)) return Method::kFloat32;
  // With fewer, reading the larger weights takes what the products save.
  return small_tiles >= kGroupRows ? Method::kByteWinograd : Method::kWindows;
}

ByteLayer::Kind KindOf(const BoundConv& conv) {
  return conv.sweep.pixels() / conv.sweep.batch >= kGroupRows && !IsSequence(conv.sweep)
             ? ByteLayer::Kind::kImage
             : ByteLayer::Kind::kOtherConv;
}

// With a row for each window.
absl::StatusOr<bool> ConvolveWindows(Context& context, const BoundConv& conv, float grid_step,
                                     const Tensor& images, float* out) {
  const ByteLayer::Kind kind = KindOf(conv);
  ASSIGN_OR_RETURN(const auto layer, ByteLayer::For(context, *conv.filter, conv.matrix, kind, grid_step));
  if (!layer) return false;
  std::optional<BiasCorrection> correction;
  if (layer->b.coding == Coding::kBytes && kind == ByteLayer::Kind::kImage) {
    ASSIGN_OR_RETURN(correction, BiasCorrection::Of(context, conv, layer->b, images));
  }
  ASSIGN_OR_RETURN(const PaddedImages padded, PaddedImages::Of(context, conv.sweep, images));
  const std::vector<int64_t> runs = padded.RunOffsets(conv.sweep, 1);
  const Product product{.a = padded.values.data<float>(),
                        .a_rows = padded.Windows(conv.sweep),
                        .runs = {.length = conv.matrix.rows / std::ssize(runs),
                                 .offsets = runs.data(),
                                 .count = std::ssize(runs)},
                        .out = out,
                        .epilogue = conv.epilogue};
  return layer->Multiply(context, product, correction ? &*correction : nullptr);
}

}  // namespace

bool RepaysRunningAlone(const Context& context, const BoundConv& conv) {
  const std::optional<Coding> coding =
      ByteLayer::CodingFor(context, *conv.filter, conv.matrix, KindOf(conv), 0);
  if (!coding || conv.sweep.taps() > 1) return false;
  // Shorts gain too little to pay for an image that leaves the cache.
  constexpr int64_t kCachedFloats = 128 << 10;
  return coding == Coding::kBytes ||
         conv.sweep.pixels() / conv.sweep.batch * std::max(conv.outputs, conv.sweep.channels) <=
             kCachedFloats;
}

absl::StatusOr<bool> ConvolveBytes(Context& context, const BoundConv& conv, float grid_step,
                                   const Tensor& images, float* out) {
  const ByteTiles* tiles = ByteLayer::TilesFor(context, *conv.filter, conv.matrix, grid_step);
  const Method method =
      tiles != nullptr && conv.groups == 1 ? MethodFor(conv, *tiles, grid_step > 0) : Method::kFloat32;
  if (method == Method::kFloat32) return false;
  if (method == Method::kWindows) return ConvolveWindows(context, conv, grid_step, images, out);
  const Coding coding = method == Method::kByteWinograd ? Coding::kBytes : Coding::kShorts;
  ASSIGN_OR_RETURN(const auto filter, ByteWeights::Survey(context, *conv.filter, conv.matrix, *tiles, coding,
                                                          /*has_means=*/false));
  if (!filter) return false;
  RETURN_IF_ERROR(
      (method == Method::kShortLines ? RunShortLines : RunByteWinograd)(context, conv, *filter, images, out));
  return true;
}

}  // namespace runnel::cpu::dense
