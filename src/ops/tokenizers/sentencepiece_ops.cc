// The ops on a SentencePiece model, which is their first input.
#include "absl/strings/str_replace.h"
#include "formats/utf8.h"
#include "ops/tokenizers/register.h"
#include "ops/tokenizers/sentencepiece.h"
#include "ops/tokenizers/tokens.h"

namespace runnel::tokenizers {
namespace {

struct Spelled {
  Token token;
  std::string_view text;
};

// A model, with what an op says of the ends of its rows.
class Framed {
 public:
  static absl::StatusOr<Framed> Of(const Tensor& handle, Inputs flags) {
    Framed framed;
    ASSIGN_OR_RETURN(framed.model_, ObjectOf<SentencePieceModel>(handle));
    ASSIGN_OR_RETURN(framed.framing_, Framing::Of(flags));
    framed.first_ = framed.Named(framed.model().first_piece),
    framed.last_ = framed.Named(framed.model().last_piece);
    for (const auto& [is_added, piece] : {std::pair(framed.framing_.adds_first, framed.first_),
                                          std::pair(framed.framing_.adds_last, framed.last_)}) {
      if (is_added && piece.token.id == framed.model().unknown_id)
        return Invalid("the model has no piece ", Quoted(piece.text));
    }
    return framed;
  }

  const SentencePieceModel& model() const { return *model_; }
  Spelled Named(std::string_view text) const { return {{model_->IdOf(text)}, text}; }
  void Frame(std::vector<Spelled>& row) const { framing_.Apply(row, first_, last_); }

 private:
  std::shared_ptr<const SentencePieceModel> model_;
  Framing framing_{};
  Spelled first_, last_;
};

// Unknown pieces in a row make one token, or else a token for each byte, of which the last has their width.
std::vector<Spelled> TokensOf(const SentencePieceModel& model, const Normalized& normalized,
                              const Segments& segments) {
  std::vector<Spelled> row;
  row.reserve(segments.size() + 2);
  int32_t begin = 0;
  for (const auto& [id, end] : segments) {
    const std::string_view text = std::string_view(normalized.text).substr(begin, end - begin);
    const Token token = {id, normalized.origins[begin], normalized.origins[end]};
    if (id == model.unknown_id && model.byte_ids) {
      for (const char byte : text) {
        const int32_t byte_id = (*model.byte_ids)[static_cast<uint8_t>(byte)];
        row.push_back({{byte_id, token.begin, token.begin}, model.pieces[byte_id].text});
      }
      row.back().token.end = token.end;
    } else if (id == model.unknown_id && !row.empty() && row.back().token.id == id) {
      row.back() = {{id, row.back().token.begin, token.end},
                    {row.back().text.data(), row.back().text.size() + text.size()}};
    } else {
      row.push_back({token, text});
    }
    begin = end;
  }
  return row;
}

// After the texts come nbest_size and alpha, each a scalar or one for each text, and then the framing.
struct SentencePieceTokenize {
  static constexpr bool kMakesOwnOutputs = true;
  DType dtype;
  DType splits_dtype;
  bool ranks;  // A text then has a row for each of its best segmentations.
  bool gives_offsets;

  static SentencePieceTokenize Parse(NodeSpec& node) {
    Require((DType::kInt32 | DType::kString).contains(node.Type("out_type")) &&
                kIndices.contains(node.Type("Tsplits")),
            "out_type must be int32 or string, and Tsplits int32 or int64");
    return {node.Type("out_type"), node.Type("Tsplits"), node.Bool("return_nbest"),
            node.op().ends_with("WithOffsetsOp")};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& /*model*/, const Shape& texts,
                                           Operands /*options*/) const {
    return TokenShapes(ranks ? Shape::UnknownRank() : texts, gives_offsets ? 4 : 2, 1);
  }

  absl::Status Split(Context& context, const Framed& framed, std::string_view text, int64_t count,
                     double alpha, TokenList& tokens) const {
    const SentencePieceModel& model = framed.model();
    TextBudget budget(context);
    Normalized normalized;
    normalized.text.reserve(2 * text.size()), normalized.origins.reserve(2 * text.size());
    RETURN_IF_ERROR(model.normalizer.Apply(text, model.user_defined, budget, normalized));
    const auto add_row = [&](const Segments& segments) {
      std::vector<Spelled> row = TokensOf(model, normalized, segments);
      framed.Frame(row);
      for (const Spelled& piece : row) tokens.Add(piece.token, dtype == DType::kString ? piece.text : "");
    };
    if (ranks) {
      constexpr int64_t kMostRows = 1024;
      if (count < 1) return Invalid("nbest_size must be positive, but is ", count);
      ASSIGN_OR_RETURN(const auto ranked,
                       RankedSegments(context, model, normalized.text, std::min(count, kMostRows)));
      for (size_t i = 0; i < ranked.size(); ++i) {
        if (i > 0) tokens.EndRow();
        add_row(ranked[i].first);
      }
    } else if (count == 0 || count == 1) {
      add_row(BestSegments(model, normalized.text));
    } else {
      ASSIGN_OR_RETURN(const Segments sample, SampledSegments(context, model, normalized.text, count, alpha));
      add_row(sample);
    }
    return absl::OkStatus();
  }

  absl::Status Run(Context& context, const Tensor& handle, const Tensor& texts, const Tensor& counts,
                   const Tensor& alphas, Inputs flags, Tensor& pieces, Tensor& splits,
                   Outputs offsets) const {
    ASSIGN_OR_RETURN(const Framed framed, Framed::Of(handle, flags));
    for (const Tensor* option : {&counts, &alphas}) {
      if (option->rank() > 0 && option->size() != texts.size())
        return Invalid("nbest_size and alpha must be scalars, or have a value for each text");
    }
    const auto split = [&](int64_t i, std::string_view text, TokenList& tokens) {
      tokens.Fail(Split(context, framed, text, IntAt(counts, counts.rank() > 0 ? i : 0),
                        RealAt(alphas, alphas.rank() > 0 ? i : 0), tokens));
    };
    ASSIGN_OR_RETURN(const TokenRows rows, TokenRows::Of(context, texts, 60, split));
    ASSIGN_OR_RETURN(pieces, dtype == DType::kString ? rows.Texts() : rows.Column(&Token::id, dtype));
    ASSIGN_OR_RETURN(splits, rows.Splits(splits_dtype));
    return gives_offsets ? rows.Offsets(DType::kInt64, offsets[0], offsets[1]) : absl::OkStatus();
  }
};

absl::StatusOr<std::string_view> PieceText(const SentencePieceModel& model, int64_t id) {
  if (id < 0 || id >= std::ssize(model.pieces))
    return OutOfRange("there is no piece ", id, " among ", model.pieces.size());
  return model.pieces[id].text;
}

// Each byte that is part of no character becomes U+FFFD.
void AppendMended(std::string_view bytes, std::string& text) {
  for (size_t length = 0; !bytes.empty(); bytes.remove_prefix(length)) {
    length = CharacterLength(bytes);
    text += IsUtf8(bytes.substr(0, length)) ? bytes.substr(0, length) : "\uFFFD";
  }
}

absl::Status Decode(const SentencePieceModel& model, const std::vector<Spelled>& row, TextBudget& budget,
                    std::string& text) {
  using Type = SentencePieceModel::Type;
  std::string bytes;
  for (auto [token, piece] : row) {
    const Type type = model.pieces[token.id].type;
    RETURN_IF_ERROR(budget.Take(std::ssize(piece) + std::ssize(model.unknown_surface)));
    if (type == Type::kByte && model.byte_ids) {
      bytes += static_cast<char>(std::find(model.byte_ids->begin(), model.byte_ids->end(), token.id) -
                                 model.byte_ids->begin());
      continue;
    }
    AppendMended(std::exchange(bytes, {}), text);
    if (type == Type::kUnknown) {
      text += piece == model.pieces[token.id].text ? model.unknown_surface : piece;
    } else if (type != Type::kControl) {
      if (text.empty() && (model.normalizer.adds_space || model.normalizer.trims_spaces) &&
          piece.starts_with(kEscapedSpace))
        piece.remove_prefix(kEscapedSpace.size());
      text += absl::StrReplaceAll(ToAbsl(piece), {{ToAbsl(kEscapedSpace), " "}});
    }
  }
  AppendMended(bytes, text);
  if (!model.denormalizer) return absl::OkStatus();
  Normalized plain;
  RETURN_IF_ERROR(model.denormalizer->Apply(text, {}, budget, plain));
  text = std::move(plain.text);
  return absl::OkStatus();
}

struct SentencePieceDetokenize {
  static SentencePieceDetokenize Parse(NodeSpec& node) {
    node.Expect(1, DType::kInt32 | DType::kString);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& /*model*/, const Shape& /*pieces*/, const Shape& splits,
                                     Operands /*flags*/) {
    return RowsOfSplits(splits);
  }
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& pieces, const Tensor& splits,
                          Inputs flags, Tensor& out) {
    ASSIGN_OR_RETURN(const Framed framed, Framed::Of(handle, flags));
    return JoinRows(context, pieces, splits, out,
                    [&](int64_t begin, int64_t end, TextBudget& budget, std::string& text) -> absl::Status {
                      std::vector<Spelled> row;
                      for (int64_t i = begin; i < end; ++i) {
                        ASSIGN_OR_RETURN(const std::string_view piece,
                                         pieces.dtype() == DType::kString
                                             ? std::string_view(pieces.data<std::string>()[i])
                                             : PieceText(framed.model(), IntAt(pieces, i)));
                        row.push_back(framed.Named(piece));
                      }
                      framed.Frame(row);
                      return Decode(framed.model(), row, budget, text);
                    });
  }
};

struct SentencePieceCount {
  static absl::StatusOr<Shape> Infer(const Shape& /*model*/) { return Shape{}; }
  static absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor& out) {
    ASSIGN_OR_RETURN(const auto model, ObjectOf<SentencePieceModel>(handle));
    *out.mutable_data<int32_t>() = static_cast<int32_t>(model->pieces.size());
    return absl::OkStatus();
  }
};

// From ids to pieces, or back.
struct SentencePieceLookup {
  static absl::StatusOr<Shape> Infer(const Shape& /*model*/, const Shape& keys) { return keys; }
  static absl::Status Run(Context& context, const Tensor& handle, const Tensor& keys, Tensor& out) {
    ASSIGN_OR_RETURN(const auto model, ObjectOf<SentencePieceModel>(handle));
    TextBudget budget(context);
    for (int64_t i = 0; i < keys.size(); ++i) {
      if (keys.dtype() == DType::kString) {
        out.mutable_data<int32_t>()[i] = model->IdOf(keys.data<std::string>()[i]);
        continue;
      }
      ASSIGN_OR_RETURN(out.mutable_data<std::string>()[i], PieceText(*model, IntAt(keys, i)));
      RETURN_IF_ERROR(budget.Take(std::ssize(out.data<std::string>()[i])));
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterSentencePieceOps(OpRegistry& ops) {
  // They may sample.
  for (const char* name : {"SentencepieceTokenizeOp", "SentencepieceTokenizeWithOffsetsOp"})
    ops.Host<SentencePieceTokenize>(name, {.effect = Effect::kReads});
  ops.Host<SentencePieceDetokenize>("SentencepieceDetokenizeOp");
  ops.Host<SentencePieceCount>("SentencepieceVocabSizeOp");
  for (const char* name : {"SentencepieceIdToStringOp", "SentencepieceStringToIdOp"})
    ops.Host<SentencePieceLookup>(name);
}

}  // namespace runnel::tokenizers
