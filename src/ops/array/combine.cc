#include "ops/array/combine.h"

#include <algorithm>

#include "core/dtypes.h"
#include "ops/array/copy.h"

namespace runnel {
namespace {

template <class T>
T Combine(ScatterKind combiner, T a, T b) {
  if constexpr (kIsHalf<T>) {
    return T(Combine(combiner, static_cast<float>(a), static_cast<float>(b)));
  } else if constexpr (std::is_same_v<T, bool>) {
    return combiner == ScatterKind::kAdd || combiner == ScatterKind::kMax ? a || b : a && b;
  } else {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    const auto wrapping = [](T value) { return static_cast<Wrapping>(+value); };
    if (combiner == ScatterKind::kAdd) return static_cast<T>(wrapping(a) + wrapping(b));
    if (combiner == ScatterKind::kMul) return static_cast<T>(wrapping(a) * wrapping(b));
    if constexpr (!kIsComplex<T>) {
      if (combiner == ScatterKind::kMax) return std::max(a, b);
      if (combiner == ScatterKind::kMin) return std::min(a, b);
    }
    if constexpr (kSigned.contains(kDTypeOf<T>)) {
      if (b == -1) return static_cast<T>(0 - wrapping(a));
    }
    return static_cast<T>(a / b);
  }
}

// Every embedding's gradient comes this way. The compiler vectorises blocks of a fixed size.
void AddFloats(const float* __restrict from, int64_t count, float* __restrict to) {
  constexpr int64_t kBlock = 8;
  int64_t i = 0;
  for (; i + kBlock <= count; i += kBlock) {
    for (int64_t lane = 0; lane < kBlock; ++lane) to[i + lane] += from[i + lane];
  }
  for (; i < count; ++i) to[i] += from[i];
}

template <class T>
void CombineRun(ScatterKind combiner, const T* from, int64_t count, T* to) {
  if constexpr (std::is_same_v<T, float>) {
    if (combiner == ScatterKind::kAdd) return AddFloats(from, count, to);
  }
  for (int64_t i = 0; i < count; ++i) to[i] = Combine(combiner, to[i], from[i]);
}

}  // namespace

absl::Status CombineRuns(ScatterKind combiner, const Tensor& from, std::span<const int64_t> indices,
                         int64_t run, Tensor& to) {
  if (combiner == ScatterKind::kSet) {
    ScatterRuns(from, indices, run, to);
    return absl::OkStatus();
  }
  return Dispatch<kPlain>(from.dtype(), [&]<class T>() {
    const T* source = from.data<T>();
    if constexpr (std::is_integral_v<T>) {
      if (combiner == ScatterKind::kDiv && std::count(source, source + from.size(), T{0}) > 0) {
        return Invalid("an integer cannot be divided by zero");
      }
    }
    for (const int64_t index : indices) {
      if (index >= 0) CombineRun(combiner, source, run, to.mutable_data<T>() + index * run);
      source += run;
    }
    return absl::OkStatus();
  });
}

}  // namespace runnel
