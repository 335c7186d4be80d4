#include "rows/source.h"

#include <unicode/ucnv.h>

#include <algorithm>
#include <array>

#include "core/status.h"
#include "formats/record_file.h"

namespace runnel::rows {
namespace {

// A stream as the file of another, which reads it from start to end.
class StreamFile : public InputFile {
 public:
  explicit StreamFile(std::unique_ptr<InputStream> stream)
      : InputFile(stream->file().path(), kUnknownSize), stream_(std::move(stream)) {}

  absl::StatusOr<size_t> Read(int64_t /*offset*/, std::span<char> buffer) const override {
    ASSIGN_OR_RETURN(const std::string_view bytes, stream_->Peek(buffer.size()));
    const size_t count = bytes.copy(buffer.data(), buffer.size());
    stream_->Consume(count);
    return count;
  }
  absl::Status CheckUnchanged() const override { return stream_->file().CheckUnchanged(); }

 protected:
  const std::unique_ptr<InputStream> stream_;
};

class Utf8File final : public StreamFile {
 public:
  Utf8File(std::unique_ptr<InputStream> stream, const char* encoding) : StreamFile(std::move(stream)) {
    UErrorCode error = U_ZERO_ERROR;
    from_.adoptInstead(ucnv_open(encoding, &error));
    to_.adoptInstead(ucnv_open("UTF-8", &error));
    ucnv_setToUCallBack(from_.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &error);
  }

  absl::StatusOr<size_t> Read(int64_t /*offset*/, std::span<char> buffer) const override {
    char* out = buffer.data();
    for (bool has_ended = false; !has_ended && out < buffer.data() + buffer.size();) {
      ASSIGN_OR_RETURN(const std::string_view bytes, stream_->Peek(1));
      has_ended = bytes.empty();
      const char* in = bytes.data();
      UErrorCode error = U_ZERO_ERROR;
      ucnv_convertEx(to_.getAlias(), from_.getAlias(), &out, buffer.data() + buffer.size(), &in,
                     in + bytes.size(), pivot_.data(), &pivot_read_, &pivot_written_,
                     pivot_.data() + pivot_.size(), 0, static_cast<UBool>(has_ended), &error);
      stream_->Consume(in - bytes.data());
      if (U_FAILURE(error) != 0 && error != U_BUFFER_OVERFLOW_ERROR)
        return Invalid("the text at offset ", stream_->offset(),
                       " is not in the encoding that its first bytes name");
    }
    return out - buffer.data();
  }

 private:
  icu::LocalUConverterPointer from_, to_;
  mutable std::array<UChar, 1024> pivot_{};
  mutable UChar* pivot_read_ = pivot_.data();
  mutable UChar* pivot_written_ = pivot_.data();
};

Compression CompressionOf(std::string_view start) {
  if (RecordLength(start)) return Compression::kNone;
  if (start.starts_with("\x1f\x8b")) return Compression::kGzip;
  // Of zlib's four headers, "x^" could be text.
  const bool is_zlib = start.starts_with("x\x01") || start.starts_with("x\x9c") ||
                       start.starts_with("x\xda") ||
                       (start.starts_with("x^") &&
                        std::any_of(start.begin(), start.end(), [](unsigned char c) { return c < '\t'; }));
  return is_zlib ? Compression::kZlib : Compression::kNone;
}

}  // namespace

absl::StatusOr<Source> Source::Open(std::unique_ptr<InputFile> file, int64_t max_buffer) {
  constexpr size_t kSniffed = 1024;
  Source source;
  std::unique_ptr<InputStream>& top = source.top_ =
      std::make_unique<InputStream>(std::move(file), Compression::kNone, max_buffer);
  source.raw_ = top.get();
  source.max_buffer_ = max_buffer;
  ASSIGN_OR_RETURN(std::string_view start, top->Peek(kSniffed));
  if (const Compression compression = CompressionOf(start.substr(0, kSniffed));
      compression != Compression::kNone) {
    top =
        std::make_unique<InputStream>(std::make_unique<StreamFile>(std::move(top)), compression, max_buffer);
    ASSIGN_OR_RETURN(start, top->Peek(kSniffed));
  }
  UErrorCode error = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* encoding = ucnv_detectUnicodeSignature(
      start.data(), static_cast<int32_t>(std::min(start.size(), kSniffed)), &mark, &error);
  // UTF-7's mark is plain text, and a record's length can look like any.
  if (encoding == nullptr || start[0] == '+' || RecordLength(start)) return source;
  top->Consume(mark);
  if (encoding != std::string_view("UTF-8"))
    top = std::make_unique<InputStream>(std::make_unique<Utf8File>(std::move(top), encoding),
                                        Compression::kNone, max_buffer);
  return source;
}

double Source::share() const {
  const int64_t size = file().size();
  return size == InputFile::kUnknownSize
             ? -1
             : static_cast<double>(raw_->offset()) / static_cast<double>(std::max<int64_t>(size, 1));
}

absl::StatusOr<size_t> StreamReader::Scan(ReadLimits limits, std::vector<Record>& records) {
  constexpr size_t kLeastRead = 16 << 10;
  InputStream& stream = source_.stream();
  records.clear();
  size_t used = 0;
  for (bool is_last = false;
       std::ssize(records) < limits.records && used < static_cast<size_t>(limits.bytes);) {
    const std::string_view held = stream.buffered(), rest = held.substr(used);
    if (!rest.empty()) {
      const absl::StatusOr<Frame> frame = Next(rest, is_last);
      if (!frame.ok()) return frame.status();
      if (frame->is_record) records.push_back(frame->record);
      used += frame->length;
      if (frame->length > 0) continue;
    }
    if (is_last) break;
    const auto start = reinterpret_cast<uintptr_t>(held.data());
    const size_t wanted = held.size() + std::max(kLeastRead, rest.size());
    ASSIGN_OR_RETURN(const std::string_view more, stream.Peek(wanted));
    is_last = more.size() < wanted;
    if (reinterpret_cast<uintptr_t>(more.data()) == start) continue;
    for (Record& moved : records)
      moved.bytes = more.substr(reinterpret_cast<uintptr_t>(moved.bytes.data()) - start, moved.bytes.size());
  }
  return used;
}

absl::Status StreamReader::Read(ReadLimits limits, std::vector<Record>& records) {
  // There may be more blank lines than the limit.
  for (;;) {
    ASSIGN_OR_RETURN(const size_t used, Scan(limits, records));
    source_.stream().Consume(used);
    if (used == 0) return source_.stream().file().CheckUnchanged();
    if (!records.empty()) return absl::OkStatus();
  }
}

absl::StatusOr<std::vector<Record>> StreamReader::Sample() {
  std::vector<Record> records;
  RETURN_IF_ERROR(Scan({.records = 200, .bytes = 1 << 20}, records).status());
  return records;
}

}  // namespace runnel::rows
