// TFRecord files, whose records may be Examples.
#include <map>
#include <set>

#include "core/status.h"
#include "core/storage.h"
#include "formats/byte_reader.h"
#include "formats/record_file.h"
#include "ops/text/example_wire.h"
#include "rows/formats.h"
#include "runnel/tensor_io.h"

namespace runnel::rows {
namespace {

absl::StatusOr<std::string_view> Unframe(std::string_view framed) {
  const std::optional<int64_t> length = RecordLength(framed);
  ByteReader reader(framed);
  reader.Bytes(kRecordHeaderSize);
  const std::string_view record = reader.Bytes(length.value_or(0));
  const auto checksum = reader.Fixed<uint32_t>();
  if (!reader.ok()) return DataLoss("it is cut short");
  if (checksum != RecordChecksum(record)) return DataLoss("it fails its checksum");
  return record;
}

class RecordReader final : public StreamReader {
 public:
  using StreamReader::StreamReader;

  absl::Status Start() {
    ASSIGN_OR_RETURN(const std::vector<Record> sample, Sample());
    count_ = 0;
    std::set<std::string> features;
    for (const Record& record : sample) {
      ForEachEntry(Unframe(record.bytes).value_or(""), FeatureMap::kFeatures,
                   [&](std::string_view key, std::string_view /*value*/) { features.emplace(key); });
    }
    columns_ = {features.contains("record") ? "" : "record"};
    columns_.insert(columns_.end(), features.begin(), features.end());
    traits_ = {.unit = "record",
               .is_typed = true,
               .is_open = true,
               .is_empty = sample.empty(),
               .whole = 0,
               .first_data = features.empty() ? 0 : 1};
    return absl::OkStatus();
  }

  absl::Status Select(const std::vector<int>& used, const std::vector<int>& /*numeric*/) override {
    std::vector<int> features = used;
    std::erase(features, 0);
    reads_features_ = !features.empty();
    index_ = ColumnIndex(columns_, features);
    return absl::OkStatus();
  }

  absl::Status Split(const Record& record, Cells& out) const override {
    ASSIGN_OR_RETURN(const std::string_view bytes, Unframe(record.bytes));
    out.cells.assign(columns_.size(), Cell());
    out.cells[0] = {Cell::Kind::kBytes, bytes};
    const auto take = [&](std::string_view key, std::string_view value) {
      // A list with no values takes two bytes.
      if (const int column = index_.Find(key); column > 0)
        out.cells[column] = {value.size() > 2 ? Cell::Kind::kFeature : Cell::Kind::kEmpty, value};
    };
    return !reads_features_ || ForEachEntry(bytes, FeatureMap::kFeatures, take)
               ? absl::OkStatus()
               : Invalid("it is not a tf.Example");
  }

  std::string TextOf(const Record& record) const override {
    const absl::StatusOr<std::string_view> bytes = Unframe(record.bytes);
    return bytes.ok() ? RecordAsJson(*bytes) : "";
  }

 private:
  absl::StatusOr<Frame> Next(std::string_view bytes, bool is_last) override {
    const std::optional<int64_t> length = RecordLength(bytes);
    if (!length && (bytes.size() >= kRecordHeaderSize || (is_last && count_ == 0))) {
      return count_ == 0
                 ? Invalid("it is not a TFRecord file")
                 : DataLoss("record ", count_ + 1, " has a corrupt length, so the rest cannot be read");
    }
    const size_t size = length.value_or(0) + kRecordFraming;
    if (bytes.size() < size && !is_last) return Frame();
    bytes = bytes.substr(0, size);
    return Frame{bytes.size(), true, {bytes, ++count_}};
  }

  int64_t count_ = 0;
  bool reads_features_ = false;
  ColumnIndex index_;
};

}  // namespace

absl::StatusOr<Tensor> FeatureValues(std::string_view feature, Allocator* allocator) {
  constexpr DType kByField[] = {DType::kString, DType::kFloat32, DType::kInt64};
  uint64_t tag = 0;
  std::string_view list;
  if (!WireReader(feature).Next(tag, list)) return Tensor();
  const uint64_t field = tag >> 3;
  if (field < 1 || field > std::size(kByField)) return Invalid("the feature is damaged");
  Tensor values = TensorStorage::Small(kByField[field - 1], {1});
  ASSIGN_OR_RETURN(const int64_t count, DecodeFeature(feature, values, 0, 1));
  if (count == 1) return values;
  ASSIGN_OR_RETURN(values, TensorStorage::Allocate(allocator, values.dtype(), {count}));
  RETURN_IF_ERROR(DecodeFeature(feature, values, 0, count).status());
  return values;
}

std::string RecordAsJson(std::string_view record) {
  std::map<std::string_view, absl::StatusOr<Tensor>> features;
  bool is_example = ForEachEntry(
      record, FeatureMap::kFeatures,
      [&](std::string_view key, std::string_view value) { features[key] = FeatureValues(value); });
  std::string json = "{";
  for (const auto& [key, values] : features) {
    is_example &= values.ok();
    if (json.size() > 1) json += ", ";
    AppendJsonElement(Tensor::Scalar(std::string(key)), 0, json);
    json += ": [";
    for (int64_t i = 0; values.ok() && i < values->size(); ++i)
      AppendJsonElement(*values, i, json += i > 0 ? ", " : "");
    json += ']';
  }
  if (is_example && (!features.empty() || record.size() <= 2)) return json + '}';
  json.clear();
  AppendJsonElement(Tensor::Scalar(std::string(record)), 0, json);
  return json;
}

ReaderOr OpenRecords(Source source) {
  auto reader = std::make_unique<RecordReader>(std::move(source));
  RETURN_IF_ERROR(reader->Start());
  return std::unique_ptr<Reader>(std::move(reader));
}

}  // namespace runnel::rows
