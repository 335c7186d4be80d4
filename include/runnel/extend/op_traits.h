// What passes and devices may assume of an op without knowing which it is.
#pragma once

#include <cstdint>

namespace runnel {

// How a node touches the world. Nodes that read or write run in the graph's order.
enum class Effect : uint8_t {
  kNone,    // May be folded, merged, moved or dropped.
  kChecks,  // Exists to fail on bad values: pure, but never dropped.
  kReads,   // Reads state, a file or a random stream: never folded or merged, but dropped when unused.
  kWrites,  // Always runs.
};

// What a node whose shape rule has passed can still fail on, memory apart. One that cannot fail may be
// hoisted or dropped.
enum class Failure : uint8_t {
  kNever,
  kOnRank,       // An unknown rank of its first input.
  kOnBroadcast,  // Unknown sizes that may not broadcast.
  kOnShapes,     // Any unknown size.
  kOnSizes,      // The same, or an input after the first that is not a constant.
  kOnIntegers,   // As kOnBroadcast, and on the values of integers, such as a zero divisor.
  kOnValues,
};

struct OpTraits {
  Effect effect = Effect::kNone;
  // It computes 16-bit floats as float32, and rounds its results back.
  bool widens = false;
  // One output, each element of which depends only on the inputs' elements at its place, after broadcasting.
  bool elementwise = false;
  // Costs far more than its tensors' sizes suggest, as a decoder does, and is worth a thread of its own.
  bool slow = false;
  bool numeric = false;    // Of the closed set of ops on tensors and lists, which every device answers for.
  bool product = false;    // Sums products of two inputs, in the dtype that its struct's `accumulator` names.
  bool composite = false;  // A device takes it whole, or it is replaced by its body.
  bool view = false;       // Gives its first input's elements in their order, under another shape.
  bool rearranges = false;        // Gives only elements of its first input, or for Concat of any.
  bool repeatable = false;        // A read that changes nothing, unlike a draw from a random stream.
  bool updates_variable = false;  // Writes the variable that its first input is the handle of.
  bool replicated = false;        // Its value differs between replicas, or it joins their values.
  bool device_only = false;       // It has no meaning on the host.
  bool unique = false;            // Two nodes of it are never merged.
  Failure failure = Failure::kOnValues;

  bool operator==(const OpTraits&) const = default;
};

// The combinations that ops.def uses.
namespace traits {

constexpr OpTraits Numeric(Failure failure) { return {.numeric = true, .failure = failure}; }
constexpr OpTraits Rearrangement(Failure failure) {
  return {.numeric = true, .rearranges = true, .failure = failure};
}
constexpr OpTraits View(Failure failure) {
  return {.numeric = true, .view = true, .rearranges = true, .failure = failure};
}

inline constexpr OpTraits kStructural = {};
inline constexpr OpTraits kNumeric = Numeric(Failure::kOnValues);
inline constexpr OpTraits kMeasure = Numeric(Failure::kNever);
inline constexpr OpTraits kWidening = {.widens = true, .numeric = true};
inline constexpr OpTraits kReduction = {.widens = true, .numeric = true, .failure = Failure::kOnRank};
inline constexpr OpTraits kRowwise = {.widens = true, .numeric = true, .failure = Failure::kOnShapes};
inline constexpr OpTraits kProduct = {.numeric = true, .product = true, .failure = Failure::kOnShapes};
inline constexpr OpTraits kProductWithShape = {.numeric = true, .product = true};
inline constexpr OpTraits kElementwise = {
    .widens = true, .elementwise = true, .numeric = true, .failure = Failure::kOnBroadcast};
inline constexpr OpTraits kDivision = {
    .widens = true, .elementwise = true, .numeric = true, .failure = Failure::kOnIntegers};
inline constexpr OpTraits kExactElementwise = {
    .elementwise = true, .numeric = true, .failure = Failure::kOnBroadcast};
inline constexpr OpTraits kDecomposition = {.slow = true};
inline constexpr OpTraits kTransform = {};
inline constexpr OpTraits kComposite = {.composite = true};

inline constexpr OpTraits kDeviceSystem = {.effect = Effect::kWrites, .device_only = true};
inline constexpr OpTraits kReplicated = {.replicated = true, .device_only = true};
inline constexpr OpTraits kCheck = {.effect = Effect::kChecks};
inline constexpr OpTraits kOpaqueCheck = {.effect = Effect::kChecks, .unique = true};
inline constexpr OpTraits kRead = {.effect = Effect::kReads};
inline constexpr OpTraits kRepeatableRead = {.effect = Effect::kReads, .repeatable = true};
inline constexpr OpTraits kWrite = {.effect = Effect::kWrites};
inline constexpr OpTraits kVariableUpdate = {.effect = Effect::kWrites, .updates_variable = true};

// These hold code, which no struct tells apart. A Deferred node has the effect of what it builds.
inline constexpr OpTraits kCode = {.unique = true};
inline constexpr OpTraits kGradientMark = {.unique = true, .failure = Failure::kNever};
// As a read, a watched value is never folded into, or merged with, another.
inline constexpr OpTraits kWatch = {.effect = Effect::kReads, .failure = Failure::kNever};
inline constexpr OpTraits kAlias = {.failure = Failure::kNever};

}  // namespace traits
}  // namespace runnel
