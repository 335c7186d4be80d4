// The form of SentencePiece that TensorFlow Text made for phones. Its model is a FlatBuffer, and its answers
// are not always SentencePiece's own: it takes any model for a unigram one, and unknown text a byte at a
// time.
#include <algorithm>

#include "ops/tokenizers/double_array.h"
#include "ops/tokenizers/register.h"
#include "ops/tokenizers/sentencepiece.h"
#include "ops/tokenizers/tokens.h"

namespace runnel::tokenizers {
namespace {

absl::StatusOr<FlatTable> ConfigOf(const Tensor& file, int needed_field) {
  constexpr int kVersion = 0;
  const FlatTable table = FlatTable::Root(BytesOf(file));
  if (table.Scalar<int8_t>(kVersion) == 0 && table.Scalar<uint32_t>(needed_field) != 0) return table;
  return Invalid("the tokenizer's model is damaged, or of a later version");
}

struct FlatEncoder {
  enum Field : uint8_t {
    kFirstId = 1,
    kLastId,
    kUnknownId,
    kUnknownScore,
    kIdOffset,
    kPieces,
    kScores,
    kTrimsSpaces,
    kAddsSpace,
    kEscapesSpaces,
    kRules,
    kReplacements
  };

  static bool IsSpace(char letter) {
    return letter == ' ' || letter == '\t' || letter == '\r' || letter == '\n';
  }

  absl::StatusOr<std::string> Normalize(Context& context, std::string_view original) const {
    if (original.empty()) return "";
    const std::string given = (adds_space ? " " : "") + std::string(original);
    std::string text, spaced;
    text.reserve(given.size());
    TextBudget budget(context);
    size_t copied = 0;
    for (size_t i = 0; i < given.size();) {
      const Replacements::Match match = replacements.LongestAt(std::string_view(given).substr(i));
      if (match.length > 0) {
        RETURN_IF_ERROR(budget.Take(std::ssize(match.replacement) * int64_t{sizeof(Step)}));
        text.append(given, copied, i - copied) += match.replacement;
        copied = i + match.length;
      }
      i += std::max<size_t>(match.length, 1);
    }
    text.append(given, copied);
    spaced.reserve(2 * text.size());
    for (size_t i = 0, end = 0; i < text.size(); i = end) {
      for (end = i; end < text.size() && !IsSpace(text[end]);) ++end;
      spaced.append(text, i, end - i);
      if (end == text.size()) break;
      i = end++;
      while (trims_spaces && end < text.size() && IsSpace(text[end])) ++end;
      if (trims_spaces && end == text.size()) break;
      spaced += escapes_spaces ? kEscapedSpace : end - i > 1 ? " " : std::string_view(&text[i], 1);
    }
    return spaced;
  }

  // The last piece of the best path to a position.
  struct Step {
    float score = 0;
    int32_t id = -1;
    int32_t from = -1;
  };

  // The ids, last first.
  std::vector<int32_t> Encode(std::string_view text) const {
    std::vector<Step> best(text.size() + 1);
    for (int32_t i = 0; i < std::ssize(text); ++i) {
      const Step here = best[i];
      if (i > 0 && here.from < 0) continue;
      const auto offer = [&](size_t length, Step step) {
        if (Step& held = best[i + length]; held.from < 0 || held.score < step.score) held = step;
      };
      // Unknown bytes in a row make one token.
      if (unknown_id >= 0)
        offer(1, {here.score + unknown_score, unknown_id, here.id == unknown_id ? here.from : i});
      pieces.ForEachPrefix(text.substr(i), [&](size_t length, uint32_t id) {
        if (id < scores.size()) offer(length, {here.score + scores[id], static_cast<int32_t>(id), i});
      });
    }
    std::vector<int32_t> ids;
    ids.reserve(text.size() / 2);
    for (Step step = best.back(); step.from >= 0; step = best[step.from])
      ids.push_back(static_cast<int32_t>(step.id + (step.id == unknown_id ? 0 : id_offset)));
    return ids;
  }

  const FlatTable table;
  const DoubleArray pieces{table.Table(kPieces).Vector<uint32_t>(0)};
  const FlatVector<float> scores = table.Vector<float>(kScores);
  const Replacements replacements{DoubleArray(table.Table(kRules).Vector<uint32_t>(0)),
                                  table.Bytes(kReplacements)};
  const int32_t unknown_id = table.Scalar<int32_t>(kUnknownId, -1);
  const float unknown_score = table.Scalar<float>(kUnknownScore);
  const int64_t id_offset = table.Scalar<int32_t>(kIdOffset);
  const bool trims_spaces = table.Scalar<uint8_t>(kTrimsSpaces) != 0;
  const bool adds_space = table.Scalar<uint8_t>(kAddsSpace) != 0;
  const bool escapes_spaces = table.Scalar<uint8_t>(kEscapesSpaces) != 0;
};

// It never samples, whatever its two inputs for that say.
struct FastSentencePiece {
  static constexpr bool kMakesOwnOutputs = true;

  static FastSentencePiece Parse(NodeSpec& node) {
    Require(node.Type("out_type") == DType::kInt32 && node.Type("Tsplits") == DType::kInt32,
            "out_type and Tsplits must be int32");
    return {};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*model*/, const Shape& texts,
                                                  Operands /*options*/) {
    return TokenShapes(texts, 2, 1);
  }
  static absl::Status Run(Context& context, const Tensor& file, const Tensor& texts, Inputs options,
                          Tensor& ids, Tensor& splits) {
    ASSIGN_OR_RETURN(const Framing framing, Framing::Of(options.last(3)));
    ASSIGN_OR_RETURN(const FlatTable table, ConfigOf(file, FlatEncoder::kPieces));
    const FlatEncoder encoder{table};
    const auto split = [&](int64_t /*index*/, std::string_view text, TokenList& tokens) {
      const absl::StatusOr<std::string> normalized = encoder.Normalize(context, text);
      if (!normalized.ok()) return tokens.Fail(normalized.status());
      std::vector<int32_t> row = encoder.Encode(*normalized);
      std::reverse(row.begin(), row.end());
      framing.Apply(row, table.Scalar<int32_t>(FlatEncoder::kFirstId),
                    table.Scalar<int32_t>(FlatEncoder::kLastId));
      for (const int32_t id : row) tokens.Add({id});
    };
    ASSIGN_OR_RETURN(const TokenRows rows, TokenRows::Of(context, texts, 50, split));
    ASSIGN_OR_RETURN(ids, rows.Column(&Token::id, DType::kInt32));
    ASSIGN_OR_RETURN(splits, rows.Splits(DType::kInt32));
    return absl::OkStatus();
  }
};

struct JoinFastSentencePieces {
  enum Field : uint8_t { kIdOffset = 1, kPieces, kDropsFirstSpace = 5 };

  static absl::StatusOr<Shape> Infer(const Shape& /*model*/, const Shape& /*ids*/, const Shape& splits) {
    return RowsOfSplits(splits);
  }
  static absl::Status Run(Context& context, const Tensor& file, const Tensor& ids, const Tensor& splits,
                          Tensor& out) {
    ASSIGN_OR_RETURN(const FlatTable table, ConfigOf(file, kPieces));
    return JoinRows(
        context, ids, splits, out, [&](int64_t begin, int64_t end, TextBudget& budget, std::string& text) {
          for (int64_t i = begin; i < end; ++i) {
            const int64_t index = IntAt(ids, i) - table.Scalar<int32_t>(kIdOffset);
            if (index < 0 || index >= table.StringCount(kPieces))
              return Invalid("there is no token ", IntAt(ids, i));
            std::string_view piece = table.StringAt(kPieces, index);
            if (i == begin && piece.starts_with(' ') && table.Scalar<uint8_t>(kDropsFirstSpace) != 0)
              piece.remove_prefix(1);
            RETURN_IF_ERROR(budget.Take(std::ssize(piece)));
            text += piece.substr(0, piece.find('\0'));
          }
          return absl::OkStatus();
        });
  }
};

}  // namespace

void RegisterFastSentencePieceOps(OpRegistry& ops) {
  ops.Host<FastSentencePiece>("TFText>FastSentencepieceTokenize");
  ops.Host<JoinFastSentencePieces>("TFText>FastSentencepieceDetokenize");
}

}  // namespace runnel::tokenizers
