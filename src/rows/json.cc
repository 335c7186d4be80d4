// Rows of JSON. An object's members are its cells, and any other value is the one cell of its row.
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/status.h"
#include "rows/formats.h"
#include "rows/text.h"
#include "runnel/extend/function_ref.h"

namespace runnel::rows {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

// The position of the quote that closes the string at `at`, or one at or past the end.
size_t ClosingQuote(std::string_view text, size_t at) {
  while (at < text.size() && (at = FindAny<'"', '\\'>(text, at + 1)) < text.size() && text[at] == '\\') ++at;
  return at;
}

// The length of the list or object that `text` starts with, or 0 if it is not closed.
size_t BracketedLength(std::string_view text) {
  int64_t depth = 0;
  for (size_t at = 0; (at = FindAny<'"', '[', ']', '{', '}'>(text, at)) < text.size(); ++at) {
    if (text[at] == '"') {
      at = ClosingQuote(text, at);
    } else if ((depth += text[at] == '[' || text[at] == '{' ? 1 : -1) == 0) {
      return at + 1;
    }
  }
  return 0;
}

absl::Status CheckJson(std::string_view text) {
  constexpr unsigned kFlags = rapidjson::kParseNumbersAsStringsFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseValidateEncodingFlag | rapidjson::kParseIterativeFlag;
  rapidjson::MemoryStream stream(text.data(), text.size());
  rapidjson::BaseReaderHandler<> nothing;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, nothing);
  if (result.IsError())
    return Invalid("not JSON: at letter ", result.Offset() + 1, ": ",
                   rapidjson::GetParseError_En(result.Code()));
  return stream.Tell() == text.size() ? absl::OkStatus() : Invalid("not JSON: it holds a zero byte");
}

// Gives the key and the text of each member of an object that has passed CheckJson.
void ForEachMember(std::string_view object,
                   FunctionRef<void(std::string_view key, std::string_view value)> visit) {
  for (size_t at = 0; (at = object.find('"', at)) != std::string_view::npos;) {
    const std::string_view key = object.substr(at, ClosingQuote(object, at) + 1 - at);
    at = object.find_first_not_of(" \t\r\n:", at + key.size());
    const std::string_view rest = object.substr(at);
    const size_t length = rest[0] == '"'                     ? ClosingQuote(rest, 0) + 1
                          : rest[0] == '[' || rest[0] == '{' ? BracketedLength(rest)
                                                             : FindAny<',', '}', ' ', '\t', '\r', '\n'>(rest);
    const bool is_plain = key.find('\\') == std::string_view::npos;
    visit(is_plain ? key.substr(1, key.size() - 2) : std::string_view(PlainText(key)),
          rest.substr(0, length));
    at += length;
  }
}

class JsonReader final : public StreamReader {
 public:
  using StreamReader::StreamReader;

  absl::Status Start() {
    constexpr size_t kLookahead = 1 << 20;
    ASSIGN_OR_RETURN(const std::string_view start, source_.stream().Peek(kLookahead));
    const std::string_view text = ToStd(absl::StripLeadingAsciiWhitespace(ToAbsl(start)));
    const std::string_view first = text.substr(0, BracketedLength(text));
    const size_t second = text.find_first_not_of(kJsonSpace, 1);
    is_list_ = text.starts_with('[') && second != std::string_view::npos && text[second] == '{' &&
               !text.substr(second).starts_with(R"({"b64")");
    spans_lines_ =
        is_list_ || (first.find_first_of("\r\n") != std::string_view::npos && CheckJson(first).ok());
    ASSIGN_OR_RETURN(const std::vector<Record> sample, Sample());
    line_ = 1;
    list_ = List::kBefore;
    HashSet<std::string> seen;
    int64_t objects = 0;
    for (const Record& record : sample) {
      if (!record.bytes.starts_with('{')) continue;
      ++objects;
      if (!CheckJson(record.bytes).ok()) continue;
      ForEachMember(record.bytes, [&](std::string_view key, std::string_view /*value*/) {
        if (seen.emplace(key).second) columns_.emplace_back(key);
      });
    }
    has_objects_ = 2 * objects >= std::ssize(sample) && columns_ != std::vector<std::string>{"b64"};
    if (!has_objects_) columns_ = {""};
    traits_ = {
        .is_typed = true, .is_open = has_objects_, .is_empty = sample.empty() && start.size() < kLookahead};
    return absl::OkStatus();
  }

  absl::Status Select(const std::vector<int>& used, const std::vector<int>& /*numeric*/) override {
    index_ = ColumnIndex(columns_, used);
    return absl::OkStatus();
  }

  absl::Status Split(const Record& record, Cells& out) const override {
    const auto cell_of = [](std::string_view value) {
      return Cell{value == "null" ? Cell::Kind::kEmpty : Cell::Kind::kJson, value};
    };
    out.cells.assign(columns_.size(), has_objects_ ? Cell() : cell_of(record.bytes));
    if (has_objects_ && !record.bytes.starts_with('{'))
      return Invalid("it is not a JSON object, as the other rows are");
    RETURN_IF_ERROR(CheckJson(record.bytes));
    if (!has_objects_) return absl::OkStatus();
    absl::Status repeated;
    ForEachMember(record.bytes, [&](std::string_view key, std::string_view value) {
      const int column = index_.Find(key);
      if (column < 0) return;
      if (!out.cells[column].bytes.empty()) repeated = Invalid("it has the key ", key, " twice");
      out.cells[column] = cell_of(value);
    });
    return repeated;
  }

 private:
  enum class List : uint8_t { kBefore, kWithin, kAfter };

  absl::StatusOr<Frame> Next(std::string_view bytes, bool is_last) override {
    if (spans_lines_) return NextSpanning(bytes, is_last);
    const std::string_view text = bytes.substr(0, FindAny<'\n', '\r'>(bytes));
    const size_t length = LineLength(bytes, text.size(), is_last);
    if (length == 0) return Frame();
    return Frame{length, !IsBlank(text), {ToStd(absl::StripAsciiWhitespace(ToAbsl(text))), line_++}};
  }

  // Without lines to go by, nothing shows where a broken row ends, so it ends the file.
  absl::StatusOr<Frame> NextSpanning(std::string_view bytes, bool is_last) {
    Frame frame{.length = 1};
    const bool takes_rows = !is_list_ || list_ == List::kWithin;
    if (takes_rows && (bytes[0] == '{' || bytes[0] == '[')) {
      frame.length = BracketedLength(bytes);
      if (frame.length == 0)
        return is_last ? absl::StatusOr<Frame>(Invalid("line ", line_, ": a bracket is not closed"))
                       : Frame();
      frame = {frame.length, true, {bytes.substr(0, frame.length), line_}};
    } else if (is_list_ && list_ != List::kAfter && bytes[0] == (list_ == List::kBefore ? '[' : ']')) {
      // The list's own bracket.
    } else if (kJsonSpace.find(bytes[0]) == std::string_view::npos && (bytes[0] != ',' || !takes_rows)) {
      return Invalid("line ", line_, ": not JSON: a row does not start here");
    }
    // A list that is cut short must not pass for a whole one.
    const bool closes = !frame.is_record && bytes[0] == ']';
    if (is_list_ && list_ != List::kAfter && !closes && frame.length == bytes.size())
      return is_last ? absl::StatusOr<Frame>(Invalid("line ", line_, ": the list is not closed")) : Frame();
    if (!frame.is_record && bytes[0] == '[') list_ = List::kWithin;
    if (closes) list_ = List::kAfter;
    line_ += std::count(bytes.begin(), bytes.begin() + frame.length, '\n');
    return frame;
  }

  bool is_list_ = false;
  bool spans_lines_ = false;
  bool has_objects_ = true;
  List list_ = List::kBefore;
  int64_t line_ = 1;
  ColumnIndex index_;
};

}  // namespace

ColumnIndex::ColumnIndex(const std::vector<std::string>& columns, const std::vector<int>& used) {
  for (const std::string& name : columns) exact_[name] = -1;
  for (const int column : used)
    exact_[columns[column]] = folded_[absl::AsciiStrToLower(columns[column])] = column;
  // Where the first records have both spellings, they are two columns.
  for (const std::string& name : columns) {
    const auto same = folded_.find(absl::AsciiStrToLower(name));
    if (same != folded_.end() && exact_[name] < 0) folded_.erase(same);
  }
}

int ColumnIndex::Find(std::string_view key) const {
  if (const auto found = exact_.find(key); found != exact_.end()) return found->second;
  const auto found = folded_.find(absl::AsciiStrToLower(ToAbsl(key)));
  return found == folded_.end() ? -1 : found->second;
}

ReaderOr OpenJson(Source source) {
  auto reader = std::make_unique<JsonReader>(std::move(source));
  RETURN_IF_ERROR(reader->Start());
  return std::unique_ptr<Reader>(std::move(reader));
}

}  // namespace runnel::rows
