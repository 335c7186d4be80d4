// A trie in the layout of the library darts-clone, as TensorFlow Text and SentencePiece store theirs.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "formats/flat_buffer.h"

namespace runnel::tokenizers {

// Any bytes are safe: what lies outside them reads as zero.
class DoubleArray {
 public:
  static constexpr uint32_t kRoot = 0;

  DoubleArray() = default;
  explicit DoubleArray(FlatVector<uint32_t> units) : units_(units) {}

  // Moves `node` along all of `path`, or not at all.
  bool Follow(uint32_t& node, std::string_view path) const {
    uint32_t at = node;
    for (const char letter : path) {
      at = ChildrenOf(at) ^ static_cast<uint8_t>(letter);
      if (at >= units_.size() || (units_[at] & (kIsValue | 0xFF)) != static_cast<uint8_t>(letter))
        return false;
    }
    node = at;
    return true;
  }

  // If a key ends at the node.
  std::optional<uint32_t> ValueAt(uint32_t node) const {
    return (units_[node] & kHasValue) != 0 ? std::optional(units_[ChildrenOf(node)] & ~kIsValue)
                                           : std::nullopt;
  }

  // Calls visit(length, value) for each key that `text` starts with, shortest first.
  template <class Visit>
  void ForEachPrefix(std::string_view text, const Visit& visit) const {
    // A damaged trie may have a cycle, which would make each search as long as the text.
    constexpr size_t kLongestKey = 1024;
    const size_t longest = std::min(text.size(), kLongestKey);
    uint32_t children = ChildrenOf(kRoot);
    for (size_t i = 0; i < longest; ++i) {
      const uint32_t label = static_cast<uint8_t>(text[i]), node = children ^ label, unit = units_[node];
      if ((unit & (kIsValue | 0xFF)) != label) return;
      children = node ^ OffsetOf(unit);
      if ((unit & kHasValue) != 0) visit(i + 1, units_[children] & ~kIsValue);
    }
  }

 private:
  // A unit is a value, or has a label in its low byte, then these two flags, then an offset.
  static constexpr uint32_t kHasValue = 1 << 8, kHasLargeOffset = 1 << 9, kIsValue = 1U << 31;

  static uint32_t OffsetOf(uint32_t unit) { return unit >> 10 << ((unit & kHasLargeOffset) >> 6); }
  uint32_t ChildrenOf(uint32_t node) const { return node ^ OffsetOf(units_[node]); }

  FlatVector<uint32_t> units_;
};

// SentencePiece's normalisation rules: a trie of positions among replacements that each end in a zero byte.
struct Replacements {
  struct Match {
    size_t length = 0;  // 0 where no rule applies.
    std::string_view replacement;
  };

  Match LongestAt(std::string_view text) const {
    Match match;
    uint32_t position = 0;
    rules.ForEachPrefix(text,
                        [&](size_t length, uint32_t value) { match.length = length, position = value; });
    if (match.length == 0 || position >= pool.size()) return {};
    match.replacement = pool.substr(position, pool.find('\0', position) - position);
    return match;
  }

  DoubleArray rules;
  std::string_view pool;
};

}  // namespace runnel::tokenizers
