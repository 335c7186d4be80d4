#include "devices/cpu/dense/bfloat16.h"

#include "core/environment.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/tasks.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/dense/bfloat16.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/dense/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::dense::HWY_NAMESPACE {

inline constexpr hn::RebindToUnsigned<Floats> kBits;

// To the nearest bfloat16, ties to even, in the high half of each lane. The low half is of no use.
HWY_INLINE auto Rounded(Vector x) {
  const auto bits = hn::BitCast(kBits, x);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kBits, 1));
  return hn::IfThenElse(hn::RebindMask(kBits, hn::IsNaN(x)), hn::Set(kBits, 0x7FC00000),
                        hn::Add(hn::Add(bits, odd), hn::Set(kBits, 0x7FFF)));
}

HWY_INLINE Vector Pair(Vector first, Vector second) {
  return hn::BitCast(kFloats, hn::Or(hn::ShiftRight<16>(Rounded(first)),
                                     hn::And(Rounded(second), hn::Set(kBits, 0xFFFF0000))));
}

void PairNeighbours(const float* from, int64_t pairs, float* to) {
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const int64_t left = 2 * (pairs - i);
    const Vector low = LoadUpTo(from + 2 * i, left);
    const Vector high = left > kLanes ? LoadUpTo(from + 2 * i + kLanes, left - kLanes) : low;
#if HWY_TARGET == HWY_SCALAR
    StoreUpTo(Pair(low, high), to + i, pairs - i);
#else
    StoreUpTo(Pair(hn::ConcatEven(kFloats, high, low), hn::ConcatOdd(kFloats, high, low)), to + i, pairs - i);
#endif
  }
}

// `width` is whole vectors.
void PairRows(const float* from, int64_t pairs, int64_t width, float* to) {
  for (int64_t pair = 0; pair < pairs; ++pair, from += 2 * width, to += width) {
    for (int64_t i = 0; i < width; i += kLanes) {
      hn::StoreU(Pair(hn::LoadU(kFloats, from + i), hn::LoadU(kFloats, from + width + i)), kFloats, to + i);
    }
  }
}

}  // namespace runnel::cpu::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu::dense {

HWY_EXPORT(PairNeighbours);
HWY_EXPORT(PairRows);

bool MultipliesPairs(const Context& context, int64_t depth) {
  constexpr int64_t kLeastDepth = 32;  // Shorter sums do not repay rounding their rows.
  return context.environment().options().precision == Precision::kBFloat16 && depth >= kLeastDepth &&
         depth % 2 == 0 && PairTiles() != nullptr;
}

absl::StatusOr<Tensor> RoundToPairs(Context& context, const Tensor& values) {
  constexpr int64_t kTaskPairs = 4096;
  const int64_t size = values.size() / 2;
  ASSIGN_OR_RETURN(Tensor pairs, context.Allocate(DType::kFloat32, {size}));
  float* const to = pairs.mutable_data<float>();
  RETURN_IF_ERROR(RunTasks(context, ThreadsFor(context, kFlopsPerCopy * static_cast<double>(size)),
                           CeilDiv(size, kTaskPairs), [&](int64_t task) {
                             const int64_t first = task * kTaskPairs;
                             HWY_DYNAMIC_DISPATCH(PairNeighbours)
                             (values.data<float>() + 2 * first, std::min(kTaskPairs, size - first),
                              to + first);
                           }));
  return pairs;
}

absl::StatusOr<Panels> PackPairs(Context& context, const Weights& weights, const Matrix& matrix) {
  Panels panels = Panels::Layout(matrix.rows / 2, matrix.columns);
  panels.tiles = PairTiles();
  const auto pack = [&](float* packed) {
    const int threads = ThreadsFor(context, kFlopsPerCopy * static_cast<double>(panels.size()));
    return RunTasks(
        context, threads, panels.count, matrix.rows * panels.width, [&](int64_t panel, Scratch scratch) {
          const int64_t column = panel * panels.width;
          panels.tiles->pack(matrix.Columns(column, panels.WidthOf(panel)),
                             weights.scale() ? weights.scale() + column : nullptr, scratch.memory);
          HWY_DYNAMIC_DISPATCH(PairRows)
          (scratch.memory, panels.depth, panels.StrideOf(panel), packed + panels.OffsetOf(panel));
        });
  };
  Tensor unused;  // The weights hold their packed forms.
  ASSIGN_OR_RETURN(panels.data, weights.Packed(context, Weights::kPairedForm, panels.size(), unused, pack));
  return panels;
}

}  // namespace runnel::cpu::dense
#endif
