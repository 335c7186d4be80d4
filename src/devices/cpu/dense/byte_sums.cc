#include "devices/cpu/dense/byte_sums.h"

#include "core/prefetch.h"
#include "core/shapes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/byte_sums.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

// With the epilogue's steps folded in.
HWY_INLINE void FoldColumns(const ByteWeights& b, const Epilogue& epilogue, int64_t column, int64_t width,
                            ColumnTerms& terms) {
  for (int64_t j = 0; j < width; j += kLanes) {
    Vector factor = hn::Set(kFloats, 1), bias = hn::Zero(kFloats);
    for (const ColumnStep& step : epilogue.steps.list) {
      const Vector value = LoadUpTo(step.values.data() + epilogue.steps.first_column + j, width - j);
      if (step.kind == ColumnStep::Kind::kAdd) {
        bias = hn::Add(bias, value);
      } else {
        for (Vector* term : {&factor, &bias})
          *term = step.kind == ColumnStep::Kind::kMultiply ? hn::Mul(*term, value) : hn::Div(*term, value);
      }
    }
    if (epilogue.bias != nullptr) bias = hn::Add(bias, LoadUpTo(epilogue.bias + j, width - j));
    hn::Store(hn::Mul(hn::LoadU(kFloats, b.scales + column + j), factor), kFloats, &terms.scales[j]);
    hn::Store(hn::Mul(hn::LoadU(kFloats, b.offsets + column + j), factor), kFloats, &terms.offsets[j]);
    hn::Store(bias, kFloats, &terms.bias[j]);
    hn::Store(hn::LoadU(kFloats, b.sums + column + j), kFloats, &terms.sums[j]);
  }
}

// Waiting for these would stop the stream of a single row's weights. `column` follows the epilogue's group.
HWY_INLINE void PrefetchTerms(const ByteWeights& b, const Epilogue& epilogue, int64_t column) {
  const int64_t bytes = std::min(kGroupColumns, b.columns - column) * static_cast<int64_t>(sizeof(float)) - 1;
  for (const float* terms : {b.scales, b.offsets, b.sums}) PrefetchBytes(terms + column, bytes);
  for (const ColumnStep& step : epilogue.steps.list)
    PrefetchBytes(step.values.data() + epilogue.steps.first_column + kGroupColumns, bytes);
}

void MultiplyOneGroup(const ByteRows& rows, int64_t count, const ByteWeights& b, int64_t group,
                      const Epilogue& epilogue, float* out, int64_t stride,
                      const std::span<const float>& ahead) {
  constexpr int64_t kLine = 64, kOwnBytesAhead = 4096;
  const ByteTiles& tiles = *b.tiles;
  const bool has_nibbles = b.coding == Coding::kNibbles, has_shorts = b.coding == Coding::kShorts;
  const ByteTiles::Kernel multiply = rows.lines != nullptr ? tiles.lines
                                     : has_nibbles         ? tiles.nibbles
                                     : has_shorts          ? tiles.shorts
                                                           : tiles.bytes;
  const int64_t column = group * kGroupColumns, width = std::min(kGroupColumns, b.columns - column);
  const int64_t group_bytes = kGroupColumns * b.column_bytes();
  const int8_t* const codes = b.codes + group * group_bytes;
  ColumnTerms terms;
  if (width < kGroupColumns) terms = {};
  FoldColumns(b, epilogue, column, width, terms);
  if (count <= kFewRows && column + width < b.columns) PrefetchTerms(b, epilogue, column + width);

  // Several tiles share out the fetching of the next group. One alone has to fetch ahead of itself.
  const int64_t row_tiles = std::max<int64_t>(count / (has_nibbles ? tiles.nibble_rows : tiles.rows), 1);
  const int64_t chunk_bytes = tiles.width * (has_nibbles ? kNibbleChunkBytes : kChunk);
  ByteStrip strip{
      .depth = rows.lines != nullptr ? b.depth * b.term_bytes() : b.tile_depth(),
      .lines = rows.lines,
      .stride = stride,
      .terms = &terms,
      .bounds = epilogue.nonlinearity.bounds,
      .prefetch = reinterpret_cast<uintptr_t>(codes) + (row_tiles > 1 ? group_bytes : kOwnBytesAhead),
      .prefetch_lines = CeilDiv(chunk_bytes / kLine, row_tiles)};
  if (!ahead.empty()) {
    strip.prefetch = reinterpret_cast<uintptr_t>(ahead.data());
    const int64_t chunks = row_tiles * CeilDiv(width, tiles.width) * (b.row_bytes() / kChunk);
    strip.prefetch_lines = CeilDiv(static_cast<int64_t>(ahead.size_bytes()), chunks * kLine);
  }
  for (int64_t row = 0; row < count; row += kGroupRows) {
    strip.a = rows.From(row).bytes;
    strip.rows = std::min(kGroupRows, count - row);
    float* const results = out + row * stride;
    strip.scales = rows.scales + row;
    for (int64_t j = 0; j < width; j += tiles.width) {
      strip.b = codes + j * b.column_bytes();
      strip.out = results + j;
      strip.column = j;
      strip.width = width - j;
      strip.residual = epilogue.residual ? epilogue.residual + row * stride + j : nullptr;
      multiply(strip);
    }
    if (const std::optional<op::Activation>& activation = epilogue.nonlinearity.activation) {
      int64_t offsets[kGroupRows];
      for (int64_t r = 0; r < strip.rows; ++r) offsets[r] = r * stride;
      (has_shorts || b.coding == Coding::kExact ? Activate : ActivateRoughly)(*activation, results, offsets,
                                                                              strip.rows, width);
    }
  }
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(MultiplyOneGroup);

void MultiplyGroup(const ByteRows& rows, int64_t count, const ByteWeights& b, int64_t group,
                   const Epilogue& epilogue, float* out, int64_t stride,
                   const std::span<const float>& ahead) {
  HWY_DYNAMIC_DISPATCH(MultiplyOneGroup)(rows, count, b, group, epilogue, out, stride, ahead);
}

}  // namespace runnel::cpu::dense
#endif
