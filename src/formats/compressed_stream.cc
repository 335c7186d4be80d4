#include "formats/compressed_stream.h"

#include <snappy.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "core/status.h"
#include "formats/byte_reader.h"

namespace runnel {
namespace {

// Stays in the cache, and is half of what TensorFlow's Snappy reader accepts as a block.
constexpr size_t kBlockSize = size_t{128} << 10;

int WindowBits(Compression compression) {
  constexpr int kGzipWrapper = 16;
  return MAX_WBITS + (compression == Compression::kGzip ? kGzipWrapper : 0);
}

Bytef* ZlibBytes(const char* bytes) { return reinterpret_cast<Bytef*>(const_cast<char*>(bytes)); }

}  // namespace

class InputStream::Decoder {
 public:
  virtual ~Decoder() = default;
  // Fills some of `out`, which is not empty, and none of it only at the end.
  virtual absl::StatusOr<size_t> Read(const InputFile& file, std::span<char> out) = 0;
  virtual bool is_cut_short() const = 0;  // At the end.
};

namespace {

class Inflater final : public InputStream::Decoder {
 public:
  explicit Inflater(Compression compression) : compression_(compression) {
    if (inflateInit2(&stream_, WindowBits(compression)) != Z_OK) throw std::bad_alloc();
  }
  ~Inflater() override { inflateEnd(&stream_); }

  absl::StatusOr<size_t> Read(const InputFile& file, std::span<char> out) override {
    const auto room = static_cast<uInt>(std::min(out.size(), kBlockSize));
    stream_.next_out = ZlibBytes(out.data());
    stream_.avail_out = room;
    while (stream_.avail_out == room) {
      RETURN_IF_ERROR(damage_);
      bool has_ended = false;
      if (stream_.avail_in == 0) {
        ASSIGN_OR_RETURN(const size_t count, file.Read(position_, input_));
        position_ += static_cast<int64_t>(count);
        stream_.next_in = ZlibBytes(input_.data());
        stream_.avail_in = static_cast<uInt>(count);
        has_ended = count == 0;
        if (has_ended && !unfinished_) break;
      }
      const int result = inflate(&stream_, Z_BLOCK);
      unfinished_ = result != Z_STREAM_END;
      if (result == Z_BUF_ERROR && has_ended) break;
      constexpr int kInLastBlock = 64, kAfterBlock = 128;  // Bits of data_type.
      if ((stream_.data_type & (kInLastBlock | kAfterBlock)) == kAfterBlock) {
        block_end_ = position_ - stream_.avail_in;
        output_at_block_end_ = stream_.total_out;
      }
      if (result == Z_STREAM_END) {
        inflateReset(&stream_);  // Another member may follow.
      } else if (result != Z_OK && result != Z_BUF_ERROR) {
        damage_ =
            DataLoss(file.path(), " is not valid ", compression_ == Compression::kGzip ? "gzip" : "zlib",
                     " data near offset ", position_ - stream_.avail_in, ": ",
                     stream_.msg != nullptr ? stream_.msg : zError(result));
      }
    }
    return room - stream_.avail_out;
  }

  // A writer that has flushed but not closed leaves whole blocks, and then at most the bits of an empty one.
  bool is_cut_short() const override {
    constexpr int64_t kEmptyBlockBytes = 2;
    return unfinished_ && (!block_end_ || stream_.total_out != output_at_block_end_ ||
                           position_ - *block_end_ > kEmptyBlockBytes);
  }

 private:
  const Compression compression_;
  z_stream stream_{};
  std::string input_ = std::string(kBlockSize / 4, '\0');
  int64_t position_ = 0;
  bool unfinished_ = false;
  std::optional<int64_t> block_end_;  // In the file.
  uLong output_at_block_end_ = 0;
  absl::Status damage_;
};

class SnappyDecoder final : public InputStream::Decoder {
 public:
  absl::StatusOr<size_t> Read(const InputFile& file, std::span<char> out) override {
    while (used_ == block_.size() && position_ < file.size()) RETURN_IF_ERROR(ReadBlock(file));
    const size_t count = block_.copy(out.data(), out.size(), used_);
    used_ += count;
    return count;
  }

  bool is_cut_short() const override { return false; }

 private:
  absl::Status ReadBlock(const InputFile& file) {
    const auto damage = [&] {
      return DataLoss(file.path(), " has no valid Snappy block at offset ", position_);
    };
    std::string bytes(sizeof(uint32_t), '\0');
    RETURN_IF_ERROR(file.Read(position_, bytes).status());
    const int64_t length = __builtin_bswap32(ByteReader(bytes).Fixed<uint32_t>());
    const int64_t start = position_ + static_cast<int64_t>(sizeof(uint32_t));
    if (length > file.size() - start) return damage();
    bytes.resize(length);
    RETURN_IF_ERROR(file.Read(start, bytes).status());
    // Checking first keeps a false length from being allocated.
    if (!snappy::IsValidCompressedBuffer(bytes.data(), bytes.size())) return damage();
    snappy::Uncompress(bytes.data(), bytes.size(), &block_);
    used_ = 0;
    position_ = start + length;
    return absl::OkStatus();
  }

  std::string block_;
  size_t used_ = 0;
  int64_t position_ = 0;
};

std::unique_ptr<InputStream::Decoder> MakeDecoder(Compression compression) {
  if (compression == Compression::kNone) return nullptr;
  if (compression == Compression::kSnappy) return std::make_unique<SnappyDecoder>();
  return std::make_unique<Inflater>(compression);
}

}  // namespace

std::optional<Compression> CompressionNamed(std::string_view name) {
  if (name.empty()) return Compression::kNone;
  if (name == "ZLIB") return Compression::kZlib;
  if (name == "GZIP") return Compression::kGzip;
  if (name == "SNAPPY") return Compression::kSnappy;
  return std::nullopt;
}

InputStream::InputStream(std::unique_ptr<InputFile> file, Compression compression, int64_t max_buffer)
    : file_(std::move(file)), decoder_(MakeDecoder(compression)), max_buffer_(max_buffer) {}

InputStream::~InputStream() = default;

absl::StatusOr<std::string_view> InputStream::Fill(uint64_t count) {
  std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
  end_ -= std::exchange(begin_, 0);
  while (end_ < count) {
    // The buffer grows only with bytes that the file really has, whatever a damaged length asks for.
    if (end_ == buffer_.size()) {
      if (static_cast<int64_t>(end_) >= max_buffer_) {
        return Exhausted(file_->path(), " has a record at offset ", offset_,
                         " that passes the memory limit of ", max_buffer_, " bytes");
      }
      const size_t first = decoder_ ? kBlockSize : std::min<size_t>(kBlockSize, file_->size() + 1);
      buffer_.resize(std::max(first, 2 * end_));
    }
    const std::span<char> room = std::span(buffer_).subspan(end_);
    ASSIGN_OR_RETURN(const size_t more, decoder_ ? decoder_->Read(*file_, room)
                                                 : file_->Read(offset_ + static_cast<int64_t>(end_), room));
    if (more == 0 && decoder_ && decoder_->is_cut_short())
      return DataLoss(file_->path(), " is cut short: its compressed data ends at offset ", offset_ + end_);
    if (more == 0) break;
    end_ += more;
  }
  return buffered();
}

absl::Status InputStream::Skip(int64_t count) {
  if (!decoder_ && count > static_cast<int64_t>(buffered().size())) {
    offset_ += std::clamp<int64_t>(file_->size() - offset_, 0, count);
    begin_ = end_ = 0;
    return absl::OkStatus();
  }
  while (count > 0) {
    ASSIGN_OR_RETURN(const std::string_view bytes, Peek(1));
    if (bytes.empty()) break;
    const size_t step = std::min<size_t>(count, bytes.size());
    Consume(step);
    count -= static_cast<int64_t>(step);
  }
  return absl::OkStatus();
}

struct OutputStream::Deflater {
  explicit Deflater(Compression compression) {
    constexpr int kMemoryLevel = 9;
    if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, WindowBits(compression), kMemoryLevel,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
  }
  ~Deflater() { deflateEnd(&stream); }

  absl::Status Write(std::string_view bytes, bool last, OutputFile& file) {
    stream.next_in = ZlibBytes(bytes.data());
    stream.avail_in = static_cast<uInt>(bytes.size());
    do {
      stream.next_out = ZlibBytes(output.data());
      stream.avail_out = static_cast<uInt>(output.size());
      deflate(&stream, last ? Z_FINISH : Z_NO_FLUSH);
      RETURN_IF_ERROR(file.Append({output.data(), output.size() - stream.avail_out}));
    } while (stream.avail_out == 0);
    return absl::OkStatus();
  }

  z_stream stream{};
  std::string output = std::string(kBlockSize, '\0');
};

OutputStream::OutputStream(std::unique_ptr<OutputFile> file, Compression compression)
    : file_(std::move(file)), compression_(compression) {
  if (compression == Compression::kZlib || compression == Compression::kGzip) {
    deflater_ = std::make_unique<Deflater>(compression);
  }
}

OutputStream::~OutputStream() = default;

absl::Status OutputStream::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kBlockSize - pending_.size());
    pending_ += bytes.substr(0, count);
    bytes.remove_prefix(count);
    if (pending_.size() == kBlockSize) RETURN_IF_ERROR(Flush(false));
  }
  return absl::OkStatus();
}

absl::Status OutputStream::Commit() {
  RETURN_IF_ERROR(Flush(true));
  return file_->Commit();
}

absl::Status OutputStream::Flush(bool last) {
  absl::Status status;
  if (deflater_) {
    status = deflater_->Write(pending_, last, *file_);
  } else if (compression_ == Compression::kSnappy && !pending_.empty()) {
    std::string block, framed;
    snappy::Compress(pending_.data(), pending_.size(), &block);
    AppendFixed(framed, __builtin_bswap32(static_cast<uint32_t>(block.size())));
    status = file_->Append(framed + block);
  } else {
    status = file_->Append(pending_);
  }
  pending_.clear();
  return status;
}

}  // namespace runnel
