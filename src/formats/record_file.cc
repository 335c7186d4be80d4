#include "formats/record_file.h"

#include "core/status.h"
#include "formats/byte_reader.h"
#include "formats/crc32c.h"

namespace runnel {

uint32_t RecordChecksum(std::string_view bytes) { return MaskCrc(Crc32c(bytes)); }

std::optional<int64_t> RecordLength(std::string_view bytes) {
  ByteReader header(bytes);
  const auto length = header.Fixed<int64_t>();
  const bool is_sound = header.Fixed<uint32_t>() == RecordChecksum(bytes.substr(0, sizeof(length))) &&
                        header.ok() && length >= 0;
  return is_sound ? std::optional(length) : std::nullopt;
}

absl::StatusOr<bool> ReadTfRecord(InputStream& stream, std::string_view& record) {
  const auto damage = [&](std::string_view what) {
    return DataLoss(stream.file().path(), ": the record at offset ", stream.offset(), ' ', what);
  };
  ASSIGN_OR_RETURN(std::string_view bytes, stream.Peek(kRecordHeaderSize));
  if (bytes.empty()) return false;
  if (bytes.size() < kRecordHeaderSize) return damage("is cut short in its header");
  const std::optional<int64_t> length = RecordLength(bytes);
  if (!length) {
    const bool is_gzip = stream.offset() == 0 && bytes.starts_with("\x1f\x8b");
    return damage(is_gzip ? "is not one: the file looks gzipped, so name GZIP as its compression"
                          : "has a corrupt length");
  }
  ASSIGN_OR_RETURN(bytes, stream.Peek(*length + kRecordFraming));
  ByteReader body(bytes.substr(kRecordHeaderSize));
  record = body.Bytes(*length);
  const auto checksum = body.Fixed<uint32_t>();
  if (!body.ok()) return damage("is cut short");
  if (checksum != RecordChecksum(record)) return damage("fails its checksum");
  stream.Consume(*length + kRecordFraming);
  return true;
}

absl::Status WriteTfRecord(OutputStream& stream, std::string_view record) {
  std::string header, footer;
  AppendFixed<uint64_t>(header, record.size());
  AppendFixed(header, RecordChecksum(header));
  AppendFixed(footer, RecordChecksum(record));
  RETURN_IF_ERROR(stream.Append(header));
  RETURN_IF_ERROR(stream.Append(record));
  return stream.Append(footer);
}

absl::StatusOr<bool> ReadLine(InputStream& stream, std::string_view& line) {
  for (size_t searched = 0;;) {
    ASSIGN_OR_RETURN(const std::string_view bytes, stream.Peek(searched + 1));
    const size_t end = bytes.find('\n', searched);
    if (end != std::string_view::npos || bytes.size() == searched) {
      line = bytes.substr(0, end);
      stream.Consume(std::min(line.size() + 1, bytes.size()));
      return end != std::string_view::npos || line.find_first_not_of('\r') != std::string_view::npos;
    }
    searched = bytes.size();
  }
}

absl::StatusOr<bool> CsvReader::Read(InputStream& stream) {
  for (size_t wanted = 1;;) {
    ASSIGN_OR_RETURN(const std::string_view bytes, stream.Peek(wanted));
    if (bytes.empty()) return false;
    if (const size_t length = Split(bytes, bytes.size() < wanted); length > 0) {
      const int64_t start = stream.offset();
      stream.Consume(length);
      if (fault_ != nullptr) return Invalid(stream.file().path(), ": the row at offset ", start, ' ', fault_);
      return true;
    }
    wanted = 2 * bytes.size();
  }
}

size_t CsvReader::Split(std::string_view bytes, bool is_last) {
  fields_.clear();
  unescaped_.clear();
  fault_ = nullptr;
  for (size_t at = 0;; ++at) {
    const bool quoted = use_quotes_ && at < bytes.size() && bytes[at] == '"';
    at = quoted ? ReadQuoted(bytes, at + 1) : ReadPlain(bytes, at);
    if (at == bytes.size()) return is_last ? at : 0;
    if (bytes[at] == delimiter_) continue;
    if (bytes[at++] == '\n') return at;
    if (at == bytes.size()) return is_last ? at : 0;
    return bytes[at] == '\n' ? at + 1 : at;
  }
}

size_t CsvReader::ReadPlain(std::string_view bytes, size_t start) {
  size_t at = start;
  for (; at < bytes.size() && !EndsField(bytes[at]); ++at) {
    if (bytes[at] == '"' && use_quotes_) fault_ = "has a quote inside an unquoted field";
  }
  fields_.push_back(bytes.substr(start, at - start));
  return at;
}

size_t CsvReader::ReadQuoted(std::string_view bytes, size_t start) {
  bool escaped = false;
  size_t quote = bytes.find('"', start);
  for (; quote != std::string_view::npos; quote = bytes.find('"', quote + 2)) {
    if (quote + 1 == bytes.size() || EndsField(bytes[quote + 1])) break;
    escaped = true;
    if (bytes[quote + 1] != '"') fault_ = "has a quote inside a quoted field that is not doubled";
  }
  if (quote == std::string_view::npos) {
    fault_ = "has a quoted field that is never closed";
    return bytes.size();
  }
  std::string_view field = bytes.substr(start, quote - start);
  if (escaped) {
    // With room for the whole row from the start, no earlier field's view moves.
    if (unescaped_.empty()) unescaped_.reserve(bytes.size());
    const size_t begin = unescaped_.size();
    for (size_t i = 0; i < field.size(); i += field[i] == '"' ? 2 : 1) unescaped_ += field[i];
    field = std::string_view(unescaped_).substr(begin);
  }
  fields_.push_back(field);
  return quote + 1;
}

}  // namespace runnel
