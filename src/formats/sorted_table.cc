#include "formats/sorted_table.h"

#include <snappy.h>

#include <algorithm>

#include "core/status.h"
#include "formats/byte_reader.h"
#include "formats/crc32c.h"
#include "formats/sniff.h"

namespace runnel {
namespace {

constexpr uint64_t kMagic = 0xdb4775248b80fb57;
constexpr int64_t kFooterSize = 48;
constexpr uint64_t kTrailerSize = 5;  // After each block: how it is compressed, and its checksum.
constexpr char kPlainBlock = 0;
constexpr char kSnappyBlock = 1;
// Neither Snappy nor the sharing of keys' prefixes saves this much, so a block that claims to is damaged.
constexpr uint64_t kMaxExpansion = 64;

// Writes each key whole, so that each can be a restart point, where a reader's search may land.
class BlockWriter {
 public:
  void Add(std::string_view key, std::string_view value) {
    AppendFixed<uint32_t>(restarts_, bytes_.size());
    for (const size_t number : {size_t{0}, key.size(), value.size()}) AppendVarint(bytes_, number);
    bytes_.append(key).append(value);
  }
  size_t size() const { return bytes_.size(); }

  // Appends the block at `offset`, which it advances, and returns the handle that says where it lies.
  absl::StatusOr<std::string> Flush(OutputFile& file, uint64_t& offset) {
    if (restarts_.empty()) AppendFixed<uint32_t>(restarts_, 0);
    std::string block = std::exchange(bytes_, {}) + restarts_;
    AppendFixed<uint32_t>(block, std::exchange(restarts_, {}).size() / sizeof(uint32_t));
    std::string handle;
    AppendVarint(handle, offset);
    AppendVarint(handle, block.size());
    block += kPlainBlock;
    AppendFixed(block, MaskCrc(Crc32c(block)));
    offset += block.size();
    RETURN_IF_ERROR(file.Append(block));
    return handle;
  }

 private:
  std::string bytes_;
  std::string restarts_;
};

}  // namespace

absl::StatusOr<SortedTable> SortedTable::Open(const FileSystem& files, const std::string& path) {
  SortedTable table;
  ASSIGN_OR_RETURN(table.file_, files.OpenDetached(path));
  RETURN_IF_ERROR(table.ReadIndex());
  return table;
}

absl::Status SortedTable::ReadIndex() {
  std::string footer(kFooterSize, '\0');
  RETURN_IF_ERROR(file_->Read(std::max<int64_t>(file_->size() - kFooterSize, 0), footer).status());
  if (ByteReader(std::string_view(footer).substr(kFooterSize - sizeof(kMagic))).Fixed<uint64_t>() != kMagic) {
    return DataLoss(path(), ": the file is ",
                    DescribeForeignFile(*file_).value_or("cut short, or not a checkpoint"));
  }
  ByteReader handles(footer);
  handles.Varint();  // The handle of a block of filters, which checkpoints do not use.
  handles.Varint();
  const Block index{.offset = handles.Varint(), .size = handles.Varint()};
  return Visit(index, [&](std::string_view limit, std::string_view value) {
    ByteReader handle(value);
    Block block{.limit = std::string(limit), .offset = handle.Varint(), .size = handle.Varint()};
    const bool in_order = blocks_.empty() || (block.offset >= blocks_.back().offset + blocks_.back().size &&
                                              block.limit >= blocks_.back().limit);
    if (!handle.ok() || !in_order) return DataLoss(path(), ": the list of blocks is damaged");
    blocks_.push_back(std::move(block));
    return absl::OkStatus();
  });
}

absl::StatusOr<std::string> SortedTable::ReadBlock(const Block& block) const {
  const auto file_size = static_cast<uint64_t>(file_->size());
  if (block.offset > file_size || block.size > file_size - block.offset) {
    return DataLoss(path(), ": a block lies past the end of the file");
  }
  std::string bytes(block.size + kTrailerSize, '\0');
  RETURN_IF_ERROR(file_->Read(static_cast<int64_t>(block.offset), bytes).status());
  ByteReader reader(bytes);
  const std::string_view checked = reader.Bytes(block.size + 1);
  if (MaskCrc(Crc32c(checked)) != reader.Fixed<uint32_t>()) {
    return DataLoss(path(), ": the block at byte ", block.offset, " fails its checksum");
  }
  const char compression = checked.back();
  bytes.resize(block.size);
  if (compression == kPlainBlock) return bytes;
  std::string expanded;
  size_t size = 0;
  if (compression != kSnappyBlock || !snappy::GetUncompressedLength(bytes.data(), bytes.size(), &size) ||
      size > kMaxExpansion * bytes.size() || !snappy::Uncompress(bytes.data(), bytes.size(), &expanded)) {
    return DataLoss(path(), ": the block at byte ", block.offset, " cannot be decompressed");
  }
  return expanded;
}

absl::Status SortedTable::Visit(const Block& block, Visitor visit) const {
  ASSIGN_OR_RETURN(const std::string bytes, ReadBlock(block));
  const auto damaged = [&] { return DataLoss(path(), ": the block at byte ", block.offset, " is damaged"); };
  const std::string_view all = bytes;
  if (all.size() < sizeof(uint32_t)) return damaged();
  const uint64_t restarts = ByteReader(all.substr(all.size() - sizeof(uint32_t))).Fixed<uint32_t>();
  const uint64_t tail = (restarts + 1) * sizeof(uint32_t);
  if (tail > all.size()) return damaged();

  std::string key;
  uint64_t key_bytes = 0;
  for (ByteReader reader(all.substr(0, all.size() - tail)); !reader.empty();) {
    const uint64_t shared = reader.Varint();
    const uint64_t own = reader.Varint();
    const uint64_t value_size = reader.Varint();
    if (shared > key.size()) return damaged();
    key.erase(shared).append(reader.Bytes(own));
    const std::string_view value = reader.Bytes(value_size);
    key_bytes += key.size();
    if (!reader.ok() || key_bytes > kMaxExpansion * all.size()) return damaged();
    RETURN_IF_ERROR(visit(key, value));
  }
  return absl::OkStatus();
}

absl::Status SortedTable::ForEach(Visitor visit) const {
  for (const Block& block : blocks_) RETURN_IF_ERROR(Visit(block, visit));
  return absl::OkStatus();
}

absl::Status SortedTable::Find(std::string_view key, Visitor visit) const {
  const auto block = std::partition_point(blocks_.begin(), blocks_.end(),
                                          [&](const Block& earlier) { return earlier.limit < key; });
  bool found = false;
  if (block != blocks_.end()) {
    RETURN_IF_ERROR(Visit(*block, [&](std::string_view own_key, std::string_view value) {
      found |= own_key == key;
      return own_key == key ? visit(key, value) : absl::OkStatus();
    }));
  }
  return found ? absl::OkStatus() : DataLoss(path(), ": an entry is missing");
}

absl::Status WriteSortedTable(const std::map<std::string, std::string>& entries, OutputFile& file) {
  constexpr size_t kBlockSize = 256 << 10;
  BlockWriter block;
  BlockWriter index;
  uint64_t offset = 0;
  for (const auto& [key, value] : entries) {
    block.Add(key, value);
    if (block.size() >= kBlockSize || key == entries.rbegin()->first) {
      ASSIGN_OR_RETURN(const std::string handle, block.Flush(file, offset));
      index.Add(key, handle);
    }
  }
  ASSIGN_OR_RETURN(std::string footer, BlockWriter().Flush(file, offset));
  ASSIGN_OR_RETURN(const std::string index_handle, index.Flush(file, offset));
  footer.append(index_handle).resize(kFooterSize - sizeof(kMagic));
  AppendFixed(footer, kMagic);
  return file.Append(footer);
}

}  // namespace runnel
