#include "formats/csv_feed.h"

#include <algorithm>
#include <map>

#include "core/status.h"
#include "core/storage.h"
#include "formats/csv_cells.h"
#include "formats/csv_layout.h"
#include "formats/utf8.h"

namespace runnel {
namespace {

class TableReader {
 public:
  TableReader(CsvLayout layout, std::span<const CsvInput> inputs)
      : layout_(std::move(layout)), inputs_(inputs), first_column_(layout_.has_row_names ? 1 : 0) {
    for (size_t column = 0; column < layout_.headings.size(); ++column) {
      if (layout_.headings[column].is_blank()) continue;
      by_heading_.emplace(HeadingKey(layout_.headings[column].text), column);
      width_ = column + 1;
    }
  }

  absl::StatusOr<std::vector<Tensor>> Read(Allocator& allocator) {
    for (const CsvInput& input : inputs_) {
      ASSIGN_OR_RETURN(columns_.emplace_back(), ColumnOf(input));
    }
    RETURN_IF_ERROR(Measure());
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const auto [begin, end] = RangeOf(i);
      ASSIGN_OR_RETURN(
          tensors.emplace_back(),
          TensorStorage::Allocate(&allocator, inputs_[i].dtype, {rows_, static_cast<int64_t>(end - begin)}));
    }
    CsvRecords record = layout_.data;
    for (int64_t row = 0; row < rows_; ++row, record.Next()) {
      if (row == rows_ - 1 && IsTotal(record, layout_.data, row))
        return Invalid("line ", record.line(), " is a total of the rows above it; delete it");
      if (record.size() < width_) return Misfit(record);
      for (size_t i = 0; i < inputs_.size(); ++i) RETURN_IF_ERROR(StoreRow(record, row, i, tensors[i]));
    }
    for (const Tensor& tensor : tensors) {
      if (tensor.dtype() == DType::kString) RETURN_IF_ERROR(TensorStorage::CountCharacters(tensor));
    }
    return tensors;
  }

 private:
  // Nothing for an input that takes the whole table.
  absl::StatusOr<std::optional<size_t>> ColumnOf(const CsvInput& input) const {
    std::vector<size_t> found, exact;
    for (auto [entry, end] = by_heading_.equal_range(HeadingKey(input.name)); entry != end; ++entry) {
      found.push_back(entry->second);
      if (layout_.headings[entry->second].trimmed() == input.name) exact.push_back(entry->second);
    }
    if (!exact.empty()) found = exact;
    if (found.empty() && input.must_be_column) return NotFound("no column has the heading ", input.name);
    if (found.empty() && input.dtype == DType::kString && !takes_any_text())
      return NotFound("no column has the heading ", input.name, "; add \":HEADING\" to the file's name");
    // An input x of width 3 takes all of x, y and z.
    const bool takes_rows = input.width > 1 || (input.length == width_ - first_column_ && HasOneRow());
    if (found.empty() || (takes_rows && !input.must_be_column)) return std::nullopt;
    if (found.size() > 1)
      return Invalid("columns ", found[0] + 1, " and ", found[1] + 1, " both have the heading ", input.name);
    return found[0];
  }
  bool HasOneRow() const { return !CsvRecords(layout_.data).Next(); }
  // Among several inputs, one that has no column is a mistake.
  bool takes_any_text() const { return inputs_.size() == 1 || layout_.headings.empty(); }

  std::pair<size_t, size_t> RangeOf(size_t input) const {
    const std::optional<size_t>& column = columns_[input];
    return column ? std::pair(*column, *column + 1)
                  : std::pair(first_column_, std::max(width_, first_column_));
  }

  // Counts the rows and columns, without the empty ones that a spreadsheet leaves below and on the right.
  absl::Status Measure() {
    const bool is_bare_text = layout_.headings.empty() && inputs_[0].dtype == DType::kString;
    int64_t count = 0;
    for (CsvRecords record = layout_.data; record.size() > 0; record.Next()) {
      RETURN_IF_ERROR(record.fault());
      ++count;
      if (record.is_empty_row()) continue;
      rows_ = count;
      if (!layout_.headings.empty() && record.filled_width() > layout_.headings.size()) return Misfit(record);
      width_ = std::max(width_, is_bare_text ? record.size() : record.filled_width());
      for (size_t i = 0; i < inputs_.size() && !has_decimal_commas_; ++i) {
        const auto [begin, end] = RangeOf(i);
        if (inputs_[i].dtype == DType::kString || end > record.size()) continue;
        has_decimal_commas_ =
            std::any_of(record.cells().data() + begin, record.cells().data() + end, ProvesDecimalCommas);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Misfit(const CsvRecords& record) const {
    return Invalid("line ", record.line(), " has ", record.size(), " cells, but ",
                   layout_.headings.empty() ? Cat("another has ", width_)
                                            : Cat("the header has ", layout_.headings.size()));
  }

  absl::Status StoreRow(const CsvRecords& record, int64_t row, size_t input, Tensor& tensor) const {
    const auto [begin, end] = RangeOf(input);
    for (size_t column = begin; column < end; ++column) {
      CsvCell cell = record.cells()[column];
      if (is_spaced_out_ && column > 0 && !cell.is_quoted && cell.text.starts_with(' '))
        cell.text.remove_prefix(1);
      const absl::Status stored =
          StoreCell(cell, tensor, row * tensor.dim(1) + static_cast<int64_t>(column - begin));
      if (stored.ok()) continue;
      const bool may_be_header = row == 0 && layout_.headings.empty() && !record.is_empty_row();
      return Invalid("line ", record.line(), ", column ",
                     columns_[input] ? inputs_[input].name : Cat(column + 1), ": ", stored.message(),
                     may_be_header ? "; if that line is a header, add :header=yes to the file's name" : "");
    }
    return absl::OkStatus();
  }

  absl::Status StoreCell(const CsvCell& cell, Tensor& tensor, int64_t index) const {
    if (tensor.dtype() == DType::kString) {
      if (!IsUtf8(cell.text)) return Invalid("the text is not UTF-8; save the file as UTF-8");
      tensor.mutable_data<std::string>()[index] = cell.Unescaped();
      return absl::OkStatus();
    }
    const std::string_view text = cell.trimmed();
    if (text.empty()) return Invalid("the cell is empty; write NaN for a missing number, or delete the row");
    return StoreCsvNumber(text, has_decimal_commas_, tensor, index);
  }

  const CsvLayout layout_;
  const std::span<const CsvInput> inputs_;
  const size_t first_column_;
  const bool is_spaced_out_ = IsSpacedOut(layout_.headings);
  std::multimap<std::string, size_t> by_heading_;
  std::vector<std::optional<size_t>> columns_;  // Of each input.
  size_t width_ = 1;
  int64_t rows_ = 0;
  bool has_decimal_commas_ = false;
};

}  // namespace

absl::StatusOr<std::vector<Tensor>> TensorsFromCsv(std::string_view text, const CsvOptions& options,
                                                   std::span<const CsvInput> inputs, Allocator& allocator) {
  // A few copies of one record live at once, in vectors that double.
  constexpr size_t kBytesPerCell = 8 * sizeof(CsvCell), kLeastCells = 1 << 16;
  const size_t max_cells = std::max((allocator.budget() - allocator.used()) / kBytesPerCell, kLeastCells);
  ASSIGN_OR_RETURN(CsvLayout layout, CsvLayout::Find(text, options, inputs, max_cells));
  return TableReader(std::move(layout), inputs).Read(allocator);
}

}  // namespace runnel
