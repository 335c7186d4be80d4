// Case, scripts and encodings, through ICU.
#include <unicode/locid.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/ucnv_cb.h>
#include <unicode/unistr.h>
#include <unicode/uscript.h>
#include <unicode/utf16.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "ops/array/ragged/splits.h"
#include "ops/text/register.h"
#include "ops/text/text.h"

namespace runnel {
namespace {

// ICU counts in int32_t, and a change of case can triple a length.
constexpr size_t kLongestText = INT32_MAX / 4;

absl::Status CheckLength(std::string_view text) {
  return text.size() <= kLongestText ? absl::OkStatus()
                                     : Invalid("a string of ", text.size(), " bytes is too long");
}

// Flips the case of the 26 letters from `first` on, and says whether all the bytes are ASCII.
bool FlipAscii(std::string& text, uint8_t first) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  constexpr uint64_t kHighBits = 0x80 * kOnes;
  uint64_t seen = 0;
  // Eight bytes at a time: each sum carries into a byte's high bit when the byte reaches that bound.
  const auto flip = [&](char* at, size_t count) {
    uint64_t word = 0;
    std::memcpy(&word, at, count);
    seen |= word;
    const uint64_t low = word & ~kHighBits;
    const uint64_t letters = (low + (0x80 - first) * kOnes) & ~(low + (0x80 - 26 - first) * kOnes) & ~word;
    word ^= (letters & kHighBits) >> 2;
    std::memcpy(at, &word, count);
  };
  size_t i = 0;
  for (; i + sizeof seen <= text.size(); i += sizeof seen) flip(&text[i], sizeof seen);
  for (; i < text.size(); ++i) flip(&text[i], 1);
  return (seen & kHighBits) == 0;
}

struct ChangeCase : KeepsShape {
  static constexpr bool kMakesOwnOutputs = true;
  bool upper;
  bool utf8;

  static ChangeCase Parse(NodeSpec& node) {
    return {{}, node.op() == "StringUpper", node.Choice("encoding", {"", "utf-8"}) == 1};
  }
  absl::Status Run(Context& context, Tensor input, Tensor& out) const {
    ASSIGN_OR_RETURN(out, MakeExclusive(context, std::move(input)));
    for (std::string& text : out.mutable_values<std::string>()) {
      if (FlipAscii(text, upper ? 'a' : 'A') || !utf8) continue;
      RETURN_IF_ERROR(CheckLength(text));
      icu::UnicodeString wide = icu::UnicodeString::fromUTF8(text);
      text.clear();
      (upper ? wide.toUpper(icu::Locale::getRoot()) : wide.toLower(icu::Locale::getRoot()))
          .toUTF8String(text);
    }
    return absl::OkStatus();
  }
};

struct UnicodeScript : KeepsShape {
  static absl::Status Run(Context& /*context*/, const Tensor& input, Tensor& out) {
    for (int64_t i = 0; i < input.size(); ++i) {
      UErrorCode error = U_ZERO_ERROR;
      const UScriptCode script = uscript_getScript(input.data<int32_t>()[i], &error);
      out.mutable_data<int32_t>()[i] = U_SUCCESS(error) ? script : USCRIPT_INVALID_CODE;
    }
    return absl::OkStatus();
  }
};

// What becomes of bytes or numbers that are no character.
struct ErrorPolicy {
  enum class Action : uint8_t { kFail, kReplace, kSkip };
  Action action;
  UChar32 replacement;
  bool replaces_controls;

  static ErrorPolicy Read(const NodeSpec& node) {
    const int64_t replacement = node.Int("replacement_char");
    Require(replacement >= 0 && replacement <= UCHAR_MAX_VALUE, "replacement_char ", replacement,
            " is outside Unicode");
    return {static_cast<Action>(node.Choice("errors", {"strict", "replace", "ignore"})),
            static_cast<UChar32>(replacement), node.GetOr("replace_control_characters", false)};
  }
};

// Reads characters from any encoding that ICU knows.
class Decoder {
 public:
  using Sink = FunctionRef<void(UChar32 character, int64_t offset)>;

  explicit Decoder(const NodeSpec& node)
      : encoding_(node.String("input_encoding")), policy_(ErrorPolicy::Read(node)) {
    // ICU would take other names for the paths of files to load.
    const bool is_plain =
        !encoding_.empty() && std::all_of(encoding_.begin(), encoding_.end(), [](char letter) {
          return absl::ascii_isalnum(letter) || letter == '-' || letter == '_' || letter == ':';
        });
    Require(is_plain && Open().isValid(), "the encoding ", Quoted(encoding_), " is not known");
    is_utf8_ = ucnv_getType(Open().getAlias()) == UCNV_UTF8;
  }

  // Gives `sink` the characters of each string, and calls `end` after each string.
  absl::Status Decode(const Tensor& strings, Sink sink, FunctionRef<absl::Status(int64_t)> end) const {
    const icu::LocalUConverterPointer converter = is_utf8_ ? icu::LocalUConverterPointer() : Open();
    bool malformed = false;
    if (!is_utf8_) {
      if (converter.isNull()) return Exhausted("there is no memory to decode ", encoding_);
      UErrorCode error = U_ZERO_ERROR;
      ucnv_setToUCallBack(converter.getAlias(), NoteError, &malformed, nullptr, nullptr, &error);
    }
    for (int64_t i = 0; i < strings.size(); ++i) {
      const std::string& text = strings.data<std::string>()[i];
      RETURN_IF_ERROR(CheckLength(text));
      if (!is_utf8_) ucnv_reset(converter.getAlias());
      for (int32_t at = 0; at < std::ssize(text);) {
        const int32_t offset = at;
        const UChar32 character = is_utf8_ ? NextUtf8(text, at) : Next(converter.getAlias(), text, at);
        const bool valid = !std::exchange(malformed, false) && character >= 0;
        if (!valid && policy_.action == ErrorPolicy::Action::kFail) {
          return Invalid(Quoted(text), " is not valid ", encoding_, " at byte ", offset);
        }
        if (valid && (character >= ' ' || !policy_.replaces_controls)) {
          sink(character, offset);
        } else if (policy_.action != ErrorPolicy::Action::kSkip) {
          sink(policy_.replacement, offset);
        }
      }
      RETURN_IF_ERROR(end(i));
    }
    return absl::OkStatus();
  }

 private:
  icu::LocalUConverterPointer Open() const {
    UErrorCode error = U_ZERO_ERROR;
    return icu::LocalUConverterPointer(ucnv_open(encoding_.c_str(), &error));
  }
  static void NoteError(const void* flag, UConverterToUnicodeArgs* args, const char* /*bytes*/,
                        int32_t /*count*/, UConverterCallbackReason reason, UErrorCode* error) {
    if (reason > UCNV_IRREGULAR) return;
    *static_cast<bool*>(const_cast<void*>(flag)) = true;
    *error = U_ZERO_ERROR;
    ucnv_cbToUWriteSub(args, 0, error);
  }
  // Both give a negative number for malformed bytes.
  static UChar32 NextUtf8(std::string_view text, int32_t& at) {
    UChar32 character = 0;
    U8_NEXT(text.data(), at, static_cast<int32_t>(text.size()), character);
    return character;
  }
  static UChar32 Next(UConverter* converter, std::string_view text, int32_t& at) {
    UErrorCode error = U_ZERO_ERROR;
    const char* source = text.data() + at;
    const UChar32 character = ucnv_getNextUChar(converter, &source, text.data() + text.size(), &error);
    at = static_cast<int32_t>(U_SUCCESS(error) ? source - text.data() : std::ssize(text));
    return U_SUCCESS(error) ? character : U_SENTINEL;
  }

  std::string encoding_;
  ErrorPolicy policy_;
  bool is_utf8_ = false;
};

struct Encoder {
  int unit_bytes;

  static Encoder Read(const NodeSpec& node) {
    return {1 << node.Choice("output_encoding", {"UTF-8", "UTF-16-BE", "UTF-32-BE"})};
  }
  void Append(UChar32 character, std::string& out) const {
    if (U_IS_SURROGATE(character) && unit_bytes != 2) character = 0xFFFD;
    if (unit_bytes == 1) {
      char bytes[U8_MAX_LENGTH];
      int32_t length = 0;
      U8_APPEND_UNSAFE(bytes, length, character);
      out.append(bytes, length);
    } else if (unit_bytes == 2 && !U_IS_BMP(character)) {
      Append(U16_LEAD(character), out);
      Append(U16_TRAIL(character), out);
    } else {
      for (int byte = unit_bytes - 1; byte >= 0; --byte) out += static_cast<char>(character >> 8 * byte);
    }
  }
};

// Gives row splits and characters, and for UnicodeDecodeWithOffsets the byte at which each starts.
struct UnicodeDecode {
  static constexpr bool kMakesOwnOutputs = true;
  Decoder decoder;
  DType splits_dtype;
  bool with_offsets;

  static UnicodeDecode Parse(NodeSpec& node) {
    const DType splits = node.Type("Tsplits");
    Require(kIndices.contains(splits), "row splits must be int32 or int64, not ", splits);
    return {Decoder(node), splits, node.op() == "UnicodeDecodeWithOffsets"};
  }
  absl::StatusOr<std::vector<Shape>> Infer(const Shape& input) const {
    std::vector<Shape> shapes(with_offsets ? 3 : 2, Shape::OfRank(1));
    shapes[0] = {AddDims(input.num_elements(), 1)};
    return shapes;
  }
  absl::Status Run(Context& context, const Tensor& input, Outputs outputs) const {
    int64_t most = 0;  // Every character has a byte of its own.
    for (const std::string& text : input.values<std::string>()) most += std::ssize(text);
    ASSIGN_OR_RETURN(Tensor splits, context.Zeros(DType::kInt64, {input.size() + 1}));
    ASSIGN_OR_RETURN(Tensor characters, context.Allocate(DType::kInt32, {most}));
    ASSIGN_OR_RETURN(Tensor offsets, context.Allocate(DType::kInt64, {with_offsets ? most : 0}));
    int64_t count = 0;
    const auto add = [&](UChar32 character, int64_t offset) {
      if (count == most) return;
      if (with_offsets) offsets.mutable_data<int64_t>()[count] = offset;
      characters.mutable_data<int32_t>()[count++] = character;
    };
    RETURN_IF_ERROR(decoder.Decode(input, add, [&](int64_t row) {
      splits.mutable_data<int64_t>()[row + 1] = count;
      return absl::OkStatus();
    }));
    ASSIGN_OR_RETURN(outputs[0], NarrowSplits(context, std::move(splits), splits_dtype));
    outputs[1] = characters.View({count});
    if (with_offsets) outputs[2] = offsets.View({count});
    return absl::OkStatus();
  }
};

struct UnicodeTranscode : KeepsShape {
  Decoder decoder;
  Encoder encoder;

  static UnicodeTranscode Parse(NodeSpec& node) { return {{}, Decoder(node), Encoder::Read(node)}; }
  absl::Status Run(Context& context, const Tensor& input, Tensor& out) const {
    auto* text = out.mutable_data<std::string>();
    TextBudget budget(context);
    return decoder.Decode(
        input, [&](UChar32 character, int64_t /*offset*/) { encoder.Append(character, *text); },
        [&](int64_t /*row*/) { return budget.Take(std::ssize(*text++)); });
  }
};

struct UnicodeEncode {
  Encoder encoder;
  ErrorPolicy policy;

  static UnicodeEncode Parse(NodeSpec& node) {
    node.Expect(1, kIndices);
    return {Encoder::Read(node), ErrorPolicy::Read(node)};
  }
  static absl::StatusOr<Shape> Infer(const Shape& values, const Shape& splits) {
    RETURN_IF_ERROR(WithRank(values, 1, "input_values").status());
    const int64_t count = DimOrUnknown(splits, 0);
    return Shape{count > 0 ? count - 1 : Shape::kUnknown};
  }
  absl::Status Run(Context& context, const Tensor& values, const Tensor& row_splits, Tensor& out) const {
    ASSIGN_OR_RETURN(const auto checked, CheckedSplits(context, {&row_splits, 1}, values.shape()));
    const auto* splits = checked[0].data<int64_t>();
    for (int64_t row = 0; row < out.size(); ++row) {
      std::string& text = out.mutable_data<std::string>()[row];
      for (int64_t i = splits[row]; i < splits[row + 1]; ++i) {
        const UChar32 character = values.data<int32_t>()[i];
        if (character >= 0 && character <= UCHAR_MAX_VALUE && !U_IS_SURROGATE(character)) {
          encoder.Append(character, text);
        } else if (policy.action == ErrorPolicy::Action::kReplace) {
          encoder.Append(policy.replacement, text);
        } else if (policy.action == ErrorPolicy::Action::kFail) {
          return Invalid(character, " is not a Unicode character");
        }
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterUnicodeOps(OpRegistry& ops) {
  for (const char* name : {"StringLower", "StringUpper"}) ops.Host<ChangeCase>(name, {.elementwise = true});
  ops.Host<UnicodeScript>("UnicodeScript", {.elementwise = true});
  for (const char* name : {"UnicodeDecode", "UnicodeDecodeWithOffsets"}) ops.Host<UnicodeDecode>(name);
  ops.Host<UnicodeTranscode>("UnicodeTranscode", {.elementwise = true});
  ops.Host<UnicodeEncode>("UnicodeEncode");
}

}  // namespace runnel
