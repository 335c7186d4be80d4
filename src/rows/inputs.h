// From the paths that a user gives to files, and from a file to the reader of its format.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rows/formats.h"

namespace runnel::rows {

// One file of rows, or files that are a row each.
struct Input {
  std::string path = {};
  std::vector<std::string> files = {};
  std::optional<bool> has_header = {};  // These two are from what follows a colon after the path.
  std::string column = {};
  std::shared_ptr<const std::string> contents = {};  // In place of the file's.
};

// Follows folders and patterns. `format` is as in RowOptions.
absl::StatusOr<std::vector<Input>> ListInputs(const std::vector<std::string>& paths,
                                              const std::string& format);

// `wanted` are the columns that the job looks for.
ReaderOr OpenInput(const Input& input, const std::string& format, std::span<const CsvInput> wanted,
                   Allocator& allocator);

// The format that a name's suffix stands for, or "".
std::string_view FormatOfName(std::string_view path);
// Whether the file starts as a TFRecord file does, once it is uncompressed.
bool StartsWithRecord(const std::string& path);

}  // namespace runnel::rows
