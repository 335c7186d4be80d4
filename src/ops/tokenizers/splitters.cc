// Splitting texts without a vocabulary: at a pattern, at white space, between scripts, or into bytes.
#include <unicode/uchar.h>
#include <unicode/uscript.h>

#include <algorithm>
#include <mutex>

#include "formats/flat_buffer.h"
#include "formats/utf8.h"
#include "ops/array/ragged/splits.h"
#include "ops/text/pattern.h"
#include "ops/tokenizers/register.h"
#include "ops/tokenizers/tokens.h"

namespace runnel::tokenizers {
namespace {

void AddSpan(TokenList& tokens, std::string_view text, size_t begin, size_t end) {
  tokens.Add({0, static_cast<int32_t>(begin), static_cast<int32_t>(end)}, text.substr(begin, end - begin));
}

// The pattern's first group is the delimiter, and becomes a token too if `kept` matches all of it.
class Delimiters {
 public:
  static absl::StatusOr<std::shared_ptr<const Delimiters>> Of(std::string_view delimiter,
                                                              std::string_view kept) {
    auto made = std::make_shared<Delimiters>();
    made->texts_ = {std::string(delimiter), std::string(kept)};
    ASSIGN_OR_RETURN(made->pattern_, CompilePattern(delimiter));
    ASSIGN_OR_RETURN(made->kept_, CompilePattern(kept));
    // Python puts the whole pattern in a group. RE2 is several times faster when it need not find one.
    const bool is_one_group = delimiter.starts_with('(') && delimiter.ends_with(')') &&
                              !delimiter.starts_with("(?") &&
                              CompilePattern(delimiter.substr(1, delimiter.size() - 2)).ok();
    made->group_ = is_one_group ? 0 : 1;
    return made;
  }

  bool AreOf(std::string_view delimiter, std::string_view kept) const {
    return texts_.first == delimiter && texts_.second == kept;
  }

  void Split(const Context& context, std::string_view text, TokenList& tokens) const {
    text = text.substr(0, text.find('\0'));  // As in TensorFlow Text.
    size_t done = 0;
    re2::StringPiece groups[2];
    // Each search starts a text of its own, in which ^ matches.
    for (re2::StringPiece rest(text.data(), text.size());
         group_ <= pattern_->NumberOfCapturingGroups() &&
         pattern_->Match(rest, 0, rest.size(), RE2::UNANCHORED, groups, group_ + 1);) {
      const size_t end = groups[0].end() - text.data();
      const re2::StringPiece delimiter = groups[group_].data() != nullptr ? groups[group_] : groups[0];
      const size_t begin = delimiter.data() - text.data();
      // TensorFlow Text would find that same match for ever.
      if (end == done)
        return tokens.Fail(Invalid("the pattern ", Quoted(texts_.first), " matches the empty text"));
      if (begin > done) AddSpan(tokens, text, done, begin);
      if (!texts_.second.empty() && RE2::FullMatch(delimiter, *kept_))
        AddSpan(tokens, text, begin, begin + delimiter.size());
      rest.remove_prefix(end - std::exchange(done, end));
      if (absl::Status stop = context.CheckInterrupt(); !stop.ok()) return tokens.Fail(stop);
    }
    if (done < text.size()) AddSpan(tokens, text, done, text.size());
  }

 private:
  std::pair<std::string, std::string> texts_;
  Pattern pattern_, kept_;
  int group_ = 1;
};

struct RegexSplit {
  static constexpr bool kMakesOwnOutputs = true;
  // The patterns are inputs, but nearly always the same.
  struct Latest {
    std::mutex mutex;
    std::shared_ptr<const Delimiters> delimiters;
  };
  std::shared_ptr<Latest> latest = std::make_shared<Latest>();

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& texts, Operands /*patterns*/) {
    return TokenShapes(texts, 4, 3);
  }
  absl::StatusOr<std::shared_ptr<const Delimiters>> Compiled(Inputs patterns) const {
    ASSIGN_OR_RETURN(const std::string_view delimiter, ScalarString(patterns[0], "the delimiters' pattern"));
    ASSIGN_OR_RETURN(const std::string_view kept, ScalarString(patterns[1], "the kept delimiters' pattern"));
    const std::lock_guard lock(latest->mutex);
    if (latest->delimiters == nullptr || !latest->delimiters->AreOf(delimiter, kept)) {
      ASSIGN_OR_RETURN(latest->delimiters, Delimiters::Of(delimiter, kept));
    }
    return latest->delimiters;
  }
  absl::Status Run(Context& context, const Tensor& texts, Inputs patterns, Tensor& words, Tensor& begins,
                   Tensor& ends, Tensor& splits) const {
    ASSIGN_OR_RETURN(const auto delimiters, Compiled(patterns));
    const auto split = [&](int64_t /*index*/, std::string_view text, TokenList& tokens) {
      delimiters->Split(context, text, tokens);
    };
    ASSIGN_OR_RETURN(const TokenRows rows, TokenRows::Of(context, texts, 50, split));
    ASSIGN_OR_RETURN(words, rows.Texts());
    ASSIGN_OR_RETURN(splits, rows.Splits(DType::kInt64));
    return rows.Offsets(DType::kInt64, begins, ends);
  }
};

// The second input has a bit for each code point, which says whether it is white space.
struct WhitespaceSplit {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& texts, const Shape& /*spaces*/) {
    return TokenShapes(texts, 4, 1);
  }
  static absl::Status Run(Context& context, const Tensor& texts, const Tensor& config, Tensor& words,
                          Tensor& splits, Tensor& begins, Tensor& ends) {
    ASSIGN_OR_RETURN(const std::string_view bits, ScalarString(config, "the set of spaces"));
    const auto split = [spaces = FlatVector<uint8_t>(bits)](int64_t /*index*/, std::string_view text,
                                                            TokenList& tokens) {
      size_t word = 0;
      for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
        const int32_t letter = NextCharacter(text, end);
        if (letter < 0 || (spaces[letter / 8] >> letter % 8 & 1) == 0) continue;
        // As in TensorFlow Text, a word keeps all but the last byte of a wide space.
        if (word < begin) AddSpan(tokens, text, word, end - 1);
        word = end;
      }
      if (word < text.size()) AddSpan(tokens, text, word, text.size());
    };
    ASSIGN_OR_RETURN(const TokenRows rows, TokenRows::Of(context, texts, 8, split));
    ASSIGN_OR_RETURN(words, rows.Texts());
    ASSIGN_OR_RETURN(splits, rows.Splits(DType::kInt64));
    return rows.Offsets(DType::kInt32, begins, ends);
  }
};

// Groups the code points of each row into words. Offsets count code points.
struct CodePointSplit {
  static constexpr bool kMakesOwnOutputs = true;
  bool by_script;
  bool keeps_spaces;

  static CodePointSplit Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {node.op().starts_with("UnicodeScript"), node.GetOr("keep_whitespace", false)};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*letters*/, const Shape& splits) {
    std::vector<Shape> shapes(4, Shape::OfRank(1));
    shapes.push_back(splits);
    return shapes;
  }
  // A word ends where this changes. Spaces that are dropped do not end a word of their own script.
  int GroupOf(int32_t letter, bool is_space) const {
    if (!by_script) return is_space ? 1 : 0;
    UErrorCode error = U_ZERO_ERROR;
    return 2 * uscript_getScript(letter, &error) + (keeps_spaces && is_space ? 1 : 0);
  }
  absl::Status Run(Context& context, const Tensor& letters, const Tensor& splits, Tensor& kept,
                   Tensor& word_splits, Tensor& begins, Tensor& ends, Tensor& row_splits) const {
    ASSIGN_OR_RETURN(const std::vector<Tensor> checked,
                     CheckedSplits(context, {&splits, 1}, {letters.size()}));
    const std::span<const int64_t> bounds = checked[0].values<int64_t>();
    ASSIGN_OR_RETURN(kept, context.Allocate(DType::kInt32, {letters.size()}));
    for (Tensor* list : {&word_splits, &begins, &ends}) {
      ASSIGN_OR_RETURN(*list, context.Allocate(DType::kInt64, {letters.size() + 1}));
    }
    ASSIGN_OR_RETURN(row_splits, context.Zeros(DType::kInt64, splits.shape()));
    int64_t count = 0, words = 0;
    for (size_t row = 0; row + 1 < bounds.size(); ++row) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      bool is_open = false;
      for (int64_t i = bounds[row], group = 0; i < bounds[row + 1]; ++i) {
        const int32_t letter = letters.data<int32_t>()[i];
        const bool is_space = u_isUWhiteSpace(letter) != 0;
        const int own = GroupOf(letter, is_space);
        is_open &= std::exchange(group, own) == own;
        if (is_space && !keeps_spaces) continue;
        if (!std::exchange(is_open, true)) {
          word_splits.mutable_data<int64_t>()[words] = count;
          begins.mutable_data<int64_t>()[words++] = i - bounds[row];
        }
        kept.mutable_data<int32_t>()[count++] = letter;
        ends.mutable_data<int64_t>()[words - 1] = i + 1 - bounds[row];
      }
      row_splits.mutable_data<int64_t>()[row + 1] = words;
    }
    word_splits.mutable_data<int64_t>()[words] = count;
    kept = RowsOf(kept, 0, count), begins = RowsOf(begins, 0, words), ends = RowsOf(ends, 0, words);
    ASSIGN_OR_RETURN(word_splits, NarrowSplits(context, RowsOf(word_splits, 0, words + 1), splits.dtype()));
    ASSIGN_OR_RETURN(row_splits, NarrowSplits(context, std::move(row_splits), splits.dtype()));
    return absl::OkStatus();
  }
};

struct ByteSplit {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& texts) { return TokenShapes(texts, 4, 1); }
  static absl::Status Run(Context& context, const Tensor& texts, Tensor& bytes, Tensor& splits,
                          Tensor& begins, Tensor& ends) {
    const auto split = [](int64_t /*index*/, std::string_view text, TokenList& tokens) {
      for (int32_t i = 0; i < std::ssize(text); ++i) tokens.Add({static_cast<uint8_t>(text[i]), i, i + 1});
    };
    ASSIGN_OR_RETURN(const TokenRows rows, TokenRows::Of(context, texts, 8, split));
    ASSIGN_OR_RETURN(bytes, rows.Column(&Token::id, DType::kUInt8));
    ASSIGN_OR_RETURN(splits, rows.Splits(DType::kInt64));
    return rows.Offsets(DType::kInt32, begins, ends);
  }
};

struct SplitAtOffsets {
  static constexpr bool kMakesOwnOutputs = true;

  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& texts, Operands /*offsets*/) {
    return TokenShapes(texts, 2, 1);
  }
  static absl::Status Run(Context& context, const Tensor& texts, const Tensor& begins, const Tensor& ends,
                          const Tensor& bounds, Tensor& words, Tensor& splits) {
    RETURN_IF_ERROR(CheckedSplits(context, {&bounds, 1}, {begins.size()}).status());
    if (begins.size() != ends.size() || bounds.size() != texts.size() + 1)
      return Invalid("each text needs one row of starts, and one of as many ends");
    const auto split = [&](int64_t row, std::string_view text, TokenList& tokens) {
      for (int64_t i = IntAt(bounds, row); i < IntAt(bounds, row + 1); ++i) {
        const int64_t begin = IntAt(begins, i), end = IntAt(ends, i);
        if (begin < 0 || begin > end || end > std::ssize(text))
          return tokens.Fail(Invalid("bytes ", begin, " to ", end, " are not within ", Quoted(text)));
        AddSpan(tokens, text, begin, end);
      }
    };
    ASSIGN_OR_RETURN(const TokenRows rows, TokenRows::Of(context, texts, 4, split));
    ASSIGN_OR_RETURN(words, rows.Texts());
    ASSIGN_OR_RETURN(splits, rows.Splits(DType::kInt64));
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterSplitterOps(OpRegistry& ops) {
  ops.Host<RegexSplit>("RegexSplitWithOffsets");
  ops.Host<WhitespaceSplit>("TFText>WhitespaceTokenizeWithOffsetsV2");
  ops.Host<CodePointSplit>("WhitespaceTokenizeWithOffsets");
  ops.Host<CodePointSplit>("UnicodeScriptTokenizeWithOffsets");
  ops.Host<ByteSplit>("TFText>ByteSplitWithOffsets");
  ops.Host<SplitAtOffsets>("TFText>ByteSplitByOffsets");
}

}  // namespace runnel::tokenizers
