// CSV and its relatives, and plain lines. The first megabyte shows a table's layout.
#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "core/status.h"
#include "formats/csv_cells.h"
#include "formats/csv_layout.h"
#include "rows/formats.h"

namespace runnel::rows {
namespace {

constexpr size_t kLayoutSample = 1 << 20;
constexpr size_t kMostCells = 1 << 20;
// A quote that is not closed within so many bytes never is.
constexpr size_t kLongestQuoted = 16 << 20;

// A bit for each byte of text[begin, end), which are up to 64, that is `letter`.
uint64_t MaskOf(std::string_view text, size_t begin, size_t end, char letter) {
  constexpr uint64_t kEachByte = 0x0101010101010101, kLowBits = 0x7f * kEachByte;
  uint64_t mask = 0;
  if (end - begin < sizeof(uint64_t)) {
    for (size_t at = begin; at < end; ++at) mask |= uint64_t{text[at] == letter} << (at - begin);
    return mask;
  }
  for (size_t next = begin; next < end; next += sizeof(uint64_t)) {
    const size_t at = std::min(next, end - sizeof(uint64_t));
    uint64_t word = 0;
    std::memcpy(&word, text.data() + at, sizeof(word));
    word ^= static_cast<uint8_t>(letter) * kEachByte;
    const uint64_t zeros = ~(((word & kLowBits) + kLowBits) | word | kLowBits);
    mask |= ((zeros >> 7) * 0x0102040810204080 >> 56) << (at - begin);
  }
  return mask;
}

class TableReader final : public StreamReader {
 public:
  using StreamReader::StreamReader;

  absl::Status Start(const CsvOptions& options, std::span<const CsvInput> wanted) {
    ASSIGN_OR_RETURN(std::string_view text, source_.stream().Peek(kLayoutSample + 1));
    is_sample_whole_ = text.size() <= kLayoutSample;
    // Whole lines, and at least a few.
    for (size_t size = kLayoutSample; !is_sample_whole_; size *= 2) {
      ASSIGN_OR_RETURN(text, source_.stream().Peek(size + 1));
      is_sample_whole_ = text.size() <= size;
      if (is_sample_whole_) break;
      text = text.substr(0, text.find_last_of("\r\n", size) + 1);
      if (std::count_if(text.begin(), text.end(), [](char c) { return c == '\n' || c == '\r'; }) >= 8) break;
    }
    sample_ = text;
    ASSIGN_OR_RETURN(const CsvLayout layout, CsvLayout::Find(sample_, options, wanted, kMostCells));
    first_ = scanner_ = layout.data;
    separator_ = first_.separator();
    filler_ = Cat(" \t\r\n", separator_);
    traits_ = {.is_ordered = true, .first_data = layout.has_row_names ? 1 : 0};
    is_spaced_out_ = IsSpacedOut(layout.headings);
    for (const CsvCell& heading : layout.headings) {
      const std::string name = CsvCell{heading.trimmed(), heading.is_quoted}.Unescaped();
      columns_.push_back(columns_.empty() && name.starts_with("# ") ? name.substr(2) : name);
    }
    has_header_ = !columns_.empty();
    MeasureWidth();
    line_ = first_.line();
    source_.stream().Consume(first_.size() > 0 ? first_.start() - sample_.data() : sample_.size());
    return absl::OkStatus();
  }

  absl::Status Select(const std::vector<int>& /*used*/, const std::vector<int>& numeric) override {
    if (sample_.find(separator_ == ',' ? '"' : ',') == std::string::npos) return absl::OkStatus();
    for (CsvRecords record = first_; record.size() > 0 && !has_decimal_commas_; record.Next()) {
      has_decimal_commas_ =
          record.size() >= columns_.size() && std::any_of(numeric.begin(), numeric.end(), [&](int column) {
            return ProvesDecimalCommas(record.cells()[column]);
          });
    }
    return absl::OkStatus();
  }

  absl::Status Split(const Record& record, Cells& out) const override {
    std::vector<Cell>& cells = out.cells;
    if (record.has_quotes || separator_ == ' ') {
      CsvRecords parsed(record.bytes, separator_, kMostCells);
      parsed.Next();
      // Its message starts with a line of its own counting.
      if (const std::string_view fault = ToStd(parsed.fault().message()); !fault.empty())
        return Invalid(fault.substr(fault.find(' ', 5) + 1));
      cells.clear();
      for (const CsvCell& cell : parsed.cells())
        cells.push_back(CellOf(cell.text, cell.is_quoted, cells.empty()));
    } else {
      SplitUnquoted(record.bytes, cells);
    }
    const auto is_filled = [](const Cell& cell) { return !IsBlank(cell.bytes); };
    if (cells.size() < columns_.size() ||
        std::any_of(cells.begin() + std::ssize(columns_), cells.end(), is_filled))
      return Invalid("it has ", cells.size(), " cells, but ",
                     has_header_ ? "the header has " : "others have ", columns_.size());
    if (record.place == total_line_) return Invalid("it is a total of the rows above it; delete it");
    const auto is_heading = [](const std::string& name, const Cell& cell) { return cell.bytes == name; };
    if (has_header_ && columns_.size() > 1 &&
        std::equal(columns_.begin(), columns_.end(), cells.begin(), is_heading))
      return Invalid("it repeats the header");
    return absl::OkStatus();
  }

 private:
  Cell CellOf(std::string_view text, bool is_quoted, bool is_first) const {
    if (is_spaced_out_ && !is_first && !is_quoted && text.starts_with(' ')) text.remove_prefix(1);
    return {text.empty() ? Cell::Kind::kEmpty : is_quoted ? Cell::Kind::kQuoted : Cell::Kind::kTable, text};
  }

  // From a mask of the separators, since a branch on each letter would be mispredicted in every cell.
  void SplitUnquoted(std::string_view line, std::vector<Cell>& cells) const {
    constexpr size_t kBlock = 64;
    size_t count = 0, start = 0;
    for (size_t first = 0; start <= line.size() && count < kMostCells; first += kBlock) {
      uint64_t mask = MaskOf(line, first, std::min(first + kBlock, line.size()), separator_);
      if (line.size() - first < kBlock) mask |= uint64_t{1} << (line.size() - first);
      if (const size_t most = count + std::popcount(mask); most > cells.size()) cells.resize(most);
      for (Cell* const row = cells.data(); mask != 0; mask &= mask - 1, ++count) {
        const size_t end = first + std::countr_zero(mask);
        if (is_spaced_out_ && count > 0 && start < end && line[start] == ' ') ++start;
        row[count].kind = start == end ? Cell::Kind::kEmpty : Cell::Kind::kTable;
        row[count].bytes = {line.data() + start, end - start};
        start = end + 1;
      }
    }
    cells.resize(count);
  }

  // Without the empty columns that a spreadsheet leaves on the right. A bad row must not set the width.
  void MeasureWidth() {
    constexpr int kRecords = 200;
    std::map<size_t, std::pair<int, size_t>> by_size;  // How many there are, and the widest filled part.
    CsvRecords record = first_;
    for (int i = 0; i < kRecords && record.size() > 0; ++i, record.Next()) {
      auto& [count, filled] = by_size[record.size()];
      ++count;
      filled = std::max(filled, record.filled_width());
    }
    std::pair<int, size_t> usual;
    for (const auto& entry : by_size) usual = std::max(usual, entry.second);
    if (!has_header_) columns_.resize(std::max<size_t>(usual.second, 1));
    while (columns_.size() > std::max<size_t>(usual.second, 1) && columns_.back().empty())
      columns_.pop_back();
  }

  absl::StatusOr<Frame> Next(std::string_view bytes, bool is_last) override {
    size_t end = FindAny<'\n', '\r', '"'>(bytes);
    const bool has_quotes = end < bytes.size() && bytes[end] == '"';
    int64_t lines = 1;
    if (has_quotes) {
      scanner_.Reset(bytes.substr(0, kLongestQuoted));
      scanner_.Next();
      if (scanner_.rest().empty() && !is_last && bytes.size() < kLongestQuoted) return Frame();
      // Where a badly quoted row ends is not known, so it is taken to be one line.
      end = FindAny<'\n', '\r'>(bytes, end);
      if (scanner_.fault().ok()) {
        const std::string_view last = scanner_.cells().back().text;
        end = FindAny<'\n', '\r'>(bytes, last.data() + last.size() - bytes.data());
        lines = scanner_.next_line() - 1;
      }
    }
    const size_t length = LineLength(bytes, end, is_last);
    if (length == 0) return Frame();
    // Empty rows are data only if a filled one follows.
    if (filled_at_ < length) {
      const bool is_near = length < bytes.size() && bytes[length] > ' ' && bytes[length] != separator_;
      filled_at_ = is_near ? length : bytes.find_first_not_of(filler_, length);
      if (filled_at_ == std::string_view::npos && !is_last) {
        filled_at_ = 0;
        return Frame();
      }
    }
    const Record record{bytes.substr(0, end), std::exchange(line_, line_ + lines), has_quotes};
    if (filled_at_ != std::string_view::npos) {
      filled_at_ -= length;
      const bool is_blank =
          IsBlank(record.bytes) && (separator_ != '\t' || record.bytes.find('\t') == std::string_view::npos);
      return Frame{length, !is_blank, record};
    }
    const bool is_filled = record.bytes.find_first_not_of(filler_) != std::string_view::npos;
    if (is_filled && IsTotalRow(record)) total_line_ = record.place;
    return Frame{bytes.size(), is_filled, record};
  }

  // Beyond the sample the sums are not kept, so a label is enough if no row of the sample has one.
  bool IsTotalRow(const Record& last) {
    scanner_.Reset(last.bytes);
    if (!scanner_.Next() || !HasTotalLabel(scanner_)) return false;
    int64_t count = 0;
    for (CsvRecords record = first_; record.size() > 0 && record.line() < last.place;
         record.Next(), ++count) {
      if (!is_sample_whole_ && HasTotalLabel(record)) return false;
    }
    return !is_sample_whole_ || IsTotal(scanner_, first_, count);
  }

  std::string sample_;
  bool is_sample_whole_ = false;
  CsvRecords first_{"", ',', 0};  // Of the sample's data.
  CsvRecords scanner_ = first_;
  char separator_ = ',';
  std::string filler_;  // What empty rows are made of.
  bool has_header_ = false;
  bool is_spaced_out_ = false;
  int64_t line_ = 1;
  size_t filled_at_ = 0;  // From the next row's start to a letter that is no filler.
  int64_t total_line_ = 0;
};

class TextReader final : public StreamReader {
 public:
  explicit TextReader(Source source) : StreamReader(std::move(source)) {
    traits_ = {.first_data = 1};
    columns_ = {"line", "text"};
  }

  absl::Status Select(const std::vector<int>& /*used*/, const std::vector<int>& /*numeric*/) override {
    return absl::OkStatus();
  }

  absl::Status Split(const Record& record, Cells& out) const override {
    out.storage = std::to_string(record.place);
    out.cells = {{Cell::Kind::kText, out.storage}, {Cell::Kind::kText, record.bytes}};
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<Frame> Next(std::string_view bytes, bool is_last) override {
    const std::string_view text = bytes.substr(0, FindAny<'\n', '\r'>(bytes));
    const size_t length = LineLength(bytes, text.size(), is_last);
    return length == 0 ? Frame() : Frame{length, !IsBlank(text), {text, ++line_}};
  }

  int64_t line_ = 0;
};

}  // namespace

ReaderOr OpenTable(Source source, const CsvOptions& options, std::span<const CsvInput> wanted) {
  auto reader = std::make_unique<TableReader>(std::move(source));
  RETURN_IF_ERROR(reader->Start(options, wanted));
  return std::unique_ptr<Reader>(std::move(reader));
}

ReaderOr OpenText(Source source) {
  return std::unique_ptr<Reader>(std::make_unique<TextReader>(std::move(source)));
}

}  // namespace runnel::rows
