// WordPiece on a lookup table: the longest piece of the vocabulary first, from the left.
#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "formats/utf8.h"
#include "ops/state/table.h"
#include "ops/tokenizers/register.h"
#include "ops/tokenizers/tokens.h"

namespace runnel::tokenizers {
namespace {

struct WordPiece {
  static constexpr bool kMakesOwnOutputs = true;
  std::string marker;  // Starts each piece but a word's first.
  std::optional<std::string> unknown;
  int64_t longest_word;   // In bytes.
  int64_t longest_piece;  // In characters, or 0 for any length.
  bool splits_unknown;    // An unknown character is then a piece by itself, and spares its word.
  bool gives_lengths;

  static WordPiece Parse(NodeSpec& node) {
    return {node.String("suffix_indicator"),
            node.Bool("use_unknown_token") ? std::optional(node.String("unknown_token")) : std::nullopt,
            node.Int("max_bytes_per_word"),
            node.Int("max_chars_per_token"),
            node.Bool("split_unknown_characters"),
            node.Choice("output_row_partition_type", {"row_lengths", "row_splits"}) == 0};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& words, const Shape& /*table*/) const {
    std::vector<Shape> shapes = TokenShapes(words, 4, 1);
    if (gives_lengths) shapes[1] = {words.num_elements()};
    return shapes;
  }

  // Where the longest piece that starts at `begin` ends, or `begin` if there is none.
  size_t LongestPiece(const Table::Vocabulary& vocabulary, std::string_view word, size_t begin) const {
    absl::InlinedVector<size_t, 32> ends;
    for (size_t end = begin; end < word.size() && (longest_piece <= 0 || std::ssize(ends) < longest_piece);) {
      NextCharacter(word, end);
      ends.push_back(end);
    }
    const std::string marked = begin == 0 ? "" : std::string(marker).append(word.substr(begin));
    for (; !ends.empty(); ends.pop_back()) {
      const std::string_view piece =
          begin == 0 ? word.substr(0, ends.back())
                     : std::string_view(marked).substr(0, marker.size() + ends.back() - begin);
      if (vocabulary.IdOf(piece) != Table::Vocabulary::kAbsent) return ends.back();
    }
    return begin;
  }

  void Split(const Context& context, const Table::Vocabulary& vocabulary, std::string_view word,
             TokenList& tokens) const {
    const auto or_unknown = [&](std::string_view text) {
      return unknown ? std::string_view(*unknown) : text;
    };
    // As in TensorFlow Text, the end of a word that is too long is that of the token which stands for it.
    if (std::ssize(word) > longest_word)
      return tokens.Add({0, 0, static_cast<int32_t>(or_unknown(word).size())}, or_unknown(word));
    const size_t before = tokens.size();
    for (size_t begin = 0, end = 0; begin < word.size(); begin = end) {
      if (absl::Status stop = context.CheckInterrupt(); !stop.ok()) return tokens.Fail(stop);
      end = LongestPiece(vocabulary, word, begin);
      const bool is_known = end > begin;
      if (!is_known && !splits_unknown) {
        tokens.Truncate(before);
        return tokens.Add({0, 0, static_cast<int32_t>(word.size())}, or_unknown(word));
      }
      if (!is_known) NextCharacter(word, end);
      const std::string_view piece = word.substr(begin, end - begin);
      tokens.Add({0, static_cast<int32_t>(begin), static_cast<int32_t>(end)},
                 is_known ? piece : or_unknown(piece), begin > 0 ? std::string_view(marker) : "");
    }
  }

  absl::Status Run(Context& context, const Tensor& words, const Tensor& handle, Tensor& pieces,
                   Tensor& partition, Tensor& begins, Tensor& ends) const {
    ASSIGN_OR_RETURN(const auto table, ObjectOf<Table>(handle));
    ASSIGN_OR_RETURN(const Table::Vocabulary vocabulary, table->AsVocabulary());
    const auto split = [&](int64_t /*index*/, std::string_view word, TokenList& tokens) {
      Split(context, vocabulary, word, tokens);
    };
    ASSIGN_OR_RETURN(const TokenRows rows, TokenRows::Of(context, words, 30, split));
    ASSIGN_OR_RETURN(pieces, rows.Texts());
    ASSIGN_OR_RETURN(partition, rows.Splits(DType::kInt64));
    if (gives_lengths) {
      const std::span<int64_t> bounds = partition.mutable_values<int64_t>();
      std::transform(bounds.begin() + 1, bounds.end(), bounds.begin(), bounds.begin(), std::minus());
      partition = RowsOf(partition, 0, words.size());
    }
    return rows.Offsets(DType::kInt64, begins, ends);
  }
};

}  // namespace

void RegisterWordPieceOps(OpRegistry& ops) {
  ops.Host<WordPiece>("WordpieceTokenizeWithOffsets", {.effect = Effect::kReads, .repeatable = true});
}

}  // namespace runnel::tokenizers
