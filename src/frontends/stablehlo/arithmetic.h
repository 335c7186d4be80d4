// StableHLO's elementwise ops, where they mean more than a core op. None fails on a value. Operands
// broadcast.
#pragma once

#include "graph/core_ops.h"

namespace runnel::stablehlo {

// In the order of VHLO's enum.
enum class Direction : uint8_t { kEqual, kNotEqual, kGreaterEqual, kGreater, kLessEqual, kLess };

// Booleans are logical, and complex numbers are ordered by their real parts first.
Value Sum(Value a, Value b);
Value Difference(Value a, Value b);
Value Times(Value a, Value b);
Value Greatest(Value a, Value b);
Value Least(Value a, Value b);
Value Combine(ReduceKind kind, Value a, Value b);  // Sum, Times, Greatest or Least.
Value Compare(Direction direction, Value a, Value b, bool total_order = false);
Value Choose(Value condition, Value a, Value b);

Value Quotient(Value a, Value b);   // An integer over zero has every bit set.
Value Remainder(Value a, Value b);  // An integer over zero leaves itself.
Value Power(Value a, Value b);

// A count that is negative or too large shifts every bit out.
Value ShiftLeft(Value x, Value count);
Value ShiftRightLogical(Value x, Value count);
Value ShiftRightArithmetic(Value x, Value count);
Value CountOnes(Value x);
Value CountLeadingZeros(Value x);

Value SignOf(Value x);  // Zeros keep their sign.
Value RoundAwayFromZero(Value x);
Value CubeRoot(Value x);
Value ReducePrecision(Value x, int64_t exponent_bits, int64_t mantissa_bits);

// A float that an integer cannot hold gives the nearest that it can, and NaN gives zero.
Value Convert(Value x, DType dtype);
// For floats, an integer that puts -NaN first, NaN last, and -0 before 0. Otherwise x itself.
Value TotalOrderKey(Value x);
// Whether x is a constant with one element, which combines with any other to give that other.
bool IsNeutral(Value x, ReduceKind kind);

}  // namespace runnel::stablehlo
