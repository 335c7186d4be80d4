// Which columns of a file fill each input. docs/scoring.md has the rules.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/csv_feed.h"
#include "rows/reader.h"
#include "runnel/rows.h"

namespace runnel::rows {

struct BoundColumn {
  static constexpr int kAbsent = -1;

  int index;
  std::optional<std::string> empty = {};  // What an empty cell means.
};

// An input, or a feature of the Examples that one takes.
struct BoundValue {
  TensorInfo info;
  std::vector<BoundColumn> columns = {};
  std::vector<BoundValue> features = {};  // In place of columns.
};

struct ColumnBinding {
  std::vector<BoundValue> inputs;
  std::vector<int> kept;
};

// The names that a table's header may have.
std::vector<CsvInput> WantedColumns(const std::vector<TensorInfo>& inputs, const RowOptions& options);

// Also selects those columns in the reader.
absl::StatusOr<ColumnBinding> BindColumns(Reader& reader, const std::vector<TensorInfo>& inputs,
                                          const RowOptions& options);

std::string ColumnName(const Reader& reader, int column);

}  // namespace runnel::rows
