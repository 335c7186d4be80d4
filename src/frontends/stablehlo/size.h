// Sizes and indices that are known now, or else are scalars of the graph.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/core_ops.h"

namespace runnel::stablehlo {

// Equal Sizes are the same number in every run; unequal ones may be too. Arithmetic on known ones adds no
// node, and throws if it overflows.
class Size {
 public:
  Size(int64_t number = 0) : number_(number) {}
  explicit Size(Value scalar);  // Of any integer dtype.

  bool known() const { return !value_; }
  int64_t number() const { return number_; }  // If it is known.
  Value value() const { return value_; }      // If it is not.
  Value In(Builder& builder) const;           // As an int64 scalar.

  bool operator==(const Size&) const = default;

 private:
  int64_t number_ = 0;
  Value value_;
};

using Sizes = std::vector<Size>;

Size operator+(const Size& a, const Size& b);
Size operator-(const Size& a, const Size& b);
Size operator*(const Size& a, const Size& b);
// These two round down. A known divisor must be positive.
Size operator/(const Size& a, const Size& b);
Size operator%(const Size& a, const Size& b);
Size Max(const Size& a, const Size& b);
Size Min(const Size& a, const Size& b);
Size ProductOf(const Sizes& sizes);

inline Sizes AsSizes(std::span<const int64_t> numbers) { return {numbers.begin(), numbers.end()}; }
// The elements of a short integer tensor. It looks through the ops that put sizes together.
Sizes SplitIntoSizes(Value list);
// An int64 vector.
Value JoinSizes(Builder& builder, const Sizes& sizes);
Shape KnownPart(const Sizes& sizes);

// Runs `step` for each k in [0, count): unrolled if they are few, and otherwise as a loop.
Values Repeat(const Size& count, Values state, FunctionRef<Values(const Size& k, const Values&)> step);

}  // namespace runnel::stablehlo
