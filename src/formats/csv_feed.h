// Tables as spreadsheets, pandas, R and numpy.savetxt write them. docs/formats.md has the rules.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "runnel/tensor.h"

namespace runnel {

struct CsvOptions {
  char usual_separator = ',';           // That of the file's suffix.
  std::optional<bool> has_header = {};  // If the user has said.
};

// An input that reads the column under the heading `name`, or else the whole table.
struct CsvInput {
  std::string name;
  DType dtype = DType::kFloat32;
  int64_t width = Shape::kUnknown;  // How many values a row must have for it.
  bool must_be_column = false;
  int64_t length = Shape::kUnknown;  // Of an input of rank 1, which a single row fits too.
};

// A [rows, columns] tensor for each input. It takes no memory but theirs and a record's.
absl::StatusOr<std::vector<Tensor>> TensorsFromCsv(std::string_view text, const CsvOptions& options,
                                                   std::span<const CsvInput> inputs, Allocator& allocator);

}  // namespace runnel
