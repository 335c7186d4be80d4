// WordPiece in linear time, on a trie with failure links that the graph holds as a FlatBuffer. See Song and
// others, "Fast WordPiece Tokenization" (2021).
#include <unicode/uchar.h>

#include "absl/strings/ascii.h"
#include "formats/utf8.h"
#include "ops/tokenizers/double_array.h"
#include "ops/tokenizers/register.h"
#include "ops/tokenizers/tokens.h"

namespace runnel::tokenizers {
namespace {

struct WordPieceModel {
  enum Field : uint8_t {
    kTrie,
    kFailures,
    kPops,
    kSuffixRoot,
    kLongestWord,
    kMarker,
    kUnknown,
    kUnknownId,
    kPiecesOfMarker,
    kAfterPunctuation,
    kSplitsTexts,
    kHasVocabulary,
    kVocabulary,
    kIsSuffix
  };
  // Where a match goes on when a node lacks the next byte, and the pieces that are then complete.
  struct Failure {
    uint32_t link;
    uint32_t pops;  // Their position among `pops`, above a byte that holds their number less one.
  };
  static constexpr uint32_t kNoLink = UINT32_MAX;

  const FlatTable table;
  const DoubleArray trie{table.Vector<uint32_t>(kTrie)};
  const FlatVector<Failure> failures = table.Vector<Failure>(kFailures);
  const FlatVector<uint32_t> pops = table.Vector<uint32_t>(kPops);
  const FlatVector<uint32_t> pieces_of_marker = table.Vector<uint32_t>(kPiecesOfMarker);
  const uint32_t suffix_root = table.Scalar<uint32_t>(kSuffixRoot);
  const uint32_t after_punctuation = table.Scalar<uint32_t>(kAfterPunctuation);
  const int64_t longest_word = table.Scalar<int32_t>(kLongestWord);
  const int32_t unknown_id = table.Scalar<int32_t>(kUnknownId);
  const std::string_view marker = table.Bytes(kMarker), unknown = table.Bytes(kUnknown);
};

// The match of one word, which adds its pieces as they become certain.
class WordMatch {
 public:
  WordMatch(const WordPieceModel& model, std::string_view text, size_t begin, TokenList& tokens)
      : model_(model),
        text_(text),
        begin_(begin),
        done_(begin),
        tokens_(tokens),
        first_token_(tokens.size()) {}

  bool Take(std::string_view bytes) {
    while (!model_.trie.Follow(node_, bytes)) {
      if (!FollowFailure()) return false;
    }
    return true;
  }

  void Finish(size_t end) {
    if (node_ == DoubleArray::kRoot) return;
    if (node_ == model_.suffix_root && tokens_.size() == first_token_) {  // The word is the marker itself.
      const FlatVector<uint32_t>& pieces = model_.pieces_of_marker;
      if (pieces.size() == 1 && IdOf(pieces[0]) == model_.unknown_id) return GiveUp(end);
      for (size_t i = 0; i < pieces.size(); ++i) AddPiece(pieces[i]);
      return;
    }
    while (node_ != model_.suffix_root && node_ != model_.after_punctuation) {
      if (!FollowFailure()) return GiveUp(end);
    }
  }

  void GiveUp(size_t end) {
    tokens_.Truncate(first_token_);
    tokens_.Add({model_.unknown_id, static_cast<int32_t>(begin_), static_cast<int32_t>(end)}, model_.unknown);
  }

 private:
  // A piece has its length less one in the low byte, then its id, and then whether it is a suffix.
  static constexpr uint32_t kIsSuffix = 1 << 30;
  static int32_t IdOf(uint32_t piece) { return static_cast<int32_t>(piece % kIsSuffix >> 8); }

  // Each success uses up some of the text, so not even a damaged model loops for ever.
  bool FollowFailure() {
    const WordPieceModel::Failure failure = model_.failures[node_];
    if (const std::optional<uint32_t> piece = model_.trie.ValueAt(node_)) {
      AddPiece(*piece);
    } else if (failure.link == WordPieceModel::kNoLink) {
      return false;
    } else {
      for (uint32_t i = 0; i <= (failure.pops & 0xFF); ++i) AddPiece(model_.pops[(failure.pops >> 8) + i]);
    }
    node_ = failure.link;
    return tokens_.status().ok();
  }

  void AddPiece(uint32_t piece) {
    const bool is_first = done_ == begin_;
    const size_t length = (piece & 0xFF) + 1 + (is_first && piece >= kIsSuffix ? model_.marker.size() : 0);
    if (length > text_.size() - done_) return tokens_.Fail(Invalid("the tokenizer's model is damaged"));
    tokens_.Add({IdOf(piece), static_cast<int32_t>(done_), static_cast<int32_t>(done_ + length)},
                IdOf(piece) == model_.unknown_id ? model_.unknown : text_.substr(done_, length),
                is_first ? "" : model_.marker);
    done_ += length;
  }

  const WordPieceModel& model_;
  const std::string_view text_;
  const size_t begin_;
  size_t done_;
  TokenList& tokens_;
  const size_t first_token_;
  uint32_t node_ = DoubleArray::kRoot;
};

// Punctuation and Chinese characters are words by themselves.
bool StandsAlone(int32_t letter) {
  constexpr std::pair<int32_t, int32_t> kHan[] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},
                                                  {0x20000, 0x2A6DF}, {0x2A700, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  if (letter < 0x80) return letter >= 0 && absl::ascii_ispunct(letter);
  return std::any_of(std::begin(kHan), std::end(kHan),
                     [&](const auto& range) { return letter >= range.first && letter <= range.second; }) ||
         u_ispunct(letter) != 0;
}

void SplitWord(const WordPieceModel& model, std::string_view word, TokenList& tokens) {
  WordMatch match(model, word, 0, tokens);
  bool is_known = word.empty() || std::ssize(word) <= model.longest_word;
  for (size_t i = 0; is_known && i < word.size(); ++i) is_known = match.Take(word.substr(i, 1));
  is_known ? match.Finish(word.size()) : match.GiveUp(word.size());
}

// Moves past the rest of a word, and a space after it. Gives the word's end.
size_t SkipWord(std::string_view text, size_t& position) {
  for (size_t next = position; position < text.size(); position = next) {
    const int32_t letter = NextCharacter(text, next);
    if (u_isUWhiteSpace(letter) != 0) return std::exchange(position, next);
    if (StandsAlone(letter)) break;
  }
  return position;
}

void SplitText(const WordPieceModel& model, std::string_view text, TokenList& tokens) {
  int32_t letter = 0, previous = 0;  // The last two that were read, whether or not they matched.
  for (size_t position = 0; position < text.size() && tokens.status().ok();) {
    const size_t begin = position;
    WordMatch match(model, text, begin, tokens);
    size_t next = position;
    for (; position < text.size(); position = next) {
      previous = std::exchange(letter, NextCharacter(text, next));
      if (static_cast<int64_t>(next - begin) > model.longest_word ||
          !match.Take(text.substr(position, next - position)))
        break;
    }
    if (position == text.size()) return match.Finish(position);
    if (u_isUWhiteSpace(letter) != 0) {
      match.Finish(std::exchange(position, next));
    } else if (!StandsAlone(letter) && (position == 0 || !StandsAlone(previous))) {
      match.GiveUp(SkipWord(text, position = next));
    } else {
      match.Finish(position);
      if (position == begin) WordMatch(model, text, begin, tokens).GiveUp(position = next);
    }
  }
}

struct FastWordPiece {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& texts, const Shape& /*model*/) {
    return TokenShapes(texts, 5, 2);
  }
  static absl::Status Run(Context& context, const Tensor& texts, const Tensor& file, Tensor& pieces,
                          Tensor& ids, Tensor& splits, Tensor& begins, Tensor& ends) {
    const WordPieceModel model{FlatTable::Root(BytesOf(file))};
    if (model.failures.size() == 0) return Invalid("the tokenizer's model is damaged");
    const auto split = model.table.Scalar<uint8_t>(WordPieceModel::kSplitsTexts) != 0 ? SplitText : SplitWord;
    ASSIGN_OR_RETURN(
        const TokenRows rows,
        TokenRows::Of(context, texts, 15, [&](int64_t /*index*/, std::string_view text, TokenList& tokens) {
          split(model, text, tokens);
        }));
    ASSIGN_OR_RETURN(pieces, rows.Texts());
    ASSIGN_OR_RETURN(ids, rows.Column(&Token::id, DType::kInt64));
    ASSIGN_OR_RETURN(splits, rows.Splits(DType::kInt64));
    return rows.Offsets(DType::kInt64, begins, ends);
  }
};

struct JoinWordPieces {
  static absl::StatusOr<Shape> Infer(const Shape& /*ids*/, const Shape& splits, const Shape& /*model*/) {
    return RowsOfSplits(splits);
  }
  static absl::Status Run(Context& context, const Tensor& ids, const Tensor& splits, const Tensor& file,
                          Tensor& out) {
    using enum WordPieceModel::Field;
    const FlatTable table = FlatTable::Root(BytesOf(file));
    const FlatVector<uint8_t> is_suffix = table.Vector<uint8_t>(kIsSuffix);
    return JoinRows(
        context, ids, splits, out, [&](int64_t begin, int64_t end, TextBudget& budget, std::string& text) {
          if (table.Scalar<uint8_t>(kHasVocabulary) == 0)
            return FailedPrecondition("the tokenizer was built without support_detokenization");
          for (int64_t i = begin; i < end; ++i) {
            const int32_t id = ids.data<int32_t>()[i];
            if (id < 0 || id >= is_suffix.size())
              return OutOfRange("there is no token ", id, " among ", is_suffix.size());
            const size_t before = text.size();
            text += is_suffix[id] != 0 ? (i == begin ? table.Bytes(kMarker) : "") : (i == begin ? "" : " ");
            text += table.StringAt(kVocabulary, id);
            RETURN_IF_ERROR(budget.Take(static_cast<int64_t>(text.size() - before)));
          }
          return absl::OkStatus();
        });
  }
};

}  // namespace

void RegisterFastWordPieceOps(OpRegistry& ops) {
  ops.Host<FastWordPiece>("FastWordpieceTokenizeWithOffsets");
  ops.Host<JoinWordPieces>("TFText>FastWordpieceDetokenize");
}

}  // namespace runnel::tokenizers
