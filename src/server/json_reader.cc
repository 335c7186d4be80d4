#include "server/json_reader.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <array>
#include <charconv>
#include <cstdlib>

#include "runnel/extend/status.h"

namespace runnel::server {
namespace {

// RapidJSON copies the streams that it knows. It reads this one in place, so that the handler can move it.
struct Cursor : rapidjson::StringStream {
  using rapidjson::StringStream::StringStream;
};

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }

const char* SkipBlanks(const char* at) {
  while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') ++at;
  return at;
}

// Returns where the number ends, or null for a form that is left to RapidJSON.
const char* ParseCommonNumber(const char* start, const char* limit, Json& token) {
  constexpr int kMostDigits = 18;  // That always fit an int64.
  const bool is_negative = *start == '-';
  const char* const digits = start + (is_negative ? 1 : 0);
  const char* end = digits;
  uint64_t whole = 0;
  for (; IsDigit(*end); ++end) whole = whole * 10 + (*end - '0');
  if (end == digits || end - digits > kMostDigits || (*digits == '0' && end - digits > 1)) return nullptr;
  if (*end != '.' && *end != 'e' && *end != 'E') {
    token.kind = Json::Kind::kInteger;
    token.integer = is_negative ? -static_cast<int64_t>(whole) : static_cast<int64_t>(whole);
    return end;
  }
  if (*end == '.' && !IsDigit(end[1])) return nullptr;
  token.kind = Json::Kind::kReal;
  const std::from_chars_result result = std::from_chars(start, limit, token.real);
  return result.ec == std::errc() ? result.ptr : nullptr;
}

Json ParseAnyNumber(const std::string& text) {
  const auto parses = [&](auto& value) {
    const std::from_chars_result result = std::from_chars(text.data(), text.data() + text.size(), value);
    return result.ec == std::errc() && *result.ptr == '\0';
  };
  Json token{.kind = Json::Kind::kInteger};
  if (parses(token.integer)) return token;
  token.kind = Json::Kind::kLargeInteger;
  if (parses(token.large_integer)) return token;
  return {.kind = Json::Kind::kReal, .real = std::strtod(text.c_str(), nullptr)};
}

}  // namespace

class JsonReader::Handler : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Handler> {
 public:
  Handler(JsonReader& reader, Cursor& cursor, const char* limit)
      : tokens_(reader.tokens_), strings_(reader.strings_), cursor_(cursor), limit_(limit) {}

  bool Null() { return Add({.kind = Json::Kind::kNull}); }
  bool Bool(bool value) { return Add({.kind = Json::Kind::kBool, .integer = value ? 1 : 0}); }
  bool RawNumber(const char* text, uint32_t size, bool /*copy*/) { return Add(ParseAnyNumber({text, size})); }
  bool String(const char* text, uint32_t size, bool /*copy*/) {
    Add({.kind = Json::Kind::kString, .size = size, .letters = strings_.data() + strings_.size()});
    strings_.append(text, size);
    return true;
  }
  bool StartObject() { return Open(Json::Kind::kObject); }
  bool EndObject(uint32_t size) { return Close(size); }
  bool StartArray() {
    if (!Open(Json::Kind::kArray)) return false;
    ReadLeadingNumbers();
    return true;
  }
  bool EndArray(uint32_t size) { return Close(size); }

 private:
  bool Add(const Json& token) {
    tokens_.push_back(token);
    return true;
  }
  bool Open(Json::Kind kind) {
    if (depth_ == kMaxDepth) return false;
    open_[depth_++] = tokens_.size();
    return Add({.kind = kind});
  }
  bool Close(uint32_t size) {
    const size_t start = open_[--depth_];
    tokens_[start].size += size;
    tokens_[start].descendants = tokens_.size() - start - 1;
    return true;
  }

  // Nearly all of a large request is arrays of plain numbers, and RapidJSON would scan each of those twice.
  // It goes on as if the array began after them.
  void ReadLeadingNumbers() {
    const size_t array = tokens_.size() - 1;
    const char* at = SkipBlanks(cursor_.src_);
    for (Json number{}; const char* end = ParseCommonNumber(at, limit_, number);) {
      const char* const separator = SkipBlanks(end);
      const char* const next = *separator == ',' ? SkipBlanks(separator + 1) : separator;
      if ((*separator == ',') == (*next == ']')) break;  // A fault, for RapidJSON to report.
      tokens_.push_back(number);
      at = next;
    }
    tokens_[array].size = tokens_.size() - array - 1;
    cursor_.src_ = at;
  }

  std::vector<Json>& tokens_;
  std::string& strings_;
  Cursor& cursor_;
  const char* limit_;
  std::array<size_t, kMaxDepth> open_;
  int depth_ = 0;
};

const Json* Json::Find(std::string_view key) const {
  if (!is(Kind::kObject)) return nullptr;
  for (const Json& candidate : *this) {
    if (candidate.text() == key) return &candidate.value();
  }
  return nullptr;
}

std::string_view Json::KindName() const {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"null", "a boolean", "an integer", "an integer", "a real number",
                                       "a string", "an array", "an object"});
  return kNames[static_cast<size_t>(kind)];
}

absl::Status JsonReader::Read(const std::string& text) {
  tokens_.clear();
  strings_.clear();
  strings_.reserve(text.size());  // Tokens point into it, so it must not move.
  Cursor cursor(text.c_str());
  if (text.starts_with("\xEF\xBB\xBF")) cursor.src_ += 3;
  Handler handler(*this, cursor, text.data() + text.size());
  const rapidjson::ParseResult result =
      rapidjson::Reader().Parse<rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag>(
          cursor, handler);
  if (result.Code() == rapidjson::kParseErrorTermination)
    return Invalid("the JSON is nested more than ", kMaxDepth, " deep");
  if (result.IsError())
    return Invalid("JSON Parse error: ", rapidjson::GetParseError_En(result.Code()),
                   " at offset: ", result.Offset());
  if (cursor.Tell() != text.size()) return Invalid("JSON Parse error: a NUL at offset: ", cursor.Tell());
  return absl::OkStatus();
}

}  // namespace runnel::server
