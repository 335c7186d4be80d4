// What it takes for a type to have derivatives. Floats, tensors, and tuples and vectors of such types do;
// simd4.h adds Simd4, and gradient.h differentiates functions of them.
#pragma once

#include <concepts>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/export.h"
#include "runnel/status_error.h"
#include "runnel/tensor.h"

namespace runnel {

// Specialise this to make a type of your own Differentiable, as the ones below do.
template <class T>
struct DifferentiableTraits {};

template <class T>
using TangentOf = typename DifferentiableTraits<T>::TangentVector;

// A tangent is its own kind of tangent, so moving one along another adds them.
template <class T>
concept Differentiable = std::copyable<T> && std::same_as<TangentOf<TangentOf<T>>, TangentOf<T>> &&
    requires(T& value, const TangentOf<T>& tangent) {
  DifferentiableTraits<T>::MoveAlong(value, tangent);
  { DifferentiableTraits<T>::ZeroTangentInitializer(value)() } -> std::same_as<TangentOf<T>>;
};

// Throws StatusError for a tangent of another size, shape or dtype.
template <Differentiable T>
void MoveAlong(T& value, const TangentOf<T>& tangent) {
  DifferentiableTraits<T>::MoveAlong(value, tangent);
}

// A callable that makes this value's zero tangent. It holds only what that takes: a tensor's shape, not its
// data.
template <Differentiable T>
auto ZeroTangentInitializer(const T& value) {
  return DifferentiableTraits<T>::ZeroTangentInitializer(value);
}

namespace internal {

template <class T>
T ValueOrThrow(absl::StatusOr<T> result) {
  if (!result.ok()) throw StatusError(result.status());
  return *std::move(result);
}

template <class T>
struct AdditiveTraits {
  using TangentVector = T;
  static void MoveAlong(T& value, const T& tangent) { value += tangent; }
  static auto ZeroTangentInitializer(const T& /*value*/) {
    return [] { return T(); };
  }
};

}  // namespace internal

template <std::floating_point T>
struct DifferentiableTraits<T> : internal::AdditiveTraits<T> {};

template <>
struct DifferentiableTraits<Tensor> {
  using TangentVector = Tensor;
  // Copies of `value` keep their elements.
  RUNNEL_API static void MoveAlong(Tensor& value, const Tensor& tangent);
  static auto ZeroTangentInitializer(const Tensor& value) {
    return [dtype = value.dtype(), shape = value.shape()] {
      return internal::ValueOrThrow(Tensor::Zeros(dtype, shape));
    };
  }
};

template <Differentiable... Ts>
struct DifferentiableTraits<std::tuple<Ts...>> {
  using TangentVector = std::tuple<TangentOf<Ts>...>;
  static void MoveAlong(std::tuple<Ts...>& value, const TangentVector& tangent) {
    [&]<size_t... kAt>(std::index_sequence<kAt...>) {
      (runnel::MoveAlong(std::get<kAt>(value), std::get<kAt>(tangent)), ...);
    }
    (std::index_sequence_for<Ts...>());
  }
  static auto ZeroTangentInitializer(const std::tuple<Ts...>& value) {
    const auto join = [](auto... parts) { return [parts...] { return TangentVector(parts()...); }; };
    return std::apply([&](const Ts&... parts) { return join(runnel::ZeroTangentInitializer(parts)...); },
                      value);
  }
};

template <Differentiable T>
struct DifferentiableTraits<std::vector<T>> {
  using TangentVector = std::vector<TangentOf<T>>;
  static void MoveAlong(std::vector<T>& value, const TangentVector& tangent) {
    if (tangent.size() != value.size()) {
      throw StatusError(absl::InvalidArgumentError("a vector of " + std::to_string(value.size()) +
                                                   " values cannot move along " +
                                                   std::to_string(tangent.size())));
    }
    for (size_t i = 0; i < value.size(); ++i) runnel::MoveAlong(value[i], tangent[i]);
  }
  static auto ZeroTangentInitializer(const std::vector<T>& value) {
    std::vector<decltype(runnel::ZeroTangentInitializer(value[0]))> parts;
    parts.reserve(value.size());
    for (const T& part : value) parts.push_back(runnel::ZeroTangentInitializer(part));
    return [parts = std::move(parts)] {
      TangentVector zero;
      zero.reserve(parts.size());
      for (const auto& part : parts) zero.push_back(part());
      return zero;
    };
  }
};

}  // namespace runnel
