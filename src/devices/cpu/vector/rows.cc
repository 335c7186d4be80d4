#include "devices/cpu/vector/rows.h"

#include <cmath>
#include <limits>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/vector/rows.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/vector/lanes-inl.h"
#include "devices/cpu/vector/transpose_tile.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {
namespace {

using namespace lanes;  // NOLINT(google-build-using-namespace)

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct Sum {
  static constexpr float kIdentity = 0;
  template <class V>
  static HWY_INLINE V Combine(V a, V b) {
    return hn::Add(a, b);
  }
  template <class V>
  static HWY_INLINE auto Across(V x) {
    return hn::GetLane(hn::SumOfLanes(hn::DFromV<V>(), x));
  }
};

template <bool kLargest>
struct Extreme {
  static constexpr float kIdentity = kLargest ? -kInfinity : kInfinity;
  template <class V>
  static HWY_INLINE V Combine(V a, V b) {
    return kLargest ? Maximum(a, b) : Minimum(a, b);
  }
  template <class V>
  static HWY_INLINE auto Across(V x) {
    const hn::DFromV<V> d;
    if (!hn::AllFalse(d, hn::IsNaN(x))) return std::numeric_limits<hn::TFromV<V>>::quiet_NaN();
    return hn::GetLane(kLargest ? hn::MaxOfLanes(d, x) : hn::MinOfLanes(d, x));
  }
};

// May miss a NaN, which then spoils the row's sum instead.
struct QuickMax {
  static constexpr float kIdentity = -kInfinity;
  template <class V>
  static HWY_INLINE V Combine(V a, V b) {
    return hn::Max(a, b);
  }
  template <class V>
  static HWY_INLINE auto Across(V x) {
    return hn::GetLane(hn::MaxOfLanes(hn::DFromV<V>(), x));
  }
};

struct Itself {
  template <class V>
  HWY_INLINE V operator()(V x) const {
    return x;
  }
};

struct SquaredDistance {
  HWY_INLINE Floats operator()(Floats x) const { return hn::Mul(hn::Sub(x, center), hn::Sub(x, center)); }
  Floats center;
};

template <class T>
struct ShiftedExp {
  HWY_INLINE VectorOf<T> operator()(VectorOf<T> x) const { return Exp(TagOf<T>(), hn::Sub(x, shift)); }
  VectorOf<T> shift;
};

// Combines term(x[i]) over a row, in four independent chains.
template <class Op, class T, class Term = Itself>
HWY_INLINE T Fold(const T* x, int64_t count, Term term = {}) {
  constexpr int64_t kStep = kLanesOf<T>;
  const VectorOf<T> identity = Splat<T>(Op::kIdentity);
  VectorOf<T> total = identity;
  int64_t i = 0;
  if (count >= 4 * kStep) {
    VectorOf<T> second = identity, third = identity, fourth = identity;
    for (; i + 4 * kStep <= count; i += 4 * kStep) {
      total = Op::Combine(total, term(Load(x + i)));
      second = Op::Combine(second, term(Load(x + i + kStep)));
      third = Op::Combine(third, term(Load(x + i + 2 * kStep)));
      fourth = Op::Combine(fourth, term(Load(x + i + 3 * kStep)));
    }
    total = Op::Combine(Op::Combine(total, second), Op::Combine(third, fourth));
  }
  for (; i + kStep <= count; i += kStep) total = Op::Combine(total, term(Load(x + i)));
  if (i < count)
    total = Op::Combine(total, KeepFirst(count - i, term(LoadFirst(count - i, x + i)), identity));
  return Op::Across(total);
}

// A sum whose error stays small however long the row is.
template <class T, class Term = Itself>
HWY_INLINE T LongSum(const T* x, int64_t count, Term term = {}) {
  constexpr int64_t kPiece = 1024 * kLanesOf<T>;
  double sum = 0;
  for (int64_t i = 0; i < count; i += kPiece) sum += Fold<Sum>(x + i, std::min(kPiece, count - i), term);
  return static_cast<T>(sum);
}

// From `column` on, in strips of kStrip vectors and then in narrower ones.
template <class Op, class T, int64_t kStrip = 8>
void FoldColumns(const Reduction& job, T* y, int64_t column = 0) {
  constexpr int64_t kStep = kLanesOf<T>;
  const T* const first = static_cast<const T*>(job.x);
  const VectorOf<T> divisor = Splat<T>(static_cast<T>(job.divisor));
  for (; column + kStrip * kStep <= job.columns; column += kStrip * kStep) {
    VectorOf<T> totals[kStrip];
#pragma GCC unroll 8
    for (VectorOf<T>& total : totals) total = Splat<T>(Op::kIdentity);
    for (int64_t row = 0; row < job.rows; ++row) {
      const T* x = first + row * job.stride + column;
#pragma GCC unroll 8
      for (int64_t k = 0; k < kStrip; ++k) totals[k] = Op::Combine(totals[k], Load(x + k * kStep));
    }
#pragma GCC unroll 8
    for (int64_t k = 0; k < kStrip; ++k) Store(hn::Div(totals[k], divisor), y + column + k * kStep);
  }
  if constexpr (kStrip > 1) {
    FoldColumns<Op, T, kStrip / 2>(job, y, column);
  } else if (const int64_t count = job.columns - column; count > 0) {
    VectorOf<T> total = Splat<T>(Op::kIdentity);
    for (int64_t row = 0; row < job.rows; ++row)
      total = Op::Combine(total, LoadFirst(count, first + row * job.stride + column));
    StoreFirst(count, hn::Div(total, divisor), y + column);
  }
}

// Short rows of float32 would leave most lanes idle, so they are turned into columns, a group at a time.
// Their sums then run from left to right, and so must those of the few rows that are left over.
constexpr int64_t kShortRow = 12, kShortSoftmax = 32;
constexpr int64_t kGroup = 128;

template <class Op, class T>
void FoldRows(const Reduction& job, T* y) {
  const T* const x = static_cast<const T*>(job.x);
  const auto divisor = static_cast<T>(job.divisor);
  int64_t row = 0;
  if constexpr (std::is_same_v<T, float>) {
    for (; job.columns <= kShortRow && kLanes > 1 && job.rows - row >= kLanes; row += kGroup) {
      HWY_ALIGN float turned[kShortRow * kGroup];
      const int64_t count = std::min(kGroup, job.rows - row);
      TransposeTile(x + row * job.stride, job.stride, count, job.columns, turned, kGroup);
      FoldColumns<Op>({job.combiner, turned, job.columns, count, kGroup, job.divisor}, y + row);
    }
    for (; job.columns <= kShortRow && row < job.rows; ++row) {
      Floats total = Splat(Op::kIdentity);
      for (int64_t i = 0; i < job.columns; ++i) total = Op::Combine(total, Splat(x[row * job.stride + i]));
      y[row] = hn::GetLane(total) / divisor;
    }
  }
  for (; row < job.rows; ++row) {
    const T total = Fold<Op>(x + row * job.stride, job.columns);
    y[row] = job.divisor == 1 ? total : total / divisor;
  }
}

template <class Op, class T>
void FoldAlong(bool is_by_rows, const Reduction& job, void* y) {
  is_by_rows ? FoldRows<Op>(job, static_cast<T*>(y)) : FoldColumns<Op>(job, static_cast<T*>(y));
}

template <class T>
void FoldAny(bool is_by_rows, const Reduction& job, void* y) {
  if (job.combiner == Combiner::kSum) return FoldAlong<Sum, T>(is_by_rows, job, y);
  (job.combiner == Combiner::kMax ? FoldAlong<Extreme<true>, T> : FoldAlong<Extreme<false>, T>)(is_by_rows,
                                                                                                job, y);
}

// Takes whole vectors of short rows, and says how many rows that was.
template <bool kLogarithm>
int64_t SoftmaxOfColumns(const float* x, int64_t rows, int64_t columns, float* y) {
  int64_t row = 0;
  while (kLanes > 1 && rows - row >= kLanes) {
    HWY_ALIGN float turned[kShortSoftmax * kGroup];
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

template <bool kLogarithm>
void SoftmaxOfShortRows(const float* x, int64_t rows, int64_t columns, float* y) {
  const int64_t done = SoftmaxOfColumns<kLogarithm>(x, rows, columns, y);
  for (int64_t start = done * columns; start < rows * columns; start += columns) {
    const ShiftedExp<float> exp{Splat(Fold<QuickMax>(x + start, columns))};
    HWY_ALIGN float powers[kShortSoftmax];
    for (int64_t i = 0; i < columns; i += kLanes)
      Store(exp(LoadFirst(std::min(columns - i, kLanes), x + start + i)), powers + i);
    const float sum = std::accumulate(powers, powers + columns, 0.0F);
    const Floats common = kLogarithm ? Log(kTag, Splat(sum)) : Splat(1 / sum);
    for (int64_t i = 0; i < columns; i += kLanes) {
      const int64_t count = std::min(columns - i, kLanes);
      StoreFirst(count,
                 kLogarithm ? hn::Sub(hn::Sub(LoadFirst(count, x + start + i), exp.shift), common)
                            : hn::Mul(Load(powers + i), common),
                 y + start + i);
    }
  }
}

template <bool kLogarithm, class T>
void Softmax(const T* x, int64_t rows, int64_t columns, T* y) {
  if constexpr (std::is_same_v<T, float>) {
    if (columns <= kShortSoftmax) return SoftmaxOfShortRows<kLogarithm>(x, rows, columns, y);
  }
  // The last vector of a row, whole or not, stays in a register.
  constexpr int64_t kStep = kLanesOf<T>;
  const int64_t whole = (columns - 1) / kStep * kStep, rest = columns - whole;
  for (int64_t row = 0; row < rows; ++row, x += columns, y += columns) {
    const ShiftedExp<T> exp{Splat<T>(Fold<QuickMax>(x, columns))};
    if constexpr (kLogarithm) {
      const VectorOf<T> log_sum = Log(TagOf<T>(), Splat<T>(LongSum(x, columns, exp)));
      for (int64_t i = 0; i < whole; i += kStep)
        Store(hn::Sub(hn::Sub(Load(x + i), exp.shift), log_sum), y + i);
      StoreFirst(rest, hn::Sub(hn::Sub(LoadFirst(rest, x + whole), exp.shift), log_sum), y + whole);
    } else {
      const VectorOf<T> last = KeepFirst(rest, exp(LoadFirst(rest, x + whole)), Splat<T>(0));
      for (int64_t i = 0; i < whole; i += kStep) Store(exp(Load(x + i)), y + i);
      const VectorOf<T> factor = Splat<T>(1 / (LongSum(y, whole) + Sum::Across(last)));
      for (int64_t i = 0; i < whole; i += kStep) Store(hn::Mul(Load(y + i), factor), y + i);
      StoreFirst(rest, hn::Mul(last, factor), y + whole);
    }
  }
}

template <class T>
void AnySoftmax(const RowSoftmax& how, const void* x, void* y) {
  (how.is_logarithm ? Softmax<true, T> : Softmax<false, T>)(static_cast<const T*>(x), how.rows, how.columns,
                                                            static_cast<T*>(y));
}

// The processor cannot foresee rows that an index picks. Once it has read a row's start, it follows the rest.
HWY_INLINE void PrefetchPicked(const PickedRows& picked, int64_t position) {
  constexpr int64_t kRowsAhead = 12, kLine = 64, kStart = 4 * kLine;
  if (position + kRowsAhead >= std::ssize(picked.rows)) return;
  const std::byte* row = picked.table + picked.rows[position + kRowsAhead] * picked.row_bytes;
  for (int64_t offset = 0; offset < std::min(picked.row_bytes, kStart); offset += kLine)
    __builtin_prefetch(row + offset);
}

template <class T>
void SumGroupsOf(const PickedRows& picked, std::span<const int64_t> ends, T initial, T* y) {
  constexpr int64_t kStep = kLanesOf<T>;
  const int64_t width = picked.row_bytes / static_cast<int64_t>(sizeof(T));
  const T* const table = reinterpret_cast<const T*>(picked.table);
  for (const int64_t& end : ends) {
    // Two vectors at a time, of which either may be partial, and the second empty.
    for (int64_t column = 0; column < width; column += 2 * kStep) {
      const int64_t low = std::min(width - column, kStep), high = std::min(width - column - low, kStep);
      VectorOf<T> first = Splat<T>(initial), second = first;
      for (int64_t i = (&end)[-1]; i < end; ++i) {
        if (column == 0) PrefetchPicked(picked, i);
        const T* const row = table + picked.rows[i] * width + column;
        first = hn::Add(first, low == kStep ? Load(row) : LoadFirst(low, row));
        if (high > 0)
          second = hn::Add(second, high == kStep ? Load(row + kStep) : LoadFirst(high, row + kStep));
      }
      low == kStep ? Store(first, y + column) : StoreFirst(low, first, y + column);
      if (high > 0)
        high == kStep ? Store(second, y + column + kStep) : StoreFirst(high, second, y + column + kStep);
    }
    y += width;
  }
}

}  // namespace

void SoftmaxRowsImpl(const RowSoftmax& how, const void* x, void* y) {
  how.dtype == DType::kFloat32 ? AnySoftmax<float>(how, x, y) : AnySoftmax<double>(how, x, y);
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

void ReduceImpl(bool is_by_rows, const Reduction& job, void* y) {
  job.dtype == DType::kFloat32 ? FoldAny<float>(is_by_rows, job, y) : FoldAny<double>(is_by_rows, job, y);
}

void CopyRowsImpl(const PickedRows& picked, int64_t stride, std::byte* to) {
  const int64_t width = picked.row_bytes / static_cast<int64_t>(sizeof(float)),
                whole = width / kLanes * kLanes;
  for (int64_t position = 0; position < std::ssize(picked.rows); ++position, to += stride) {
    PrefetchPicked(picked, position);
    const float* const row = reinterpret_cast<const float*>(picked.table) + picked.rows[position] * width;
    auto* const copy = reinterpret_cast<float*>(to);
    for (int64_t i = 0; i < whole; i += kLanes) Store(Load(row + i), copy + i);
    if (whole < width) StoreFirst(width - whole, LoadFirst(width - whole, row + whole), copy + whole);
  }
}

void SumGroupsImpl(const PickedRows& picked, DType dtype, std::span<const int64_t> ends, double initial,
                   void* y) {
  if (dtype == DType::kFloat64) return SumGroupsOf(picked, ends, initial, static_cast<double*>(y));
  SumGroupsOf(picked, ends, static_cast<float>(initial), static_cast<float*>(y));
}

}  // namespace runnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu {

HWY_EXPORT(SoftmaxRowsImpl);
HWY_EXPORT(NormalizeRowsImpl);
HWY_EXPORT(ReduceImpl);
HWY_EXPORT(CopyRowsImpl);
HWY_EXPORT(SumGroupsImpl);

void SoftmaxRows(const RowSoftmax& how, const void* x, void* y) {
  HWY_DYNAMIC_DISPATCH(SoftmaxRowsImpl)(how, x, y);
}

void NormalizeRows(const RowNormalization& how, const float* x, int64_t rows, int64_t columns, float* y) {
  HWY_DYNAMIC_DISPATCH(NormalizeRowsImpl)(how, x, rows, columns, y);
}

void ReduceEachRow(const Reduction& reduction, void* y) {
  HWY_DYNAMIC_DISPATCH(ReduceImpl)(true, reduction, y);
}
void ReduceEachColumn(const Reduction& reduction, void* y) {
  HWY_DYNAMIC_DISPATCH(ReduceImpl)(false, reduction, y);
}

void CopyRows(const PickedRows& picked, int64_t stride, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(CopyRowsImpl)(picked, stride, to);
}

void SumGroups(const PickedRows& picked, DType dtype, std::span<const int64_t> ends, double initial,
               void* y) {
  HWY_DYNAMIC_DISPATCH(SumGroupsImpl)(picked, dtype, ends, initial, y);
}

}  // namespace runnel::cpu
#endif
