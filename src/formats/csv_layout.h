// Where a table's data begins, by the rules of docs/formats.md. What they leave ambiguous is an error.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/csv_feed.h"
#include "formats/csv_records.h"

namespace runnel {

struct CsvLayout {
  static absl::StatusOr<CsvLayout> Find(std::string_view text, const CsvOptions& options,
                                        std::span<const CsvInput> inputs, size_t max_cells);

  CsvRecords data;                     // At the first record of data, or at the end.
  std::vector<CsvCell> headings = {};  // One for each cell of a record, or none.
  bool has_row_names = false;          // In the first column.
};

// A heading or an input's name, in the form in which they are compared.
std::string HeadingKey(std::string_view name);

}  // namespace runnel
