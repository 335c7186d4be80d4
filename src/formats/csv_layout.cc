#include "formats/csv_layout.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "core/status.h"
#include "formats/numbers.h"

namespace runnel {
namespace {

constexpr std::string_view kSeparators = "\t;|,";  // The least likely to occur within a cell first.
constexpr int kSampleRecords = 200;

// A number, or what a program writes in place of one.
bool IsValue(const CsvCell& cell) {
  static const LazyRE2 kMissing = {R"((?i)[#<]?n/?a>?|null|none|-|#.*[!?])"};
  const std::string text = absl::StrReplaceAll(ToAbsl(cell.trimmed()), {{",", "."}});
  return ParseWideNumber(text) || RE2::FullMatch(text, *kMissing);
}

// Whether the first letter comes before any digit, and the cell is not a mistyped number, such as "O.5".
bool IsWord(const CsvCell& cell) {
  static const LazyRE2 kUnlikeWord = {R"([^\pL\d]*(\d.*)?|[-+]?[OolI][\dOolI]*[.,][\dOolI]+)"};
  return !IsValue(cell) && !RE2::FullMatch(std::string(cell.trimmed()), *kUnlikeWord);
}

bool IsAllHeadings(const CsvRecords& record) {
  const std::vector<CsvCell>& cells = record.cells();
  return std::any_of(cells.begin(), cells.end(), IsWord) && std::none_of(cells.begin(), cells.end(), IsValue);
}

size_t CountFilled(const CsvRecords& record) {
  return std::count_if(record.cells().begin(), record.cells().end(),
                       [](const CsvCell& cell) { return !cell.is_blank(); });
}

// Whether the cells from `first` on are 0, 1, 2 and so on, as pandas heads columns that have no names.
bool CountsFromZero(const CsvRecords& record, size_t first) {
  for (size_t i = first; i < record.filled_width(); ++i) {
    if (record.cells()[i].trimmed() != Cat(i - first)) return false;
  }
  return record.filled_width() > first;
}

CsvRecords After(CsvRecords record) {
  record.Next();
  return record;
}

// R's write.table quotes each row's name, and gives those no heading.
bool NamesRowsAsRDoes(const CsvRecords& header, const CsvRecords& row) {
  return row.size() == header.size() + 1 && header.cells()[0].is_quoted && row.cells()[0].is_quoted &&
         !row.cells()[1].is_quoted;
}

class LayoutFinder {
 public:
  LayoutFinder(std::string_view text, const CsvOptions& options, std::span<const CsvInput> inputs,
               size_t max_cells)
      : text_(text), options_(options), max_cells_(max_cells) {
    for (const CsvInput& input : inputs) {
      const bool is_text = input.dtype == DType::kString;
      has_text_ |= is_text;
      if (options.has_header == false) continue;
      names_.insert(HeadingKey(input.name));
      if (is_text || input.width == 1) column_names_.insert(HeadingKey(input.name));
    }
    text_width_ = inputs.front().width;
  }

  absl::StatusOr<CsvLayout> Find() {
    ChooseSeparator();
    CsvRecords record = After(Records(separator_));
    if (record.size() == 0) return Invalid("the table is empty");
    if (has_text_ && options_.has_header == false) return CsvLayout{record};

    std::optional<CsvRecords> first_empty_row, last_title;
    for (; record.size() > 0 && !IsNamedHeader(record); record.Next()) {
      if (record.is_empty_row()) {
        if (!first_empty_row && !last_title) first_empty_row = record;
      } else if (IsTitle(record)) {
        last_title = record;
        first_empty_row.reset();
      } else {
        break;
      }
    }
    if (record.size() == 0) return Invalid("the table has no rows of data");
    ASSIGN_OR_RETURN(const bool is_header, IsHeader(record));
    if (is_header) return Below(record);
    if (last_title && last_title->line() + 1 == record.line()) {
      ASSIGN_OR_RETURN(const bool lacks_first_heading, HeadsAllButRowNames(*last_title, record));
      if (lacks_first_heading) return Below(*last_title);
    }
    // With nothing above them, empty rows are rows of missing values.
    return CsvLayout{first_empty_row.value_or(record)};
  }

 private:
  CsvRecords Records(char separator) const { return {text_, separator, max_cells_}; }

  bool HasName(const CsvRecords& record) const {
    return std::any_of(record.cells().begin(), record.cells().end(),
                       [&](const CsvCell& cell) { return names_.contains(HeadingKey(cell.text)); });
  }

  // The last of the first few records, which unlike the first is surely data; or the last that splits into
  // numbers, so that a short row is reported, and "1,2" above it is not read as one number.
  CsvRecords Sample(char separator) const {
    CsvRecords record = Records(separator), last = record;
    bool has_split = false;
    for (int i = 0; i < kSampleRecords && record.Next(); ++i) {
      if (record.is_empty_row() || (has_split && record.size() == 1)) continue;
      last = record;
      has_split = !has_text_ && record.size() > 1 && IsValue(record.cells()[0]) && IsValue(record.cells()[1]);
    }
    return last;
  }

  void Use(char separator, const CsvRecords& model) {
    separator_ = separator;
    width_ = model.size();
    filled_width_ = model.filled_width();
  }

  void ChooseSeparator() {
    std::string_view candidates = kSeparators;
    constexpr std::string_view kHint = "sep=";  // Excel's.
    const bool has_hint = text_.starts_with(kHint) && text_.find_first_of("\r\n") == kHint.size() + 1;
    if (has_hint) {
      candidates = text_.substr(kHint.size(), 1);
      text_.remove_prefix(kHint.size() + 1);
    }
    // A line that is just the name of a one-column input heads whole lines, whatever they hold.
    CsvRecords line = Records(CsvRecords::kNoSeparator);
    for (int i = 0; i < kSampleRecords && line.Next(); ++i) {
      if (column_names_.contains(HeadingKey(line.cells()[0].text)))
        return Use(CsvRecords::kNoSeparator, line);
      if (HasNameAmongCells(line, candidates)) break;
    }
    // A header shows the separator best, since the cells below it may hold any text.
    int64_t earliest = INT64_MAX;
    for (const char candidate : candidates) {
      CsvRecords record = Records(candidate);
      for (int i = 0; i < kSampleRecords && record.Next() && record.line() < earliest; ++i) {
        if (record.size() == 1 || !HasName(record)) continue;
        earliest = record.line();
        Use(candidate, record);
      }
    }
    if (earliest != INT64_MAX) return;
    // Text may hold any separator, so only its input's width or its suffix can choose one.
    if (has_text_ && !has_hint && text_width_ <= 1)
      candidates = text_width_ == 1 ? "" : std::string_view(&options_.usual_separator, 1);
    for (const char candidate : Cat(candidates, has_text_ ? "" : " ")) {
      const CsvRecords sample = Sample(candidate);
      if (has_text_ && text_width_ > 1 ? sample.size() == text_width_ : sample.size() > 1)
        return Use(candidate, sample);
    }
    Use(CsvRecords::kNoSeparator, Sample(CsvRecords::kNoSeparator));
  }

  // Whether a whole line would split into a header.
  bool HasNameAmongCells(const CsvRecords& line, std::string_view candidates) const {
    return line.size() > 0 && !line.cells()[0].is_quoted &&
           std::any_of(candidates.begin(), candidates.end(), [&](char candidate) {
             const CsvRecords record = After({line.cells()[0].text, candidate, max_cells_});
             return record.size() > 1 && HasName(record);
           });
  }

  bool IsNamedHeader(const CsvRecords& record) const {
    if (!HasName(record)) return false;
    return record.size() == width_ || record.size() == 1 || NamesRowsAsRDoes(record, After(record));
  }

  bool IsTitle(const CsvRecords& record) const {
    static const LazyRE2 kProse = {R"(\pL{3})"};
    const std::vector<CsvCell>& cells = record.cells();
    if (!has_text_ && cells[0].text.starts_with('#') && !IsValue(cells[0])) return true;
    const bool is_prose = std::any_of(cells.begin(), cells.end(), [](const CsvCell& cell) {
      return !IsValue(cell) && RE2::PartialMatch(std::string(cell.text), *kProse);
    });
    if (!IsWord(cells[0]) && !(is_prose && width_ > 1)) return false;
    // It does not fit the table's grid, or a spreadsheet has padded its one cell to fit.
    if (record.size() != width_ || (record.filled_width() == 1 && filled_width_ > 1)) return true;
    // Or the header comes later.
    CsvRecords next = After(record);
    bool is_apart = next.follows_blank_line();
    for (; next.size() > 0 && next.is_empty_row(); next.Next()) is_apart = true;
    if (has_text_) return IsNamedHeader(next) && (is_apart || CountFilled(record) < CountFilled(next));
    return IsNamedHeader(next) ||
           (IsAllHeadings(next) && (is_apart || CountFilled(record) < CountFilled(next)));
  }

  absl::StatusOr<bool> IsHeader(const CsvRecords& record) const {
    if (IsNamedHeader(record)) return true;
    if (options_.has_header) return *options_.has_header;
    if (has_text_) {
      return Invalid("line ", record.line(),
                     " may be a header or text, as no heading is the input's name; add ",
                     "\":HEADING\" to the file's name to choose a column, or :header=yes or :header=no");
    }
    if (IsAllHeadings(record) || (record.cells()[0].is_blank() && CountsFromZero(record, 1))) return true;
    if (!CountsFromZero(record, 0) || After(record).size() == 0) return false;
    return Invalid("line ", record.line(),
                   " counts from 0, so it may be data or the header that pandas writes for ",
                   "columns without names; add :header=yes or :header=no to the file's name");
  }

  absl::StatusOr<bool> HeadsAllButRowNames(const CsvRecords& title, const CsvRecords& row) const {
    if (NamesRowsAsRDoes(title, row)) return true;
    if (row.size() != title.size() + 1 || options_.has_header || title.cells()[0].text.starts_with('#'))
      return false;
    const std::string_view first = row.cells()[0].trimmed();
    if (!IsAllHeadings(title) || (first != "0" && first != "1")) return false;
    return Invalid("line ", title.line(),
                   " may be a title, or a header that leaves out a column of row names; ",
                   "start it with a separator if so, and otherwise add :header=no to the file's name");
  }

  absl::StatusOr<CsvLayout> Below(const CsvRecords& header) const {
    RETURN_IF_ERROR(header.fault());
    CsvLayout layout{After(header), header.cells()};
    if (NamesRowsAsRDoes(header, layout.data)) layout.headings.insert(layout.headings.begin(), CsvCell());
    // The second is what pandas calls an index that it has read back as a column.
    const CsvCell& first = layout.headings[0];
    layout.has_row_names = layout.headings.size() > 1 && (first.is_blank() || first.text == "Unnamed: 0");
    if (layout.data.size() == 0 && !HasName(header)) return Invalid("the table has no rows of data");
    return layout;
  }

  std::string_view text_;
  const CsvOptions& options_;
  const size_t max_cells_;
  std::set<std::string> names_;
  std::set<std::string> column_names_;  // Of the inputs that may take a single column.
  bool has_text_ = false;
  int64_t text_width_ = 0;

  char separator_ = CsvRecords::kNoSeparator;
  size_t width_ = 1;  // Of the table's records, and of their filled part.
  size_t filled_width_ = 1;
};

}  // namespace

absl::StatusOr<CsvLayout> CsvLayout::Find(std::string_view text, const CsvOptions& options,
                                          std::span<const CsvInput> inputs, size_t max_cells) {
  return LayoutFinder(text, options, inputs, max_cells).Find();
}

std::string HeadingKey(std::string_view name) {
  // NumPy starts its header with "# ".
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(absl::StripPrefix(ToAbsl(name), "# ")));
}

}  // namespace runnel
