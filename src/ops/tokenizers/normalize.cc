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

// What the fast BERT normaliser puts in the place of each character.
struct BertRules {
  enum Field : uint8_t { kTrie = 1, kEntryOfZero, kPool };

  // Calls replace(begin, end, replacement) for each character that changes, until that gives false.
  template <class Replace>
  void ForEachChange(std::string_view text, const Replace& replace) const {
    // An entry has a length, a position in the pool, and whether it differs from the character.
    constexpr uint32_t kLengthBits = 6, kDiffers = 1 << 30;
    for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
      const int32_t letter = NextCharacter(text, end);
      uint32_t node = DoubleArray::kRoot, entry = entry_of_zero;
      if (letter != 0)
        entry = trie.Follow(node, {&text[begin], end - begin}) ? trie.ValueAt(node).value_or(0) : 0;
      if ((entry & kDiffers) == 0) continue;
      const size_t position = std::min<size_t>((entry % kDiffers) >> kLengthBits, pool.size());
      if (!replace(begin, end, pool.substr(position, entry % (1 << kLengthBits)))) return;
    }
  }

  absl::Status Apply(std::string_view text, TextBudget& budget, std::string& normalized) const {
    absl::Status room = budget.Take(std::ssize(text));
    normalized.reserve(text.size());
    size_t copied = 0;
    ForEachChange(text, [&](size_t begin, size_t end, std::string_view replacement) {
      normalized.append(text, copied, begin - copied) += replacement;
      copied = end;
      room.Update(budget.Take(std::ssize(replacement)));
      return room.ok();
    });
    normalized.append(text, copied);
    return room;
  }

  // Where in the text each normalised byte comes from, and then the text's end.
  void WriteOrigins(std::string_view text, int64_t* origins) const {
    size_t next = 0;
    ForEachChange(text, [&](size_t begin, size_t end, std::string_view replacement) {
      while (next < begin) *origins++ = static_cast<int64_t>(next++);
      origins = std::fill_n(origins, replacement.size(), begin);
      next = end;
      return true;
    });
    while (next <= text.size()) *origins++ = static_cast<int64_t>(next++);
  }

  const FlatTable table;
  const DoubleArray trie{table.Vector<uint32_t>(kTrie)};
  const std::string_view pool = table.Bytes(kPool);
  const uint32_t entry_of_zero = table.Scalar<uint32_t>(kEntryOfZero);
};

// The model is a FlatBuffer that gives each character's replacement. The offsets are those in the original of
// each byte of the result, and of its end.
struct FastBertNormalize {
  static constexpr bool kMakesOwnOutputs = true;
  bool gives_offsets;

  static FastBertNormalize Parse(NodeSpec& node) { return {node.Bool("get_offsets")}; }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& texts, const Shape& /*model*/) {
    std::vector<Shape> shapes = TokenShapes(texts, 3, 2);
    shapes[0] = texts;
    return shapes;
  }
  absl::Status Run(Context& context, const Tensor& texts, const Tensor& model, Tensor& out, Tensor& offsets,
                   Tensor& splits) const {
    const BertRules rules{FlatTable::Root(BytesOf(model))};
    if (rules.table.Bytes(BertRules::kTrie).empty()) return Invalid("the normaliser's model is damaged");
    const std::span<const std::string> given = texts.values<std::string>();
    size_t bytes = 0;
    for (const std::string& text : given) bytes += text.size();
    const double nanoseconds_each = 5 * static_cast<double>(bytes) / static_cast<double>(1 + given.size());
    ASSIGN_OR_RETURN(out, context.Allocate(DType::kString, texts.shape()));
    std::string* const normalized = out.mutable_data<std::string>();
    RETURN_IF_ERROR(TryParallelFor(context, texts.size(), nanoseconds_each, [&](int64_t begin, int64_t end) {
      TextBudget budget(context);
      for (int64_t i = begin; i < end; ++i) RETURN_IF_ERROR(rules.Apply(given[i], budget, normalized[i]));
      return absl::OkStatus();
    }));
    // There is an offset for each byte. A second pass writes them faster than the first could store them.
    ASSIGN_OR_RETURN(splits, context.Allocate(DType::kInt64, {texts.size() + 1}));
    auto* const bounds = splits.mutable_data<int64_t>();
    bounds[0] = 0;
    for (int64_t i = 0; i < texts.size(); ++i)
      bounds[i + 1] = gives_offsets ? bounds[i] + std::ssize(normalized[i]) + 1 : 0;
    ASSIGN_OR_RETURN(offsets, context.Allocate(DType::kInt64, {bounds[texts.size()]}));
    if (!gives_offsets) return absl::OkStatus();
    return TryParallelFor(context, texts.size(), nanoseconds_each, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        rules.WriteOrigins(given[i], offsets.mutable_data<int64_t>() + bounds[i]);
      return context.CheckInterrupt();
    });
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
