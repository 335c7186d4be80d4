#include "ops/random/philox_graph.h"

#include "core/shapes.h"
#include "ops/array/rules.h"

namespace runnel {

Value LowWord(Value x) { return Cast(x, DType::kUInt32); }
Value HighWord(Value x) { return LowWord(Apply(OpId::kRightShift, {x, ScalarLike(x, 32)})); }
Value JoinWords(Value low, Value high) {
  return Or(Cast(low, DType::kUInt64), Cast(high, DType::kUInt64) * 0x1p32);
}

Values PhiloxBlocks(Value key, Value low, Value high) {
  Values x = {LowWord(low), HighWord(low), LowWord(high), HighWord(high)};
  Value first_key = LowWord(key), second_key = HighWord(key);
  for (int round = 0; round < 10; ++round) {
    const Value first = Cast(x[0], DType::kUInt64) * 0xD2511F53,
                second = Cast(x[2], DType::kUInt64) * 0xCD9E8D57;
    x = {Xor(Xor(HighWord(second), x[1]), first_key), LowWord(second),
         Xor(Xor(HighWord(first), x[3]), second_key), LowWord(first)};
    first_key = first_key + 0x9E3779B9;
    second_key = second_key + 0xBB67AE85;
  }
  return x;
}

Value StreamWords(Value stream, int64_t count) {
  const Values parts = Split(stream, 0, 3);
  const Value low = parts[0] + Cast(Iota(IntScalar(stream.builder(), CeilDiv(count, 4))), DType::kUInt64);
  const Value high = parts[1] + Cast(Less(low, parts[0]), DType::kUInt64);
  return Flatten(Stack(PhiloxBlocks(parts[2], low, high), 1));
}

}  // namespace runnel
