// The bytes of a file or a pipe, uncompressed, and as UTF-8 if they start with a byte-order mark.
#pragma once

#include <memory>
#include <string>

#include "formats/compressed_stream.h"
#include "rows/reader.h"

namespace runnel::rows {

class Source {
 public:
  // No record may be longer than `max_buffer`.
  static absl::StatusOr<Source> Open(std::unique_ptr<InputFile> file, int64_t max_buffer);

  InputStream& stream() const { return *top_; }
  const InputFile& file() const { return raw_->file(); }
  bool is_plain_file() const { return raw_ == top_.get() && file().size() != InputFile::kUnknownSize; }
  int64_t max_buffer() const { return max_buffer_; }
  double share() const;  // As a Reader's.

 private:
  std::unique_ptr<InputStream> top_;
  const InputStream* raw_ = nullptr;  // The top, or one that it owns.
  int64_t max_buffer_ = 0;
};

// A reader whose records follow each other in a stream.
class StreamReader : public Reader {
 public:
  explicit StreamReader(Source source) : source_(std::move(source)) {}

  absl::Status Read(ReadLimits limits, std::vector<Record>& records) final;
  double share() const final { return source_.share(); }

 protected:
  struct Frame {
    size_t length = 0;  // Of all that it passes over. 0 asks for more bytes.
    bool is_record = false;
    Record record = {};
  };

  // Looks at the start of `bytes`, which are not empty, and are all that is left if `is_last`.
  virtual absl::StatusOr<Frame> Next(std::string_view bytes, bool is_last) = 0;
  // The first records, or some of them, without moving on. It may only be called before any other read, and
  // the caller must then rewind its own count of places.
  absl::StatusOr<std::vector<Record>> Sample();

  Source source_;

 private:
  absl::StatusOr<size_t> Scan(ReadLimits limits, std::vector<Record>& records);
};

// The position of the first of those letters from `at` on, or the text's size.
template <char... kLetters>
size_t FindAny(std::string_view text, size_t at = 0) {
  using Bytes [[gnu::vector_size(16)]] = char;
  for (; at + sizeof(Bytes) <= text.size(); at += sizeof(Bytes)) {
    Bytes block;
    __builtin_memcpy(&block, text.data() + at, sizeof(block));
    const auto hits = ((block == kLetters) | ...);
    uint64_t halves[2];
    __builtin_memcpy(halves, &hits, sizeof(halves));
    if (halves[0] != 0) return at + __builtin_ctzll(halves[0]) / 8;
    if (halves[1] != 0) return at + 8 + __builtin_ctzll(halves[1]) / 8;
  }
  while (at < text.size() && ((text[at] != kLetters) && ...)) ++at;
  return at;
}

// The length of a line whose text ends at `end`, with its LF, CRLF or CR; or 0 if only more bytes can tell.
inline size_t LineLength(std::string_view bytes, size_t end, bool is_last) {
  if (end + 1 >= bytes.size()) return is_last ? bytes.size() : 0;
  return end + (bytes[end] == '\r' && bytes[end + 1] == '\n' ? 2 : 1);
}

[[gnu::always_inline]] inline bool IsBlank(std::string_view text) {
  return text.empty() || (text[0] <= ' ' && text.find_first_not_of(" \t\r\n") == std::string_view::npos);
}

}  // namespace runnel::rows
