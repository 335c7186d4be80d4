// SentencePiece (Kudo and Richardson, 2018), with the answers of its version 0.1.96, which TensorFlow Text
// has. Debian's libsentencepiece exports a second Protobuf, and so crashes any process that has the system's.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/hash_map.h"
#include "core/object.h"
#include "ops/text/text.h"
#include "ops/tokenizers/double_array.h"

namespace runnel::tokenizers {

inline constexpr std::string_view kEscapedSpace = "\u2581";

// What an op's last three inputs say: to add a first token, to add a last one, and then to reverse the row.
struct Framing {
  static absl::StatusOr<Framing> Of(Inputs flags);

  template <class T>
  void Apply(std::vector<T>& row, const T& first, const T& last) const {
    if (adds_first) row.insert(row.begin(), first);
    if (adds_last) row.push_back(last);
    if (reverses) std::reverse(row.begin(), row.end());
  }

  bool adds_first, adds_last, reverses;
};

// Texts with their ids, for finding those that start a longer one.
class PrefixTree {
 public:
  bool empty() const { return edges_.empty(); }
  void Add(std::string_view key, int32_t id);

  // Calls visit(length, id), shortest first.
  template <class Visit>
  void ForEachPrefix(std::string_view text, const Visit& visit) const {
    uint32_t node = 0;
    for (size_t i = 0; i < text.size(); ++i) {
      const auto edge = edges_.find(EdgeOf(node, text[i]));
      if (edge == edges_.end()) return;
      node = edge->second.node;
      if (edge->second.id >= 0) visit(i + 1, edge->second.id);
    }
  }
  size_t LongestPrefix(std::string_view text) const;  // 0 if there is none.

 private:
  struct Child {
    uint32_t node;
    int32_t id;
  };
  static uint64_t EdgeOf(uint32_t node, char letter) {
    return uint64_t{node} << 8 | static_cast<uint8_t>(letter);
  }

  HashMap<uint64_t, Child> edges_;
};

struct Normalized {
  std::string text;
  std::vector<int32_t> origins;  // The offset in the original of each byte, and of the end.
};

struct Normalizer {
  // The texts of `kept` stay as they are.
  absl::Status Apply(std::string_view text, const PrefixTree& kept, TextBudget& budget,
                     Normalized& out) const;

  Replacements replacements;
  bool adds_space = false;
  bool space_is_suffix = false;
  bool trims_spaces = false;
  bool escapes_spaces = false;
};

// Immutable, and so thread-safe.
struct SentencePieceModel final : Object {
  static constexpr std::string_view kKind = "a SentencePiece model";
  enum class Method : uint8_t { kUnigram = 1, kBytePairs, kWords, kCharacters };  // As in the file.
  enum class Type : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
  struct Piece {
    std::string_view text;
    float score;
    Type type;
  };

  static absl::StatusOr<std::shared_ptr<SentencePieceModel>> Read(const std::string& file);
  std::string_view kind() const override { return kKind; }
  int32_t IdOf(std::string_view text) const;  // Or the unknown piece's.

  Method method = Method::kUnigram;
  std::vector<Piece> pieces;
  HashMap<std::string_view, int32_t> ordinary_ids, reserved_ids;  // Text never matches the latter.
  PrefixTree user_defined;
  PrefixTree usable;  // For a unigram model.
  int32_t unknown_id = -1;
  float lowest_score = 0, highest_score = 0;
  std::optional<std::array<int32_t, 256>> byte_ids;  // If unknown text falls back on its bytes.
  std::string_view first_piece, last_piece, unknown_surface;
  Normalizer normalizer;
  std::optional<Normalizer> denormalizer;
  std::shared_ptr<const void> storage;  // Of all the views.
};

// ---- segmentation.cc: from a normalised text to pieces.

struct Segment {
  int32_t id;
  int32_t end;  // It starts where the one before ends.
};
using Segments = std::vector<Segment>;

Segments BestSegments(const SentencePieceModel& model, std::string_view text);
// The best ones of a unigram model, in order, with their scores.
absl::StatusOr<std::vector<std::pair<Segments, double>>> RankedSegments(Context& context,
                                                                        const SentencePieceModel& model,
                                                                        std::string_view text, int64_t count);
// One of the `count` best, or if that is negative of all. `alpha` sharpens their odds, or for byte pairs is
// the chance of skipping a merge. As in TensorFlow Text, no seed governs it.
absl::StatusOr<Segments> SampledSegments(Context& context, const SentencePieceModel& model,
                                         std::string_view text, int64_t count, double alpha);

}  // namespace runnel::tokenizers
