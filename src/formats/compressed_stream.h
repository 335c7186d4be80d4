// Files as streams of bytes, plain or compressed, in bounded memory.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/files.h"

namespace runnel {

// Snappy is TensorFlow's framing of it: blocks that each follow their length as a big-endian uint32.
enum class Compression : uint8_t { kNone, kZlib, kGzip, kSnappy };
// From "", "ZLIB", "GZIP" or "SNAPPY".
std::optional<Compression> CompressionNamed(std::string_view name);

class InputStream {
 public:
  // Holding more than `max_buffer` bytes at once is RESOURCE_EXHAUSTED.
  InputStream(std::unique_ptr<InputFile> file, Compression compression, int64_t max_buffer);
  ~InputStream();

  const InputFile& file() const { return *file_; }
  // Of the next byte, counted after decompression.
  int64_t offset() const { return offset_; }

  // The bytes that are already at hand. Peek and Skip invalidate them.
  std::string_view buffered() const { return {buffer_.data() + begin_, end_ - begin_}; }
  // At least `count` bytes, or all that are left. Damage is DATA_LOSS, once the bytes before it are used up.
  absl::StatusOr<std::string_view> Peek(uint64_t count) {
    if (end_ - begin_ >= count) return buffered();
    return Fill(count);
  }
  void Consume(size_t count) {  // No more than are buffered.
    begin_ += count;
    offset_ += static_cast<int64_t>(count);
  }
  // Passes over `count` bytes, or all that are left.
  absl::Status Skip(int64_t count);

  class Decoder;

 private:
  absl::StatusOr<std::string_view> Fill(uint64_t count);

  const std::unique_ptr<InputFile> file_;
  const std::unique_ptr<Decoder> decoder_;  // Null for a plain file.
  const int64_t max_buffer_;
  std::string buffer_;
  size_t begin_ = 0;
  size_t end_ = 0;
  int64_t offset_ = 0;
};

// Like its OutputFile, it appears only at Commit.
class OutputStream {
 public:
  OutputStream(std::unique_ptr<OutputFile> file, Compression compression);
  ~OutputStream();

  absl::Status Append(std::string_view bytes);
  absl::Status Commit();

 private:
  struct Deflater;
  absl::Status Flush(bool last);

  const std::unique_ptr<OutputFile> file_;
  const Compression compression_;
  std::unique_ptr<Deflater> deflater_;
  std::string pending_;
};

}  // namespace runnel
