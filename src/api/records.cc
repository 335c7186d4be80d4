// Looking into a TFRecord file.
#include <algorithm>
#include <map>

#include "core/interruption.h"
#include "core/status.h"
#include "ops/text/example_wire.h"
#include "rows/inputs.h"
#include "runnel/rows.h"

namespace runnel {
namespace {

absl::Status AddRecord(const rows::Reader& reader, const rows::Record& record, bool is_shown,
                       std::map<std::string, RecordSummary::Feature>& features, RecordSummary& summary) {
  rows::Cells cells;
  RETURN_IF_ERROR(Within(Cat("record ", record.place), reader.Split(record, cells)));
  const std::string_view bytes = cells.cells[reader.traits().whole].bytes;
  if (is_shown) summary.first.push_back(rows::RecordAsJson(bytes));
  ++summary.records;
  ForEachEntry(bytes, FeatureMap::kFeatures, [&](std::string_view key, std::string_view value) {
    const absl::StatusOr<Tensor> values = rows::FeatureValues(value);
    if (!values.ok()) return;
    RecordSummary::Feature& feature = features[std::string(key)];
    feature.name = key;
    ++feature.records;
    feature.fewest_values = std::min(feature.fewest_values, values->size());
    feature.most_values = std::max(feature.most_values, values->size());
    if (values->has_value() && std::count(feature.dtypes.begin(), feature.dtypes.end(), values->dtype()) == 0)
      feature.dtypes.push_back(values->dtype());
  });
  return absl::OkStatus();
}

absl::StatusOr<RecordSummary> SummarizeFiles(const std::string& path, int64_t most_shown, int64_t most_read,
                                             const RunOptions& run) {
  ASSIGN_OR_RETURN(const std::vector<rows::Input> files, rows::ListInputs({path}, "tfrecord"));
  const Allocator::Owner allocator = Allocator::Create(0);
  RecordSummary summary{.is_whole = true};
  std::map<std::string, RecordSummary::Feature> features;
  const auto read = [&](const rows::Input& file) -> absl::Status {
    ASSIGN_OR_RETURN(const std::unique_ptr<rows::Reader> reader,
                     rows::OpenInput(file, "tfrecord", {}, *allocator));
    for (std::vector<rows::Record> records; summary.is_whole;) {
      RETURN_IF_ERROR(InterruptionOf(run));
      RETURN_IF_ERROR(reader->Read({.records = 1024, .bytes = 1 << 20}, records));
      if (records.empty()) break;
      for (const rows::Record& record : records) {
        summary.is_whole = summary.records < most_read;
        if (summary.is_whole)
          RETURN_IF_ERROR(AddRecord(*reader, record, summary.records < most_shown, features, summary));
      }
    }
    return absl::OkStatus();
  };
  for (size_t i = 0; i < files.size() && summary.is_whole; ++i) {
    const absl::Status status = read(files[i]);
    RETURN_IF_ERROR(ToStd(status.message()).starts_with(files[i].path) ? status
                                                                       : Within(files[i].path, status));
  }
  for (auto& entry : features) summary.features.push_back(std::move(entry.second));
  return summary;
}

}  // namespace

absl::StatusOr<RecordSummary> SummarizeRecords(const std::string& path, int64_t most_shown, int64_t most_read,
                                               const RunOptions& run) {
  return Catching([&] { return SummarizeFiles(path, most_shown, most_read, run); });
}

}  // namespace runnel
