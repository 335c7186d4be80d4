#pragma once

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

namespace runnel {

// While one lives, this thread's arithmetic takes subnormal numbers as zero, or else keeps them.
template <bool kFlushes>
class SubnormalMode {
 public:
  SubnormalMode() : saved_(Mode()) {
    if (wanted() != saved_) SetMode(wanted());
  }
  SubnormalMode(const SubnormalMode&) = delete;
  SubnormalMode& operator=(const SubnormalMode&) = delete;
  ~SubnormalMode() {
    if (wanted() != saved_) SetMode(saved_);
  }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlush = 0x8040;  // MXCSR's bits for results (FTZ) and for operands (DAZ).
  static uint64_t Mode() { return _mm_getcsr(); }
  static void SetMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlush = 1 << 24;  // FPCR's FZ bit.
  static uint64_t Mode() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void SetMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr uint64_t kFlush = 0;
  static uint64_t Mode() { return 0; }
  static void SetMode(uint64_t /*mode*/) {}
#endif

  uint64_t wanted() const { return kFlushes ? saved_ | kFlush : saved_ & ~kFlush; }

  const uint64_t saved_;
};

// TensorFlow's kernels flush. Whatever runs Runnel's holds one of these, so that a result does not depend on
// the thread or the kernel that computes it.
using FlushSubnormals = SubnormalMode<true>;
// For the inside of an algorithm that needs gradual underflow to converge.
using KeepSubnormals = SubnormalMode<false>;

// Zero in place of a subnormal number, for the C library's functions, which read their argument's bits.
template <std::floating_point T>
T Flushed(T x) {
  return std::abs(x) < std::numeric_limits<T>::min() ? std::copysign(T(0), x) : x;
}

}  // namespace runnel
