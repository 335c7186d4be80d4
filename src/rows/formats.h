// The reader of each format.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "core/allocator.h"
#include "core/hash_map.h"
#include "formats/csv_feed.h"
#include "rows/source.h"

namespace runnel::rows {

using ReaderOr = absl::StatusOr<std::unique_ptr<Reader>>;

// `wanted` helps to tell the header from titles and from data.
ReaderOr OpenTable(Source source, const CsvOptions& options, std::span<const CsvInput> wanted);
// The columns are "line", its number, and "text".
ReaderOr OpenText(Source source);
// JSON Lines, objects that span lines, or one list of objects.
ReaderOr OpenJson(Source source);
// The columns are "record" and the features of Examples.
ReaderOr OpenRecords(Source source);
// .npy or .npz. The allocator must outlive the reader.
ReaderOr OpenArrays(Source source, Allocator& allocator);
// The columns are "file", its path, "name", and "contents".
ReaderOr OpenFiles(std::vector<std::string> paths, Allocator& allocator);

// Finds the column of a key in a record: one of that spelling, or the only one that differs in case.
class ColumnIndex {
 public:
  ColumnIndex() = default;
  ColumnIndex(const std::vector<std::string>& columns, const std::vector<int>& used);

  int Find(std::string_view key) const;  // Negative for one that is not used.

 private:
  HashMap<std::string, int> exact_, folded_;
};

// A serialized Feature's values, with no dtype if it has no list.
absl::StatusOr<Tensor> FeatureValues(std::string_view feature, Allocator* allocator = nullptr);
// An Example as an object with a list for each feature, or another record as a string.
std::string RecordAsJson(std::string_view record);

}  // namespace runnel::rows
