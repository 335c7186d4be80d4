#include "devices/cpu/vector/convert.h"

#include <array>
#include <bit>
#include <tuple>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "devices/cpu/vector/convert.cc"
#include <hwy/foreach_target.h>  // Before every per-target header.

#include "devices/cpu/vector/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace runnel::cpu::HWY_NAMESPACE {
namespace {

using namespace lanes;  // NOLINT(google-build-using-namespace)

template <class To, class From>
HWY_INLINE To ConvertOne(From x) {
  if constexpr (std::is_same_v<From, BFloat16>) {
    return std::bit_cast<float>(uint32_t{x.bits} << 16);
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return std::bit_cast<BFloat16>(static_cast<uint16_t>(std::bit_cast<uint32_t>(x) >> 16));
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
}

template <class From, class To>
void ConvertAll(const void* source, void* target, int64_t count) {
  const From* __restrict from = static_cast<const From*>(source);
  To* __restrict to = static_cast<To*>(target);
  int64_t i = 0;
  if constexpr (std::is_same_v<From, Float16> || std::is_same_v<To, Float16>) {
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
    const hn::Rebind<hwy::float16_t, Tag> halves;
    for (; i + kLanes <= count; i += kLanes) {
      if constexpr (std::is_same_v<From, Float16>) {
        Store(hn::PromoteTo(kTag, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from + i))),
              to + i);
      } else {
        hn::StoreU(hn::DemoteTo(halves, Load(from + i)), halves, reinterpret_cast<hwy::float16_t*>(to + i));
      }
    }
#endif
  } else {
    // The compiler vectorises a loop of a fixed length.
    for (; i + kGranule <= count; i += kGranule) {
#ifndef __clang__
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
      for (int64_t lane = 0; lane < kGranule; ++lane) to[i + lane] = ConvertOne<To>(from[i + lane]);
    }
  }
  for (; i < count; ++i) to[i] = ConvertOne<To>(from[i]);
}

using Elements =
    std::tuple<bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, int64_t, Float16, BFloat16, float, double>;
using Converter = void (*)(const void*, void*, int64_t);
constexpr size_t kTypeCount = std::tuple_size_v<Elements>;
constexpr size_t kDTypes = 8 * sizeof(DTypeSet);
using Converters = std::array<std::array<Converter, kDTypes>, kDTypes>;

template <class From, class To>
constexpr void AddConverter(Converters& converters) {
  if constexpr (Converts(kDTypeOf<From>, kDTypeOf<To>)) {
    // A bool is a byte that is 0 or 1.
    using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
    converters[static_cast<int>(kDTypeOf<From>)][static_cast<int>(kDTypeOf<To>)] = ConvertAll<Stored, To>;
  }
}

template <size_t... kPair>
constexpr Converters AllConverters(std::index_sequence<kPair...> /*pairs*/) {
  Converters converters = {};
  (AddConverter<std::tuple_element_t<kPair / kTypeCount, Elements>,
                std::tuple_element_t<kPair % kTypeCount, Elements>>(converters),
   ...);
  return converters;
}

template <class T>
void Expand(const T* from, int64_t row_step, bool repeat, int64_t rows, int64_t length, T* to) {
  constexpr int64_t kStep = kLanesOf<T>;
  for (int64_t row = 0; row < rows; ++row, from += row_step, to += length) {
    int64_t i = 0;
    if (repeat) {
      for (const VectorOf<T> value = Splat<T>(*from); i < length; i += kStep) Store(value, to + i);
    } else {
      for (; i + kStep <= length; i += kStep) Store(Load(from + i), to + i);
      if (i < length) Store(LoadFirst(length - i, from + i), to + i);
    }
  }
}

}  // namespace

void ConvertImpl(DType from, const void* source, DType to, void* target, int64_t count) {
  static constexpr Converters kConverters =
      AllConverters(std::make_index_sequence<kTypeCount * kTypeCount>());
  kConverters[static_cast<int>(from)][static_cast<int>(to)](source, target, count);
}

// The squares are exact as doubles.
void MagnitudesImpl(const std::complex<float>* from, int64_t count, float* to) {
  const TagOf<double> wide;
  const hn::Rebind<float, TagOf<double>> narrow;
  constexpr int64_t kStep = kLanesOf<double>;
  int64_t i = 0;
  // Highway's plain C++ would narrow an infinity to the largest float.
  for (; HWY_NATIVE_FMA && i + kStep <= count; i += kStep) {
    hn::Vec<decltype(narrow)> real, imaginary;
    hn::LoadInterleaved2(narrow, reinterpret_cast<const float*>(from + i), real, imaginary);
    const auto x = hn::PromoteTo(wide, real), y = hn::PromoteTo(wide, imaginary);
    const auto length = hn::Sqrt(hn::Add(hn::Mul(x, x), hn::Mul(y, y)));
    // An infinite part hides a NaN.
    hn::StoreU(hn::DemoteTo(narrow, hn::IfThenElse(hn::Or(hn::IsInf(x), hn::IsInf(y)),
                                                   Splat<double>(HUGE_VAL), length)),
               narrow, to + i);
  }
  for (; i < count; ++i) to[i] = std::abs(from[i]);
}

// Whole vectors are stored, since a load that spans several recent stores must wait for them all.
void CopyPaddedImpl(const void* from, int64_t bytes, int64_t padded, void* to) {
  const int64_t count = bytes / static_cast<int64_t>(sizeof(float));
  for (int64_t i = 0; i * sizeof(float) < padded; i += kLanes) {
    Store(i < count ? LoadFirst(std::min(count - i, kLanes), static_cast<const float*>(from) + i) : Splat(0),
          static_cast<float*>(to) + i);
  }
}

void ExpandRowsImpl(int64_t element_bytes, const void* from, int64_t row_step, bool repeat, int64_t rows,
                    int64_t length, void* to) {
  if (element_bytes == sizeof(double))
    return Expand(static_cast<const double*>(from), row_step, repeat, rows, length, static_cast<double*>(to));
  Expand(static_cast<const float*>(from), row_step, repeat, rows, length, static_cast<float*>(to));
}

}  // namespace runnel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace runnel::cpu {

HWY_EXPORT(ConvertImpl);
HWY_EXPORT(MagnitudesImpl);
HWY_EXPORT(CopyPaddedImpl);
HWY_EXPORT(ExpandRowsImpl);

void Convert(DType from, const void* source, DType to, void* target, int64_t count) {
  HWY_DYNAMIC_DISPATCH(ConvertImpl)(from, source, to, target, count);
}

void Magnitudes(const std::complex<float>* from, int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(MagnitudesImpl)(from, count, to);
}

void CopyPadded(const void* from, int64_t bytes, int64_t padded, void* to) {
  HWY_DYNAMIC_DISPATCH(CopyPaddedImpl)(from, bytes, padded, to);
}

void ExpandRows(int64_t element_bytes, const void* from, int64_t row_step, bool repeat, int64_t rows,
                int64_t length, void* to) {
  HWY_DYNAMIC_DISPATCH(ExpandRowsImpl)(element_bytes, from, row_step, repeat, rows, length, to);
}

}  // namespace runnel::cpu
#endif
