// Reading a SentencePiece model, and normalising texts as it says.
#include <cfloat>

#include "absl/strings/str_format.h"
#include "formats/utf8.h"
#include "ops/tokenizers/sentencepiece.h"
#include "runnel/proto/sentencepiece.pb.h"

namespace runnel::tokenizers {
namespace {

// The rules are the trie's size, the trie, and the replacements.
absl::StatusOr<Normalizer> NormalizerFrom(const proto::SentencePieceModel::Normalizer& spec,
                                          bool space_is_suffix) {
  Normalizer normalizer{{},
                        spec.add_dummy_prefix(),
                        space_is_suffix,
                        spec.remove_extra_whitespaces(),
                        spec.escape_whitespaces()};
  const std::string_view rules = spec.rules();
  if (rules.empty()) return normalizer;
  const size_t size = FlatVector<uint32_t>(rules)[0];
  if (sizeof(uint32_t) + size > rules.size()) return Invalid("its normalisation rules are cut short");
  normalizer.replacements = {DoubleArray(FlatVector<uint32_t>(rules.substr(sizeof(uint32_t), size))),
                             rules.substr(sizeof(uint32_t) + size)};
  return normalizer;
}

absl::Status AddPiece(const proto::SentencePieceModel::Piece& given, SentencePieceModel& model) {
  using Type = SentencePieceModel::Type;
  constexpr size_t kLongestPiece = 8000;  // As in SentencePiece from 0.2 on.
  const auto id = static_cast<int32_t>(model.pieces.size());
  const auto& [text, score, type] = model.pieces.emplace_back(
      SentencePieceModel::Piece{given.text(), given.score(), static_cast<Type>(given.type())});
  const bool is_usable = type == Type::kNormal || type == Type::kUserDefined;
  if (text.empty() || text.size() > kLongestPiece ||
      !(is_usable || type == Type::kUnused ? model.ordinary_ids : model.reserved_ids)
           .emplace(text, id)
           .second)
    return Invalid("its piece ", Quoted(text), " is empty, too long or there twice");
  if (!std::isfinite(score)) return Invalid("its piece ", Quoted(text), " has the score ", score);
  if (type == Type::kUnknown && std::exchange(model.unknown_id, id) >= 0)
    return Invalid("it has two unknown pieces");
  if (type == Type::kUserDefined) model.user_defined.Add(text, id);
  if (is_usable && model.method == SentencePieceModel::Method::kUnigram) model.usable.Add(text, id);
  if (type == Type::kNormal) {
    model.lowest_score = std::min(model.lowest_score, score);
    model.highest_score = std::max(model.highest_score, score);
  }
  return absl::OkStatus();
}

absl::Status Fill(const proto::SentencePieceModel& file, SentencePieceModel& model) {
  const auto& trainer = file.trainer();
  model.method = static_cast<SentencePieceModel::Method>(trainer.kind());
  model.lowest_score = FLT_MAX, model.highest_score = FLT_MIN;
  for (const auto& piece : file.pieces()) RETURN_IF_ERROR(AddPiece(piece, model));
  if (model.unknown_id < 0) return Invalid("it has no unknown piece");
  if (trainer.byte_fallback()) model.byte_ids.emplace();
  for (int byte = 0; model.byte_ids && byte < std::ssize(*model.byte_ids); ++byte) {
    const int32_t id = (*model.byte_ids)[byte] = model.IdOf(absl::StrFormat("<0x%02X>", byte));
    if (model.pieces[id].type != SentencePieceModel::Type::kByte)
      return Invalid("it has no piece for the byte ", byte);
  }
  model.first_piece = trainer.bos_piece().empty() ? "<s>" : std::string_view(trainer.bos_piece());
  model.last_piece = trainer.eos_piece().empty() ? "</s>" : std::string_view(trainer.eos_piece());
  model.unknown_surface = trainer.unknown_surface();
  ASSIGN_OR_RETURN(model.normalizer, NormalizerFrom(file.normalizer(), trainer.treat_whitespace_as_suffix()));
  if (!file.denormalizer().rules().empty()) {
    ASSIGN_OR_RETURN(model.denormalizer, NormalizerFrom(file.denormalizer(), false));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Framing> Framing::Of(Inputs flags) {
  for (const Tensor& flag : flags)
    RETURN_IF_ERROR(ScalarInt(flag, "each of add_bos, add_eos and reverse").status());
  return Framing{*flags[0].data<bool>(), *flags[1].data<bool>(), *flags[2].data<bool>()};
}

void PrefixTree::Add(std::string_view key, int32_t id) {
  uint32_t node = 0;
  for (size_t i = 0; i < key.size(); ++i) {
    Child& child =
        edges_.try_emplace(EdgeOf(node, key[i]), Child{static_cast<uint32_t>(edges_.size() + 1), -1})
            .first.value();
    if (i + 1 == key.size()) child.id = id;
    node = child.node;
  }
}

size_t PrefixTree::LongestPrefix(std::string_view text) const {
  size_t longest = 0;
  if (!empty()) ForEachPrefix(text, [&](size_t length, int32_t /*id*/) { longest = length; });
  return longest;
}

absl::Status Normalizer::Apply(std::string_view text, const PrefixTree& kept, TextBudget& budget,
                               Normalized& out) const {
  constexpr int64_t kWorkingBytes = 20;  // For each byte, here and in the search for pieces.
  const auto match_at = [&](size_t position) -> Replacements::Match {
    const std::string_view rest = text.substr(position);
    if (const size_t length = kept.LongestPrefix(rest)) return {length, rest.substr(0, length)};
    if (const Replacements::Match match = replacements.LongestAt(rest); match.length > 0) return match;
    size_t length = 0;
    return NextCharacter(rest, length) < 0 ? Replacements::Match{1, "\uFFFD"}
                                           : Replacements::Match{length, rest.substr(0, length)};
  };
  const std::string_view space = escapes_spaces ? kEscapedSpace : " ";
  size_t position = 0;
  const auto add = [&](char letter) {
    for (const char byte : letter == ' ' ? space : std::string_view(&letter, 1)) {
      out.text += byte;
      out.origins.push_back(static_cast<int32_t>(position));
    }
  };
  out.text.clear(), out.origins.clear();
  while (trims_spaces && position < text.size() && match_at(position).replacement == " ")
    position += match_at(position).length;
  if (position == text.size()) return absl::OkStatus();
  if (adds_space && !space_is_suffix) add(' ');
  for (bool drops_spaces = trims_spaces; position < text.size();) {
    auto [length, letters] = match_at(position);
    RETURN_IF_ERROR(budget.Take(kWorkingBytes * std::ssize(letters)));
    while (drops_spaces && letters.starts_with(' ')) letters.remove_prefix(1);
    for (const char letter : letters) add(letter);
    if (!letters.empty()) drops_spaces = trims_spaces && letters.ends_with(' ');
    position += length;
    if (out.text.size() > INT32_MAX / 2) return Exhausted("a normalised text is too long");
  }
  while (trims_spaces && out.text.ends_with(space)) {
    out.text.resize(out.text.size() - space.size());
    position = out.origins[out.text.size()];
    out.origins.resize(out.text.size());
  }
  if (adds_space && space_is_suffix) add(' ');
  out.origins.push_back(static_cast<int32_t>(position));
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<SentencePieceModel>> SentencePieceModel::Read(const std::string& file) {
  auto parsed = std::make_shared<proto::SentencePieceModel>();
  auto model = std::make_shared<SentencePieceModel>();
  model->storage = parsed;
  RETURN_IF_ERROR(Within("the SentencePiece model", parsed->ParseFromString(file)
                                                        ? Fill(*parsed, *model)
                                                        : Invalid("it does not parse")));
  return model;
}

int32_t SentencePieceModel::IdOf(std::string_view text) const {
  for (const auto* ids : {&reserved_ids, &ordinary_ids}) {
    if (const auto found = ids->find(text); found != ids->end()) return found->second;
  }
  return unknown_id;
}

}  // namespace runnel::tokenizers
