// The records of TFRecord, text and CSV files. Each reader gives views that last until the stream's next use,
// and says whether there was a record.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/compressed_stream.h"

namespace runnel {

// A TFRecord is its length, the length's checksum, its bytes and their checksum.
inline constexpr size_t kRecordHeaderSize = sizeof(uint64_t) + sizeof(uint32_t);
inline constexpr size_t kRecordFraming = kRecordHeaderSize + sizeof(uint32_t);
uint32_t RecordChecksum(std::string_view bytes);
// The length that a sound header at the start of `bytes` gives.
std::optional<int64_t> RecordLength(std::string_view bytes);

// A record that is cut short or fails a checksum is DATA_LOSS, naming the file and the record's offset.
absl::StatusOr<bool> ReadTfRecord(InputStream& stream, std::string_view& record);
absl::Status WriteTfRecord(OutputStream& stream, std::string_view record);

// Without its line feed. A last line need not have one.
absl::StatusOr<bool> ReadLine(InputStream& stream, std::string_view& line);

// RFC 4180, with a row ending at CR, LF or both.
class CsvReader {
 public:
  CsvReader(char delimiter, bool use_quotes) : delimiter_(delimiter), use_quotes_(use_quotes) {}

  // A badly quoted row is INVALID_ARGUMENT, and is passed over.
  absl::StatusOr<bool> Read(InputStream& stream);
  const std::vector<std::string_view>& fields() const { return fields_; }

 private:
  // Returns the row's length with its line break, or 0 when more bytes are needed.
  size_t Split(std::string_view bytes, bool is_last);
  // These two return where the field ends.
  size_t ReadQuoted(std::string_view bytes, size_t start);
  size_t ReadPlain(std::string_view bytes, size_t start);
  bool EndsField(char letter) const { return letter == delimiter_ || letter == '\n' || letter == '\r'; }

  const char delimiter_;
  const bool use_quotes_;
  std::vector<std::string_view> fields_;
  std::string unescaped_;
  const char* fault_ = nullptr;
};

}  // namespace runnel
