#include "ops/math/combiners.h"

namespace runnel {
namespace {

template <class F, class T>
void FillNeutral(std::byte* out, int64_t count) {
  std::fill_n(reinterpret_cast<T*>(out), count, F::template Neutral<T>());
}

template <class F, class T>
void Accumulate(std::byte* totals, const std::byte* elements, int64_t count) {
  const void* const inputs[] = {totals, elements};
  constexpr ElementLoop kLoop = LoopOf<&F::template Combine<T>, true>();
  kLoop.run(inputs, totals, count);
}

template <class F, class T>
void ReduceRows(std::byte* out, const std::byte* elements, int64_t rows, int64_t length) {
  constexpr int kLanes = kVectorBytes / sizeof(T);
  for (int64_t row = 0; row < rows; ++row) {
    const T* x = reinterpret_cast<const T*>(elements) + row * length;
    T total = F::template Neutral<T>();
    int64_t i = 0;
    if (kLanes > 1 && length >= 2 * kLanes) {
      T lanes[kLanes];
      std::copy_n(x, kLanes, lanes);
      for (i = kLanes; i + kLanes <= length; i += kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = F::Combine(lanes[lane], x[i + lane]);
      }
      for (const T lane : lanes) total = F::Combine(total, lane);
    }
    for (; i < length; ++i) total = F::Combine(total, x[i]);
    reinterpret_cast<T*>(out)[row] = total;
  }
}

template <class T>
void Divide(std::byte* totals, int64_t count, int64_t divisor) {
  for (T& total : std::span(reinterpret_cast<T*>(totals), count)) {
    if constexpr (kIsComplex<T>) {
      total /= static_cast<typename T::value_type>(divisor);
    } else if constexpr (std::is_floating_point_v<T>) {
      total /= static_cast<T>(divisor);
    } else if (divisor != 0) {
      total = static_cast<T>(total / divisor);
    }
  }
}

template <class F>
Reducer Instantiate(const NodeSpec& node, ReduceKind kind) {
  Reducer reducer{};
  OrThrow(Dispatch<F::kTypes>(node.Expect(0, F::kTypes), [&]<class T>() {
    reducer = {kind, sizeof(T), FillNeutral<F, T>, Accumulate<F, T>, ReduceRows<F, T>, nullptr};
    if constexpr (std::is_same_v<F, Summing>) reducer.divide = Divide<T>;
  }));
  return reducer;
}

}  // namespace

Reducer ReducerFor(const NodeSpec& node, ReduceKind kind) {
  switch (kind) {
    case ReduceKind::kProd:
      return Instantiate<Multiplying>(node, kind);
    case ReduceKind::kMax:
      return Instantiate<Maximizing>(node, kind);
    case ReduceKind::kMin:
      return Instantiate<Minimizing>(node, kind);
    default:
      return Instantiate<Summing>(node, kind);
  }
}

}  // namespace runnel
