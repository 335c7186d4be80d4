#include "ops/random/permutation.h"

#include <algorithm>
#include <cmath>

#include "core/parallel.h"
#include "graph/define.h"
#include "ops/random/register.h"

namespace runnel {
namespace {

// Each index, seed and limit is one for all, or one for each result.
struct RandomIndexShuffle {
  int rounds;

  static RandomIndexShuffle Parse(NodeSpec& node) {
    constexpr int64_t kMostRounds = 1000;
    for (const int input : {0, 1}) node.Expect(input, kIndices | DType::kUInt32 | DType::kUInt64);
    const int64_t rounds = node.Int("rounds");
    Require(rounds >= 4 && rounds <= kMostRounds && rounds % 2 == 0, "rounds must be even, and from 4 to ",
            kMostRounds);
    return {static_cast<int>(rounds)};
  }
  static absl::StatusOr<Shape> Infer(const Shape& indices, const Shape& seeds, const Shape& lasts) {
    if (!indices.has_rank() || !seeds.has_rank() || !lasts.has_rank()) return Shape::UnknownRank();
    if (seeds.rank() == 0 || !Compatible(DimOrUnknown(seeds, -1), Permutation::kKeyWords))
      return Invalid("a seed has 3 numbers, but the seeds have shape ", seeds);
    Shape shape;
    for (const Shape& each : {indices, SubShape(seeds, 0, seeds.rank() - 1), lasts}) {
      if (each.rank() == 0) continue;
      if (each.rank() != 1 || (shape.rank() == 1 && !Compatible(each, shape)))
        return Invalid("the indices ", indices, ", seeds ", seeds, " and limits ", lasts,
                       " differ in number");
      if (shape.rank() == 0 || Known(each[0])) shape = each;
    }
    return shape;
  }
  absl::Status Run(Context& context, const Tensor& indices, const Tensor& seeds, const Tensor& lasts,
                   Tensor& out) const {
    return TryParallelFor(context, out.size(), 1000, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        RETURN_IF_ERROR(context.CheckInterrupt());
        const uint64_t index = IntAt(indices, indices.rank() > 0 ? i : 0),
                       last = IntAt(lasts, lasts.rank() > 0 ? i : 0);
        if (index > last || (last > INT64_MAX && out.dtype() != DType::kUInt64))
          return Invalid("index ", static_cast<int64_t>(index), " is not in [0, ", static_cast<int64_t>(last),
                         "]");
        const int64_t first = seeds.rank() > 1 ? i * int64_t{Permutation::kKeyWords} : 0;
        const uint64_t moved = Permutation(
            last, {IntAt(seeds, first), IntAt(seeds, first + 1), IntAt(seeds, first + 2)}, rounds)(index);
        RETURN_IF_ERROR(Dispatch<kIndices | DType::kUInt32 | DType::kUInt64>(
            out.dtype(), [&]<class T>() { out.mutable_data<T>()[i] = static_cast<T>(moved); }));
      }
      return absl::OkStatus();
    });
  }
};

}  // namespace

Permutation::Permutation(uint64_t last, const Key& key, int rounds)
    : last_(last),
      half_(static_cast<int>(std::ceil(std::log2(std::max<uint64_t>(last, kLeastBlock)) / 2))),
      round_keys_(rounds) {
  constexpr uint64_t kConstant = 0xfffffffc;
  uint64_t sequence = 0x7369f885192c0ef5 & mask();
  for (size_t i = 0; i < kKeyWords; ++i) round_keys_[i] = key[i] & mask();
  for (size_t i = kKeyWords; i < round_keys_.size(); ++i, sequence >>= 1) {
    const uint64_t previous = round_keys_[i - 1];
    round_keys_[i] = (kConstant & mask()) ^ (sequence & 1) ^ round_keys_[i - kKeyWords] ^
                     Rotated(previous, half_ - 3) ^ Rotated(previous, half_ - 4);
  }
}

uint64_t Permutation::operator()(uint64_t index) const {
  // TensorFlow's block is too short for a `last` that is a power of four, and repeats another's result there.
  if (index >> half_ > mask()) return index;
  do {
    uint64_t left = index >> half_, right = index & mask();
    for (const uint64_t key : round_keys_) {
      left ^= (Rotated(right, 1) & Rotated(right, 8)) ^ Rotated(right, 2) ^ key;
      std::swap(left, right);
    }
    index = left << half_ | right;
  } while (index > last_);
  return index;
}

void RegisterPermutationOps(OpRegistry& ops) { ops.Host<RandomIndexShuffle>("RandomIndexShuffle"); }

}  // namespace runnel
