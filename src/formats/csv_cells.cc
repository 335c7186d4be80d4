#include "formats/csv_cells.h"

#include <re2/re2.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "core/status.h"
#include "formats/numbers.h"

namespace runnel {

bool ProvesDecimalCommas(const CsvCell& cell) {
  static const LazyRE2 kProof = {
      R"([-+]?(0?,\d+|\d{4,},\d+|\d+,(\d{1,2}|\d{4,}|\d+[eE][-+]?\d+))([eE][-+]?\d+)?)"};
  return cell.text.find(',') != std::string_view::npos &&
         RE2::FullMatch(std::string(cell.trimmed()), *kProof);
}

bool HasTotalLabel(const CsvRecords& record) {
  static const LazyRE2 kLabel = {R"((?i)\s*((grand |sub-?)?totals?|sum|summe|average|mean):?\s*)"};
  return std::any_of(record.cells().begin(), record.cells().end(),
                     [](const CsvCell& cell) { return RE2::FullMatch(std::string(cell.text), *kLabel); });
}

bool IsTotal(const CsvRecords& last, CsvRecords first, int64_t count) {
  if (count == 0 || !HasTotalLabel(last)) return false;
  const auto value_of = [](const CsvCell& cell) {
    return ParseWideNumber(absl::StrReplaceAll(ToAbsl(cell.trimmed()), {{",", "."}})).value_or(0);
  };
  std::vector<WideNumber> sums(last.size());
  for (int64_t row = 0; row < count; ++row, first.Next()) {
    for (size_t i = 0; i < std::min(first.size(), last.size()); ++i) sums[i] += value_of(first.cells()[i]);
  }
  for (size_t i = 0; i < sums.size(); ++i) {
    const WideNumber value = value_of(last.cells()[i]), rounding = std::abs(value) / 100;
    if (std::abs(value - sums[i]) < rounding || std::abs(value - sums[i] / count) < rounding) return true;
  }
  return false;
}

bool IsSpacedOut(std::span<const CsvCell> headings) {
  return headings.size() > 1 && std::all_of(headings.begin() + 1, headings.end(), [](const CsvCell& cell) {
           return !cell.is_quoted && cell.text.starts_with(' ');
         });
}

absl::Status StoreCsvNumber(std::string_view text, bool has_decimal_commas, Tensor& tensor, int64_t index) {
  // A full stop among decimal commas may group thousands, so it is made to fail.
  const std::optional<WideNumber> number =
      has_decimal_commas ? ParseWideNumber(absl::StrReplaceAll(ToAbsl(text), {{",", "."}, {".", ","}}))
                         : ParseWideNumber(text);
  if (number) return StoreNumber(tensor, index, *number);
  return Invalid("\"", text.substr(0, 40), "\" is not a plain number, such as -1234",
                 has_decimal_commas ? ",5" : ".5");
}

}  // namespace runnel
