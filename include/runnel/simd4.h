// Four numbers in one vector register.
#pragma once

#include <cassert>
#include <concepts>
#include <type_traits>

#include "runnel/differentiable.h"

namespace runnel {

// Operators work on each lane, and take a plain T on either side.
template <class T>
class Simd4 {
  static_assert(std::is_arithmetic_v<T> && !std::same_as<T, bool> && sizeof(T) <= 8);

 public:
  Simd4() = default;  // Zeros.
  Simd4(T all) : lanes_{all, all, all, all} {}
  Simd4(T a, T b, T c, T d) : lanes_{a, b, c, d} {}

  // `lane` must lie in [0, 4).
  T operator[](int lane) const {
    assert(lane >= 0 && lane < 4);
    return lanes_[lane];
  }
  T& operator[](int lane) {
    assert(lane >= 0 && lane < 4);
    return reinterpret_cast<T*>(&lanes_)[lane];
  }

  Simd4& operator+=(const Simd4& other) {
    lanes_ += other.lanes_;
    return *this;
  }
  Simd4& operator-=(const Simd4& other) {
    lanes_ -= other.lanes_;
    return *this;
  }
  Simd4& operator*=(const Simd4& other) {
    lanes_ *= other.lanes_;
    return *this;
  }
  Simd4& operator/=(const Simd4& other) {
    lanes_ /= other.lanes_;
    return *this;
  }
  Simd4 operator-() const {
    Simd4 negated;
    negated.lanes_ = -lanes_;
    return negated;
  }

  friend Simd4 operator+(const Simd4& a, const Simd4& b) { return Simd4(a) += b; }
  friend Simd4 operator-(const Simd4& a, const Simd4& b) { return Simd4(a) -= b; }
  friend Simd4 operator*(const Simd4& a, const Simd4& b) { return Simd4(a) *= b; }
  friend Simd4 operator/(const Simd4& a, const Simd4& b) { return Simd4(a) /= b; }
  friend bool operator==(const Simd4& a, const Simd4& b) {
    return a[0] == b[0] && a[1] == b[1] && a[2] == b[2] && a[3] == b[3];
  }

 private:
  // Four doubles are aligned as two pairs, so that the layout does not depend on the compiler's target.
  using Lanes[[ gnu::vector_size(4 * sizeof(T)), gnu::aligned(sizeof(T) < 4 ? 4 * sizeof(T) : 16) ]] = T;
  Lanes lanes_ = {};
};

template <std::floating_point T>
struct DifferentiableTraits<Simd4<T>> : internal::AdditiveTraits<Simd4<T>> {};

template <class T>
T Sum(const Simd4<T>& x) {
  return (x[0] + x[2]) + (x[1] + x[3]);
}

}  // namespace runnel
