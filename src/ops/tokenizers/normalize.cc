// Unicode's normal forms, BERT's own, and the offsets that lead back to the original text.
#include <unicode/bytestream.h>
#include <unicode/edits.h>
#include <unicode/normalizer2.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/object.h"
#include "core/parallel.h"
#include "formats/utf8.h"
#include "ops/array/ragged/splits.h"
#include "ops/tokenizers/double_array.h"
#include "ops/tokenizers/register.h"
#include "ops/tokenizers/tokens.h"

namespace runnel::tokenizers {
namespace {

struct OffsetMap final : Object {
  static constexpr std::string_view kKind = "a map of offsets";
  std::string_view kind() const override { return kKind; }

  icu::Edits edits;
};

const icu::Normalizer2* NormalizerOf(const NodeSpec& node) {
  using icu::Normalizer2;
  constexpr std::pair<std::string_view, const Normalizer2* (*)(UErrorCode&)> kForms[] = {
      {"NFC", Normalizer2::getNFCInstance},
      {"NFD", Normalizer2::getNFDInstance},
      {"NFKC", Normalizer2::getNFKCInstance},
      {"NFKD", Normalizer2::getNFKDInstance}};
  UErrorCode error = U_ZERO_ERROR;
  const Normalizer2* normalizer = nullptr;
  if (node.op() == "CaseFoldUTF8") {
    normalizer = Normalizer2::getNFKCCasefoldInstance(error);
  } else {
    const std::string form = absl::AsciiStrToUpper(node.String("normalization_form"));
    for (const auto& [name, instance] : kForms) normalizer = name == form ? instance(error) : normalizer;
    Require(normalizer != nullptr || U_FAILURE(error) != 0,
            "the normal form must be NFC, NFD, NFKC or NFKD, not ", Quoted(form));
  }
  if (U_FAILURE(error) != 0) Throw(Internal("ICU has no such normal form: ", u_errorName(error)));
  return normalizer;
}

// Broken UTF-8 passes through.
struct NormalizeText {
  const icu::Normalizer2* normalizer;
  bool maps_offsets;

  static NormalizeText Parse(NodeSpec& node) {
    return {NormalizerOf(node), node.op() == "NormalizeUTF8WithOffsetsMap"};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& texts) const {
    return std::vector(maps_offsets ? 2 : 1, texts);
  }
  absl::Status Run(Context& context, const Tensor& texts, Tensor& out, Outputs maps) const {
    constexpr double kNanosecondsEach = 1000;
    return TryParallelFor(context, texts.size(), kNanosecondsEach, [&](int64_t begin, int64_t end) {
      TextBudget budget(context);
      for (int64_t i = begin; i < end; ++i) {
        const std::string& text = texts.data<std::string>()[i];
        if (text.size() > INT32_MAX)
          return Exhausted("a text of ", text.size(), " bytes is too long to normalise");
        const auto map = maps_offsets ? std::make_shared<OffsetMap>() : nullptr;
        std::string& normalized = out.mutable_data<std::string>()[i];
        icu::StringByteSink<std::string> sink(&normalized, static_cast<int32_t>(text.size()));
        UErrorCode error = U_ZERO_ERROR;
        normalizer->normalizeUTF8(0, text, sink, maps_offsets ? &map->edits : nullptr, error);
        if (U_FAILURE(error) != 0)
          return Invalid("cannot normalise ", Quoted(text), ": ", u_errorName(error));
        if (maps_offsets) maps[0].mutable_data<Handle>()[i] = map;
        RETURN_IF_ERROR(budget.Take(std::ssize(normalized)));
      }
      return absl::OkStatus();
    });
  }
};

// As in TensorFlow Text, an empty row of offsets takes no map.
struct FindSourceOffsets {
  static absl::StatusOr<Shape> Infer(const Shape& /*maps*/, const Shape& offsets, const Shape& /*splits*/) {
    return Shape{offsets.num_elements()};
  }
  static absl::Status Run(Context& context, const Tensor& maps, const Tensor& offsets, const Tensor& splits,
                          Tensor& out) {
    ASSIGN_OR_RETURN(const std::vector<Tensor> checked, CheckedSplits(context, {&splits, 1}, out.shape()));
    const std::span<const int64_t> bounds = checked[0].values<int64_t>();
    int64_t used = 0;
    for (size_t row = 0; row + 1 < bounds.size(); ++row) {
      if (bounds[row] == bounds[row + 1] || ++used > maps.size()) continue;
      ASSIGN_OR_RETURN(const auto map, ObjectOf<OffsetMap>(maps.View({}, used - 1)));
      icu::Edits::Iterator changes = map->edits.getFineChangesIterator();
      for (int64_t i = bounds[row]; i < bounds[row + 1]; ++i) {
        RETURN_IF_ERROR(context.CheckInterrupt());
        UErrorCode error = U_ZERO_ERROR;
        out.mutable_data<int64_t>()[i] =
            changes.sourceIndexFromDestinationIndex(static_cast<int32_t>(IntAt(offsets, i)), error);
      }
    }
    return used == maps.size()
               ? absl::OkStatus()
               : Invalid("there are ", maps.size(), " maps for ", used, " rows that have offsets");
  }
};

// The model is a FlatBuffer that gives each character's replacement. The offsets are those in the original of
// each byte of the result, and of its end.
struct FastBertNormalize {
  static constexpr bool kMakesOwnOutputs = true;
  enum Field : uint8_t { kTrie = 1, kEntryOfZero, kPool };
  bool gives_offsets;

  static FastBertNormalize Parse(NodeSpec& node) { return {node.Bool("get_offsets")}; }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& texts, const Shape& /*model*/) {
    std::vector<Shape> shapes = TokenShapes(texts, 3, 2);
    shapes[0] = texts;
    return shapes;
  }
  absl::Status Run(Context& context, const Tensor& texts, const Tensor& model, Tensor& out, Tensor& offsets,
                   Tensor& splits) const {
    // An entry has a length, a position in the pool, and whether it differs from the character.
    constexpr uint32_t kLengthBits = 6, kDiffers = 1 << 30;
    const FlatTable table = FlatTable::Root(BytesOf(model));
    if (table.Bytes(kTrie).empty()) return Invalid("the normaliser's model is damaged");
    const DoubleArray trie(table.Vector<uint32_t>(kTrie));
    const std::string_view pool = table.Bytes(kPool);
    const auto entry_of_zero = table.Scalar<uint32_t>(kEntryOfZero);
    ASSIGN_OR_RETURN(out, context.Allocate(DType::kString, texts.shape()));
    const auto normalize = [&](int64_t index, std::string_view text, TokenList& origins) {
      std::string& normalized = out.mutable_data<std::string>()[index];
      normalized.reserve(text.size());
      for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
        NextCharacter(text, end);
        std::string_view letter = text.substr(begin, end - begin);
        uint32_t node = DoubleArray::kRoot;
        const uint32_t entry = letter[0] == '\0'           ? entry_of_zero
                               : trie.Follow(node, letter) ? trie.ValueAt(node).value_or(0)
                                                           : 0;
        const bool differs = (entry & kDiffers) != 0;
        if (differs)
          letter = pool.substr(std::min<size_t>((entry % kDiffers) >> kLengthBits, pool.size()),
                               entry % (1 << kLengthBits));
        letter.size() == 1 ? normalized += letter[0] : normalized += letter;
        for (size_t i = 0; gives_offsets && i < letter.size(); ++i)
          origins.Add({static_cast<int32_t>(differs ? begin : begin + i)});
      }
      if (gives_offsets) origins.Add({static_cast<int32_t>(text.size())});
    };
    ASSIGN_OR_RETURN(const TokenRows rows, TokenRows::Of(context, texts, 10, normalize));
    ASSIGN_OR_RETURN(offsets, rows.Column(&Token::id, DType::kInt64));
    ASSIGN_OR_RETURN(splits, rows.Splits(DType::kInt64));
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterNormalizeOps(OpRegistry& ops) {
  for (const char* name : {"CaseFoldUTF8", "NormalizeUTF8"})
    ops.Host<NormalizeText>(name, {.elementwise = true});
  ops.Host<NormalizeText>("NormalizeUTF8WithOffsetsMap");
  ops.Host<FindSourceOffsets>("FindSourceOffsets");
  ops.Host<FastBertNormalize>("FastBertNormalize");
}

}  // namespace runnel::tokenizers
