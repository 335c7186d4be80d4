// The one broadcasting walker. Only contiguous loops are compiled for each op and dtype.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#include "core/subnormals.h"
#include "runnel/extend/context.h"

namespace runnel {

inline constexpr int kMaxElementwiseInputs = 3;

struct ElementLoop {
  // `out` may be one of the inputs.
  void (*run)(const void* const* inputs, void* out, int64_t count) = nullptr;
  DType result = DType::kInvalid;
  float nanoseconds = 1;  // For each element.
};

// Broadcasts the inputs together and runs the loop over them. An exclusive input may become the output.
absl::Status MapElements(Context& context, const ElementLoop& loop, std::span<Tensor> inputs, Tensor& out);

inline constexpr int kVectorBytes = 16;
// The cost of a function that is a few vector instructions.
inline constexpr float kVectorNanoseconds = 0.3F;

// Unsigned arithmetic wraps around where signed arithmetic would overflow.
template <class T>
auto Wrapping(T x) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::make_unsigned_t<decltype(+x)>>(+x);
  } else {
    return x;
  }
}

// NaN if either is.
template <class T>
T Larger(T a, T b) {
  const T larger = a > b ? a : b;
  if constexpr (std::is_floating_point_v<T>) return __builtin_isnan(a) ? a : larger;
  return larger;
}
template <class T>
T Smaller(T a, T b) {
  const T smaller = a < b ? a : b;
  if constexpr (std::is_floating_point_v<T>) return __builtin_isnan(a) ? a : smaller;
  return smaller;
}

namespace map_elements_internal {

template <auto kFunction, bool kVectorize, class Result, class... Args>
void Loop(Result* out, int64_t count, const Args*... args) {
  int64_t i = 0;
  if constexpr (kVectorize) {
    // A block of fixed length that is read before it is written vectorises with no check for aliasing.
    constexpr int kLanes = kVectorBytes / std::min({sizeof(Result), sizeof(Args)...});
    for (; i + kLanes <= count; i += kLanes) {
      Result block[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) block[lane] = kFunction(args[i + lane]...);
      std::memcpy(out + i, block, sizeof block);
    }
  }
  for (; i < count; ++i) {
    if constexpr (!kVectorize && (std::is_floating_point_v<Args> && ...)) {
      out[i] = kFunction(Flushed(args[i])...);
    } else {
      out[i] = kFunction(args[i]...);
    }
  }
}

template <auto kFunction, bool kCheap, class Result, class... Args, size_t... kAt>
constexpr auto Erase(Result (*)(Args...), std::index_sequence<kAt...>) {
  return +[](const void* const* inputs, void* out, int64_t count) {
    constexpr bool kVectorize = kCheap && std::is_arithmetic_v<Result> && (std::is_arithmetic_v<Args> && ...);
    Loop<kFunction, kVectorize>(static_cast<Result*>(out), count,
                                static_cast<const std::decay_t<Args>*>(inputs[kAt])...);
  };
}

template <class Function>
struct Signature;
template <class R, class... Args>
struct Signature<R (*)(Args...)> {
  using Result = R;
  static constexpr int kArity = sizeof...(Args);
};

}  // namespace map_elements_internal

// The loop that applies a function of one to three elements. A cheap one is vectorised.
template <auto kFunction, bool kCheap>
constexpr ElementLoop LoopOf(float nanoseconds = kVectorNanoseconds) {
  using Signature = map_elements_internal::Signature<decltype(kFunction)>;
  return {map_elements_internal::Erase<kFunction, kCheap>(kFunction,
                                                          std::make_index_sequence<Signature::kArity>()),
          kDTypeOf<typename Signature::Result>, nanoseconds};
}

}  // namespace runnel
