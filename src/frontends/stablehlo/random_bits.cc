// XLA's two counter-based generators, with its order of the words. JAX's default keys need neither: modules
// spell their Threefry out.
#include <algorithm>
#include <array>

#include "core/dtypes.h"
#include "core/status.h"
#include "frontends/stablehlo/arithmetic.h"
#include "frontends/stablehlo/array_ops.h"
#include "ops/array/rules.h"
#include "ops/random/philox_graph.h"

namespace runnel::stablehlo {
namespace {

constexpr int64_t kThreefry = 1, kPhilox = 2;

Value Widened(Value word) { return Cast(word, DType::kUInt64); }
Value Counters(Value first, const Size& count) { return first + Widened(Iota(count.In(first.builder()))); }

// Threefry-2x32 with 20 rounds (Salmon and others, 2011).
std::array<Value, 2> Threefry(Value key, Value counters) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const Value keys[] = {LowWord(key), HighWord(key),
                        Xor(Xor(LowWord(key), HighWord(key)), ScalarLike(LowWord(key), 0x1BD11BDA))};
  Value a = LowWord(counters) + keys[0], b = HighWord(counters) + keys[1];
  for (int group = 0; group < 5; ++group) {
    for (const int places : kRotations[group % 2]) {
      a = a + b;
      b = Xor(a, Or(ShiftLeft(b, ScalarLike(b, places)), ShiftRightLogical(b, ScalarLike(b, 32 - places))));
    }
    a = a + keys[(group + 1) % 3];
    b = b + keys[(group + 2) % 3] + (group + 1);
  }
  return {a, b};
}

// These give the next state, and words of 32 or 64 bits.
Values ThreefryBits(const Values& state, bool is_wide, const Sizes& sizes) {
  if (sizes.empty()) return ThreefryBits(state, is_wide, {1});
  Sizes halves = sizes;
  const int64_t axis = is_wide ? 0 : PairedAxis(sizes);
  if (!is_wide) halves[axis] = (sizes[axis] + 1) / 2;
  const Size count = ProductOf(halves);
  const auto [a, b] = Threefry(state[0], Counters(state[1], count));
  Values next = state;
  next[1] = next[1] + Widened(count.In(a.builder()));
  if (is_wide) return {Stack(next), JoinWords(a, b)};
  const Value pairs = Stack({WithSizes(a, halves), WithSizes(b, halves)}, axis + 1);
  halves[axis] = halves[axis] * 2;
  return {Stack(next), SlicedAlong(Array(WithSizes(pairs, halves), halves), axis, 0, sizes[axis]).Dense()};
}

// With a state of two, the key is the counter's high half too.
Values PhiloxBits(const Values& state, bool is_wide, const Sizes& sizes) {
  const int64_t per_block = is_wide ? 2 : 4;
  const Size count = ProductOf(sizes), blocks = (count + (per_block - 1)) / per_block;
  const auto carried = [&](Value low) {
    return state[state.size() > 2 ? 2 : 0] + Widened(Less(low, state[1]));
  };
  const Value counters = Counters(state[1], blocks);
  Values words = PhiloxBlocks(state[0], counters, carried(counters));
  if (is_wide) words = {JoinWords(words[0], words[1]), JoinWords(words[2], words[3])};
  Values next = {state[0], state[1] + Widened(blocks.In(counters.builder()))};
  if (state.size() > 2) next.push_back(carried(next[1]));
  return {Stack(next), SlicedAlong(Array(Flatten(Stack(words, 1))), 0, 0, count).Dense()};
}

}  // namespace

int64_t PairedAxis(const Sizes& sizes) {
  const Shape shape = KnownPart(sizes);
  const auto even = std::find_if(shape.begin(), shape.end(), [](int64_t size) { return size % 2 == 0; });
  return (even != shape.end() ? even : std::max_element(shape.begin(), shape.end())) - shape.begin();
}

Arrays RandomBits(int64_t algorithm, const Array& state, DType dtype, const Sizes& sizes) {
  Require(state.dtype() == DType::kUInt64 && (state.sizes() == Sizes{2} || state.sizes() == Sizes{3}),
          "the generator's state must be two or three uint64");
  Require(algorithm >= 0 && algorithm <= kPhilox, "there is no generator ", algorithm);
  Require(kIntegers.contains(dtype), "random bits must be integers, not ", dtype);
  Builder& builder = state.builder();
  const auto generate = [algorithm, dtype](Builder& later, const Values& inputs) {
    Values words;
    for (int64_t i = 0; i < inputs[0].shape()[0]; ++i)
      words.push_back(Gather(inputs[0], IntScalar(later, i)));
    const auto make = algorithm == kThreefry ? ThreefryBits : PhiloxBits;
    const Values results = make(words, ElementSize(dtype) == sizeof(uint64_t), SplitIntoSizes(inputs[1]));
    return Values{results[0], Reshape(Cast(results[1], dtype), inputs[1])};
  };
  // Threefry's order depends on the sizes themselves.
  const Needs needs = algorithm == kThreefry ? Needs{.constants = {1}} : Needs{};
  const Values results =
      builder.Defer({state.Dense(), JoinSizes(builder, sizes)}, needs, {DType::kUInt64, dtype}, generate);
  return {{results[0], state.sizes()}, {results[1], sizes}};
}

}  // namespace runnel::stablehlo
