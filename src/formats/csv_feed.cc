#include "formats/csv_feed.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "core/status.h"
#include "formats/numbers.h"
#include "formats/utf8.h"

namespace runnel {
namespace {

struct Row {
  int64_t line = 1;
  std::vector<std::string> cells;
};

struct Table {
  std::vector<Row> rows;  // None is blank.
  bool unclosed_quote = false;
};

absl::string_view Trimmed(const std::string& cell) { return absl::StripAsciiWhitespace(cell); }
bool IsBlank(const std::string& cell) { return Trimmed(cell).empty(); }

// RFC 4180, with any line ending. A run of spaces is one separator.
Table Split(std::string_view text, char separator, size_t max_rows) {
  Table table;
  int64_t line = 1;
  for (size_t at = 0; at < text.size() && table.rows.size() < max_rows; ++at, ++line) {
    Row row{.line = line, .cells = {""}};
    bool quoted = false;
    for (; at < text.size() && (quoted || (text[at] != '\n' && text[at] != '\r')); ++at) {
      std::string& cell = row.cells.back();
      if (text[at] == '"' && quoted && text.substr(at + 1).starts_with('"')) {
        cell += text[++at];
      } else if (text[at] == '"' && (quoted || IsBlank(cell))) {
        quoted = !quoted;
        if (quoted) cell.clear();
      } else if (text[at] != separator || quoted) {
        line += text[at] == '\n' ? 1 : 0;
        cell += text[at];
      } else if (separator != ' ' || !cell.empty()) {
        row.cells.emplace_back();
      }
    }
    if (text.substr(std::min(at, text.size())).starts_with("\r\n")) ++at;
    table.unclosed_quote = quoted;
    if (!std::all_of(row.cells.begin(), row.cells.end(), IsBlank)) table.rows.push_back(std::move(row));
  }
  return table;
}

// The separator that gives the most rows one width; the first of `candidates` where several do.
char FindSeparator(std::string_view text, std::string_view candidates) {
  constexpr size_t kSampleRows = 200;
  char best = ',';
  size_t most = 0;
  for (const char candidate : candidates) {
    const Table sample = Split(text, candidate, kSampleRows);
    std::map<size_t, size_t> rows_by_width;
    for (const Row& row : sample.rows) ++rows_by_width[row.cells.size()];
    for (const auto& [width, rows] : rows_by_width) {
      // Spaces also pad other separators and fill titles, so they are the last resort.
      const bool is_eligible = candidate != ' ' || (most == 0 && width == sample.rows.back().cells.size());
      if (width > 1 && rows > most && 2 * rows >= rows_by_width.begin()->second && is_eligible) {
        best = candidate;
        most = rows;
      }
    }
  }
  return best;
}

std::optional<WideNumber> ParseNumber(absl::string_view text) {
  if (int64_t value = 0; absl::SimpleAtoi(text, &value) && value != 0) return value;
  if (uint64_t value = 0; absl::SimpleAtoi(text, &value)) return value;
  if (double value = 0; absl::SimpleAtod(text, &value)) return value;
  if (absl::EqualsIgnoreCase(text, "true")) return 1;
  if (absl::EqualsIgnoreCase(text, "false")) return 0;
  return std::nullopt;
}

// Whether a cell was meant as a number or a missing one, however it is spelled, and so cannot be a heading.
bool IsData(const std::string& cell) {
  static const LazyRE2 kSpelling = {
      R"((?i)[^\pL\d]*\d[^\pL]*|[-+]?[\d.,]+e[-+]?\d+|#?n/?a|null|none|-|#.*[!?])"};
  return ParseNumber(Trimmed(cell)) || RE2::FullMatch(std::string(Trimmed(cell)), *kSpelling);
}

size_t FilledWidth(const Row& row) {
  return row.cells.rend() - std::find_if_not(row.cells.rbegin(), row.cells.rend(), IsBlank);
}

// Keeps only the column under the heading `name`, if there is one.
bool SelectColumn(Table& table, std::string_view name) {
  constexpr size_t kMaxTitleRows = 20;
  std::vector<Row>& rows = table.rows;
  for (size_t header = 0; header < std::min(rows.size(), kMaxTitleRows); ++header) {
    const std::vector<std::string>& cells = rows[header].cells;
    const auto heading = std::find_if(cells.begin(), cells.end(), [&](const std::string& cell) {
      return absl::EqualsIgnoreCase(Trimmed(cell), ToAbsl(name));
    });
    if (heading == cells.end()) continue;
    const size_t column = heading - cells.begin();
    const size_t width = cells.size();
    rows.erase(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(header) + 1);
    for (Row& row : rows) {
      // A row that is too wide keeps its cells, so that it is reported.
      if (FilledWidth(row) <= width) row.cells = {column < row.cells.size() ? row.cells[column] : ""};
    }
    return true;
  }
  return false;
}

// Drops the titles and headings above a table of numbers, and the index column that pandas writes.
// Returns how many columns have a heading, if that is known.
size_t DropHeadings(Table& table) {
  std::vector<Row>& rows = table.rows;
  const size_t width = FilledWidth(rows.back());
  const auto first = std::find_if(rows.begin(), rows.end(), [&](const Row& row) {
    const auto data = std::count_if(row.cells.begin(), row.cells.end(), IsData);
    const auto filled = row.cells.size() - std::count_if(row.cells.begin(), row.cells.end(), IsBlank);
    // A title may hold a number, but a full row with one is data with a mistake in it.
    return !row.cells[0].starts_with("# ") && data > 0 && (data == filled || filled >= width);
  });
  const bool has_header =
      first != rows.begin() && first != rows.end() && first[-1].cells.size() == first->cells.size();
  const size_t headings = has_header ? FilledWidth(first[-1]) : 0;
  const bool has_index = headings >= width && headings > 1 && IsBlank(first[-1].cells[0]);
  rows.erase(rows.begin(), first == rows.end() ? first - 1 : first);
  if (!has_index) return headings;
  for (Row& row : rows) row.cells.erase(row.cells.begin());
  return headings - 1;
}

// "1,5" proves that commas mark decimals, where "1,234" could as well group thousands.
bool HasDecimalCommas(const Table& table) {
  static const LazyRE2 kProof = {
      R"(\s*[-+]?(0?,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}|\d+[eE][-+]?\d+))([eE][-+]?\d+)?\s*)"};
  return std::any_of(table.rows.begin(), table.rows.end(), [](const Row& row) {
    return std::any_of(row.cells.begin(), row.cells.end(), [](const std::string& cell) {
      return cell.find(',') != std::string::npos && RE2::FullMatch(cell, *kProof);
    });
  });
}

absl::Status StoreCell(const std::string& cell, bool decimal_commas, Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) {
    if (!IsUtf8(cell)) return Invalid("the text is not UTF-8; save the file as UTF-8");
    tensor.mutable_data<std::string>()[index] = cell;
    return absl::OkStatus();
  }
  if (IsBlank(cell)) return Invalid("the cell is empty; write NaN for a missing number");
  // A full stop among decimal commas may group thousands, so it is made to fail.
  const std::optional<WideNumber> number = ParseNumber(
      decimal_commas ? absl::StrReplaceAll(Trimmed(cell), {{",", "."}, {".", ","}}) : Trimmed(cell));
  if (number) return StoreNumber(tensor, index, *number);
  return Invalid("\"", cell.substr(0, 40), "\" is not a plain number, such as -1234",
                 decimal_commas ? ",5" : ".5");
}

}  // namespace

absl::StatusOr<Tensor> TensorFromCsv(std::string_view text, DType dtype, std::string_view column,
                                     bool required) {
  const bool is_text = dtype == DType::kString;
  if (text.starts_with("sep=")) text.remove_prefix(std::min(text.find('\n'), text.size()));  // Excel's hint.
  Table table = Split(text, FindSeparator(text, is_text ? "\t;|," : "\t;|, "), SIZE_MAX);
  if (table.rows.empty()) return Invalid("the table is empty");
  if (table.unclosed_quote) return Invalid("line ", table.rows.back().line, ": a quote is not closed");
  const bool is_column = SelectColumn(table, column);
  if (required && !is_column) return NotFound("no column has the heading ", column);
  // Without the empty, unnamed columns that a spreadsheet leaves on the right.
  size_t width = std::max<size_t>(is_column || is_text ? 0 : DropHeadings(table), 1);
  if (!is_column) {
    for (const Row& row : table.rows) width = std::max(width, FilledWidth(row));
  }
  for (const Row& row : table.rows) {
    if (row.cells.size() < width || FilledWidth(row) > width) {
      return Invalid("line ", row.line, " has ", row.cells.size(), " cells, but ",
                     is_column ? "the header has fewer" : Cat("another has ", width));
    }
  }
  ASSIGN_OR_RETURN(Tensor tensor,
                   Tensor::Zeros(dtype, {std::ssize(table.rows), static_cast<int64_t>(width)}));
  const bool decimal_commas = !is_text && HasDecimalCommas(table);
  int64_t index = 0;
  for (const Row& row : table.rows) {
    for (size_t i = 0; i < width; ++i) {
      const absl::Status stored = StoreCell(row.cells[i], decimal_commas, tensor, index++);
      if (!stored.ok())
        return Within(Cat("line ", row.line, ", column ", is_column ? Cat(column) : Cat(i + 1)), stored);
    }
  }
  return tensor;
}

}  // namespace runnel
