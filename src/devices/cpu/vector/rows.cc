#include "devices/cpu/vector/rows.h"

#include <cmath>
#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/vector/rows.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/vector/instructions.h"
#include "devices/cpu/vector/lanes-inl.h"
#include "devices/cpu/vector/transpose_tile.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {
namespace {

using namespace lanes;  // NOLINT(google-build-using-namespace)

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Sum {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Floats Combine(Floats a, Floats b) { return hn::Add(a, b); }
  static HWY_INLINE float Across(Floats x) { return hn::GetLane(hn::SumOfLanes(kTag, x)); }
};

template <bool kLargest>
struct Extreme {
  static constexpr float kIdentity = kLargest ? -kInfinity : kInfinity;
  static HWY_INLINE Floats Combine(Floats a, Floats b) { return kLargest ? Maximum(a, b) : Minimum(a, b); }
  static HWY_INLINE float Across(Floats x) {
    if (!hn::AllFalse(kTag, hn::IsNaN(x))) return std::numeric_limits<float>::quiet_NaN();
    return hn::GetLane(kLargest ? hn::MaxOfLanes(kTag, x) : hn::MinOfLanes(kTag, x));
  }
};

// May miss a NaN, which then spoils the row's sum instead.
struct QuickMax {
  static constexpr float kIdentity = -kInfinity;
  static HWY_INLINE Floats Combine(Floats a, Floats b) { return hn::Max(a, b); }
  static HWY_INLINE float Across(Floats x) { return hn::GetLane(hn::MaxOfLanes(kTag, x)); }
};

struct Itself {
  HWY_INLINE Floats operator()(Floats x) const { return x; }
};

struct SquaredDistance {
  HWY_INLINE Floats operator()(Floats x) const { return hn::Mul(hn::Sub(x, center), hn::Sub(x, center)); }
  Floats center;
};

struct ShiftedExp {
  HWY_INLINE Floats operator()(Floats x) const { return Exp(kTag, hn::Sub(x, shift)); }
  Floats shift;
};

// Combines term(x[i]) over a row, in four independent chains.
template <class Op, class Term = Itself>
HWY_INLINE float Fold(const float* x, int64_t count, Term term = {}) {
  const Floats identity = Splat(Op::kIdentity);
  Floats total = identity;
  int64_t i = 0;
  if (count >= 4 * kLanes) {
    Floats second = identity;
    Floats third = identity;
    Floats fourth = identity;
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
      total = Op::Combine(total, term(Load(x + i)));
      second = Op::Combine(second, term(Load(x + i + kLanes)));
      third = Op::Combine(third, term(Load(x + i + 2 * kLanes)));
      fourth = Op::Combine(fourth, term(Load(x + i + 3 * kLanes)));
    }
    total = Op::Combine(Op::Combine(total, second), Op::Combine(third, fourth));
  }
  for (; i + kLanes <= count; i += kLanes) total = Op::Combine(total, term(Load(x + i)));
  if (i < count)
    total = Op::Combine(total, KeepFirst(count - i, term(LoadFirst(count - i, x + i)), identity));
  return Op::Across(total);
}

// A sum whose error stays small however long the row is.
template <class Term = Itself>
HWY_INLINE float LongSum(const float* x, int64_t count, Term term = {}) {
  constexpr int64_t kPiece = 1024 * kLanes;
  double sum = 0;
  for (int64_t i = 0; i < count; i += kPiece) sum += Fold<Sum>(x + i, std::min(kPiece, count - i), term);
  return static_cast<float>(sum);
}

// From `column` on, in strips of kStrip vectors and then in narrower ones.
template <class Op, int64_t kStrip = 8>
void FoldColumns(const Reduction& job, float* y, int64_t column = 0) {
  const Floats divisor = Splat(job.divisor);
  for (; column + kStrip * kLanes <= job.columns; column += kStrip * kLanes) {
    Floats totals[kStrip];
#pragma GCC unroll 8
    for (Floats& total : totals) total = Splat(Op::kIdentity);
    for (int64_t row = 0; row < job.rows; ++row) {
      const float* x = job.x + row * job.stride + column;
#pragma GCC unroll 8
      for (int64_t k = 0; k < kStrip; ++k) totals[k] = Op::Combine(totals[k], Load(x + k * kLanes));
    }
#pragma GCC unroll 8
    for (int64_t k = 0; k < kStrip; ++k) Store(hn::Div(totals[k], divisor), y + column + k * kLanes);
  }
  if constexpr (kStrip > 1) {
    FoldColumns<Op, kStrip / 2>(job, y, column);
  } else if (const int64_t count = job.columns - column; count > 0) {
    Floats total = Splat(Op::kIdentity);
    for (int64_t row = 0; row < job.rows; ++row) {
      total = Op::Combine(total, LoadFirst(count, job.x + row * job.stride + column));
    }
    StoreFirst(count, hn::Div(total, divisor), y + column);
  }
}

// Short rows would leave most lanes idle, so they are turned into columns, a group at a time.
constexpr int64_t kShortRow = 12;
constexpr int64_t kGroup = 128;

HWY_INLINE bool AreShort(int64_t rows, int64_t columns) {
  return kLanes > 1 && columns <= kShortRow && rows >= kLanes;
}

template <class Op>
void FoldRows(const Reduction& job, float* y) {
  int64_t row = 0;
  for (; AreShort(job.rows - row, job.columns); row += kGroup) {
    HWY_ALIGN float turned[kShortRow * kGroup];
    const int64_t count = std::min(kGroup, job.rows - row);
    TransposeTile(job.x + row * job.stride, job.stride, count, job.columns, turned, kGroup);
    FoldColumns<Op>({job.combiner, turned, job.columns, count, kGroup, job.divisor}, y + row);
  }
  for (; row < job.rows; ++row) y[row] = Fold<Op>(job.x + row * job.stride, job.columns) / job.divisor;
}

// Takes whole vectors of short rows, and says how many rows that was.
template <bool kLogarithm>
int64_t SoftmaxOfShortRows(const float* x, int64_t rows, int64_t columns, float* y) {
  int64_t row = 0;
  while (AreShort(rows - row, columns)) {
    HWY_ALIGN float turned[kShortRow * kGroup];
    const int64_t count = std::min(kGroup, (rows - row) / kLanes * kLanes);
    TransposeTile(x + row * columns, columns, count, columns, turned, kGroup);
    for (float* first = turned; first < turned + count; first += kLanes) {
      const int64_t end = columns * kGroup;
      Floats largest = Load(first);
      for (int64_t i = kGroup; i < end; i += kGroup) largest = hn::Max(largest, Load(first + i));
      Floats sum = Splat(0);
      for (int64_t i = 0; i < end; i += kGroup) {
        const Floats shifted = hn::Sub(Load(first + i), largest);
        const Floats power = Exp(kTag, shifted);
        sum = hn::Add(sum, power);
        Store(kLogarithm ? shifted : power, first + i);
      }
      sum = kLogarithm ? Log(kTag, sum) : hn::Div(Splat(1), sum);
      for (int64_t i = 0; i < end; i += kGroup) {
        Store(kLogarithm ? hn::Sub(Load(first + i), sum) : hn::Mul(Load(first + i), sum), first + i);
      }
    }
    TransposeTile(turned, kGroup, columns, count, y + row * columns, columns);
    row += count;
  }
  return row;
}

template <class T>
void WidenElements(const T* from, int64_t count, float* to) {
  int64_t i = 0;
  if constexpr (sizeof(T) <= sizeof(int32_t)) {
    const hn::Rebind<int32_t, Tag> ints;
    for (; i + kLanes <= count; i += kLanes) {
      const auto narrow = hn::LoadU(hn::Rebind<T, Tag>(), from + i);
      if constexpr (sizeof(T) == sizeof(int32_t)) {
        Store(hn::ConvertTo(kTag, narrow), to + i);
      } else {
        Store(hn::ConvertTo(kTag, hn::PromoteTo(ints, narrow)), to + i);
      }
    }
  }
  for (; i < count; ++i) to[i] = static_cast<float>(from[i]);
}

}  // namespace

void WidenImpl(DType dtype, const void* from, int64_t offset, int64_t count, float* to) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUInt8:
      return WidenElements(static_cast<const uint8_t*>(from) + offset, count, to);
    case DType::kInt8:
      return WidenElements(static_cast<const int8_t*>(from) + offset, count, to);
    case DType::kInt16:
      return WidenElements(static_cast<const int16_t*>(from) + offset, count, to);
    case DType::kInt32:
      return WidenElements(static_cast<const int32_t*>(from) + offset, count, to);
    case DType::kInt64:
      return WidenElements(static_cast<const int64_t*>(from) + offset, count, to);
    default:
      std::copy_n(static_cast<const float*>(from) + offset, count, to);
  }
}

// Whole vectors are stored, since a load that spans several recent stores must wait for them all.
void PadToGranuleImpl(const float* from, int64_t count, float* to) {
  for (int64_t i = 0; i < kGranule; i += kLanes) {
    Store(i < count ? LoadFirst(std::min(count - i, kLanes), from + i) : Splat(0), to + i);
  }
}

void NarrowToBoolImpl(const float* from, int64_t count, bool* to) {
  const hn::Rebind<uint8_t, Tag> bytes;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto ints = hn::ConvertTo(hn::Rebind<int32_t, Tag>(), Load(from + i));
    hn::StoreU(hn::DemoteTo(bytes, ints), bytes, reinterpret_cast<uint8_t*>(to + i));
  }
  for (; i < count; ++i) to[i] = from[i] != 0;
}

void ExpandRowsImpl(const float* from, int64_t row_step, bool repeat, int64_t rows, int64_t length,
                    float* to) {
  for (int64_t row = 0; row < rows; ++row, from += row_step, to += length) {
    int64_t i = 0;
    if (repeat) {
      for (const Floats value = Splat(*from); i < length; i += kLanes) Store(value, to + i);
    } else {
      for (; i + kLanes <= length; i += kLanes) Store(Load(from + i), to + i);
      if (i < length) Store(LoadFirst(length - i, from + i), to + i);
    }
  }
}

void SoftmaxRowsImpl(const float* x, int64_t rows, int64_t columns, float* y) {
  const int64_t done = SoftmaxOfShortRows<false>(x, rows, columns, y);
  x += done * columns;
  y += done * columns;
  // The last vector of a row, whole or not, stays in a register.
  const int64_t whole = (columns - 1) / kLanes * kLanes;
  const int64_t rest = columns - whole;
  for (int64_t row = done; row < rows; ++row, x += columns, y += columns) {
    const ShiftedExp exp{Splat(Fold<QuickMax>(x, columns))};
    const Floats last = KeepFirst(rest, exp(LoadFirst(rest, x + whole)), Splat(0));
    for (int64_t i = 0; i < whole; i += kLanes) Store(exp(Load(x + i)), y + i);
    const Floats factor = Splat(1 / (LongSum(y, whole) + Sum::Across(last)));
    for (int64_t i = 0; i < whole; i += kLanes) Store(hn::Mul(Load(y + i), factor), y + i);
    StoreFirst(rest, hn::Mul(last, factor), y + whole);
  }
}

void LogSoftmaxRowsImpl(const float* x, int64_t rows, int64_t columns, float* y) {
  const int64_t done = SoftmaxOfShortRows<true>(x, rows, columns, y);
  x += done * columns;
  y += done * columns;
  for (int64_t row = done; row < rows; ++row, x += columns, y += columns) {
    const Floats largest = Splat(Fold<QuickMax>(x, columns));
    const Floats log_sum = Log(kTag, Splat(LongSum(x, columns, ShiftedExp{largest})));
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) Store(hn::Sub(hn::Sub(Load(x + i), largest), log_sum), y + i);
    if (const int64_t rest = columns - i; rest > 0) {
      StoreFirst(rest, hn::Sub(hn::Sub(LoadFirst(rest, x + i), largest), log_sum), y + i);
    }
  }
}

void NormalizeRowsImpl(const RowNormalization& how, const float* x, int64_t rows, int64_t columns, float* y) {
  const auto count = static_cast<float>(columns);
  const float* scale = how.scale;
  const float* offset = how.offset;
  for (int64_t row = 0; row < rows; ++row, x += columns, y += columns) {
    const Floats mean = Splat(how.centered ? LongSum(x, columns) / count : 0);
    const Floats factor =
        Splat(1 / std::sqrt(LongSum(x, columns, SquaredDistance{mean}) / count + how.epsilon));
    int64_t i = 0;
    for (; i + kLanes <= columns; i += kLanes) {
      const Floats normal = hn::Mul(hn::Sub(Load(x + i), mean), factor);
      Store(hn::MulAdd(normal, Load(scale + i), Load(offset + i)), y + i);
    }
    if (const int64_t rest = columns - i; rest > 0) {
      const Floats normal = hn::Mul(hn::Sub(LoadFirst(rest, x + i), mean), factor);
      StoreFirst(rest, hn::MulAdd(normal, LoadFirst(rest, scale + i), LoadFirst(rest, offset + i)), y + i);
    }
  }
}

void ReduceEachRowImpl(const Reduction& job, float* y) {
  if (job.combiner == Combiner::kSum) return FoldRows<Sum>(job, y);
  return job.combiner == Combiner::kMax ? FoldRows<Extreme<true>>(job, y) : FoldRows<Extreme<false>>(job, y);
}

void ReduceEachColumnImpl(const Reduction& job, float* y) {
  if (job.combiner == Combiner::kSum) return FoldColumns<Sum>(job, y);
  return job.combiner == Combiner::kMax ? FoldColumns<Extreme<true>>(job, y)
                                        : FoldColumns<Extreme<false>>(job, y);
}

}  // namespace runnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu {

HWY_EXPORT(WidenImpl);
HWY_EXPORT(PadToGranuleImpl);
HWY_EXPORT(NarrowToBoolImpl);
HWY_EXPORT(ExpandRowsImpl);
HWY_EXPORT(SoftmaxRowsImpl);
HWY_EXPORT(LogSoftmaxRowsImpl);
HWY_EXPORT(NormalizeRowsImpl);
HWY_EXPORT(ReduceEachRowImpl);
HWY_EXPORT(ReduceEachColumnImpl);

void Widen(DType dtype, const void* from, int64_t offset, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(WidenImpl)(dtype, from, offset, count, to);
}

void PadToGranule(const float* from, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(PadToGranuleImpl)(from, count, to);
}

void NarrowToBool(const float* from, int64_t count, bool* to) {
  HWY_DYNAMIC_DISPATCH(NarrowToBoolImpl)(from, count, to);
}

void ExpandRows(const float* from, int64_t row_step, bool repeat, int64_t rows, int64_t length, float* to) {
  HWY_DYNAMIC_DISPATCH(ExpandRowsImpl)(from, row_step, repeat, rows, length, to);
}

void SoftmaxRows(const float* x, int64_t rows, int64_t columns, float* y) {
  HWY_DYNAMIC_DISPATCH(SoftmaxRowsImpl)(x, rows, columns, y);
}

void LogSoftmaxRows(const float* x, int64_t rows, int64_t columns, float* y) {
  HWY_DYNAMIC_DISPATCH(LogSoftmaxRowsImpl)(x, rows, columns, y);
}

void NormalizeRows(const RowNormalization& how, const float* x, int64_t rows, int64_t columns, float* y) {
  HWY_DYNAMIC_DISPATCH(NormalizeRowsImpl)(how, x, rows, columns, y);
}

void ReduceEachRow(const Reduction& reduction, float* y) {
  HWY_DYNAMIC_DISPATCH(ReduceEachRowImpl)(reduction, y);
}

void ReduceEachColumn(const Reduction& reduction, float* y) {
  HWY_DYNAMIC_DISPATCH(ReduceEachColumnImpl)(reduction, y);
}

}  // namespace runnel::cpu
#endif
