#include <algorithm>
#include <array>
#include <cstdio>

#include "core/mapped_file.h"
#include "core/process_limits.h"
#include "core/shapes.h"
#include "core/status.h"
#include "formats/byte_reader.h"
#include "formats/checkpoint.h"
#include "formats/crc32c.h"
#include "formats/sniff.h"
#include "formats/sorted_table.h"
#include "formats/tensor_proto.h"
#include "runnel/proto/checkpoint.pb.h"

namespace runnel {
namespace {

constexpr int kVersion = 1;

std::string ShardPath(const std::string& prefix, int shard, int shards) {
  std::array<char, 40> suffix{};
  std::snprintf(suffix.data(), suffix.size(), ".data-%05d-of-%05d", shard, shards);
  return prefix + suffix.data();
}

// A partitioned tensor has a record that lists its slices, and each slice a record under TensorSlice::Key.
struct Index {
  static absl::StatusOr<Index> Read(const FileSystem& files, const std::string& prefix) {
    ASSIGN_OR_RETURN(const SortedTable table, SortedTable::Open(files, prefix + ".index"));
    Index index;
    proto::BundleHeaderProto header;
    RETURN_IF_ERROR(table.ForEach([&](std::string_view key, std::string_view value) {
      google::protobuf::MessageLite* record = &header;
      if (!key.empty()) record = &index.records[std::string(key)];
      return record->ParseFromArray(value.data(), static_cast<int>(value.size()))
                 ? absl::OkStatus()
                 : DataLoss(table.path(), ": the record of ", key, " is damaged");
    }));
    if (header.endianness() != 0) return Unimplemented(table.path(), ": written on a big-endian machine");
    if (header.version().min_consumer() > kVersion)
      return Unimplemented(table.path(), ": needs a newer reader");
    index.shards = header.num_shards();
    return index;
  }

  // Adds a record, or more slices to the one that is there.
  absl::Status Add(const std::string& key, const proto::BundleEntryProto& record) {
    const auto [earlier, is_new] = records.emplace(key, record);
    if (is_new) return absl::OkStatus();
    proto::BundleEntryProto& whole = earlier->second;
    if (whole.slices().empty() || record.slices().empty()) {
      return Invalid(key.starts_with('\0') ? "a slice" : key, " is saved twice");
    }
    if (whole.dtype() != record.dtype() ||
        whole.shape().SerializeAsString() != record.shape().SerializeAsString()) {
      return Invalid("the slices of ", key, " disagree about its dtype or shape");
    }
    whole.mutable_slices()->MergeFrom(record.slices());
    return absl::OkStatus();
  }

  // The file is still to be committed.
  absl::StatusOr<std::unique_ptr<OutputFile>> Write(const FileSystem& files,
                                                    const std::string& prefix) const {
    proto::BundleHeaderProto header;
    header.set_num_shards(shards);
    header.mutable_version()->set_producer(kVersion);
    std::map<std::string, std::string> entries = {{"", header.SerializeAsString()}};
    for (const auto& [key, record] : records) entries[key] = record.SerializeAsString();
    ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, files.Create(prefix + ".index"));
    RETURN_IF_ERROR(WriteSortedTable(entries, *file));
    return file;
  }

  int shards = 0;
  std::map<std::string, proto::BundleEntryProto> records;
};

// The shards' names hold their number. Replacing a shard under its own name would break the checkpoint that
// is there, so the new one then claims one shard more than it has, until its index has replaced the old one.
absl::StatusOr<int> ShardsToClaim(const FileSystem& files, const std::string& prefix, int shards) {
  if (!files.Exists(prefix + ".index")) return shards;
  const absl::StatusOr<Index> earlier = Index::Read(files, prefix);
  // What cannot be read now may still be whole.
  if (absl::IsUnknown(earlier.status()) || absl::IsUnavailable(earlier.status())) return earlier.status();
  return earlier.ok() && earlier->shards == shards ? shards + 1 : shards;
}

// Gives a committed checkpoint's shards their usual names. It is whole at each step, so this may fail.
absl::Status Renumber(const FileSystem& files, const std::string& prefix, Index index, int shards) {
  const int claimed = std::exchange(index.shards, shards);
  if (claimed == shards) return absl::OkStatus();
  for (int shard = 0; shard < shards; ++shard) {
    RETURN_IF_ERROR(files.Link(ShardPath(prefix, shard, claimed), ShardPath(prefix, shard, shards)));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, index.Write(files, prefix));
  RETURN_IF_ERROR(file->Commit());
  for (int shard = 0; shard < shards; ++shard)
    RETURN_IF_ERROR(files.Remove(ShardPath(prefix, shard, claimed)));
  return absl::OkStatus();
}

// Strings are stored as their lengths in varints, a checksum of those, and then their bytes. Both checksums
// take the lengths as fixed-width integers.
uint32_t ExtendByLength(uint32_t crc, uint64_t length) {
  return Crc32c(
      {reinterpret_cast<const char*>(&length), length > UINT32_MAX ? sizeof(uint64_t) : sizeof(uint32_t)},
      crc);
}

constexpr int64_t kLeastMapped = 64 << 10;
constexpr size_t kPiece = 256 << 10;  // Still in the cache when it is summed.

struct Shard {
  std::shared_ptr<const InputFile> file;
  std::shared_ptr<const MappedFile> mapped;  // May be null.
};

// The bytes of one tensor or slice in a shard.
struct StoredValues {
  absl::StatusOr<Tensor> operator()(Context& context) const {
    if (std::optional<Tensor> copy = spills ? Spill(context) : std::nullopt) return *std::move(copy);
    Tensor tensor = BorrowMapped();
    const bool is_mapped = tensor.has_value();
    if (!is_mapped) {
      ASSIGN_OR_RETURN(tensor, context.Allocate(dtype, shape));
    }
    ASSIGN_OR_RETURN(const uint32_t actual, dtype == DType::kString
                                                ? ReadStrings(context, tensor)
                                                : ReadNumbers(context, tensor, is_mapped));
    if (MaskCrc(actual) != crc) return DataLoss(shard.file->path(), ": tensor ", key, " fails its checksum");
    if (dtype == DType::kBool) {
      for (std::byte& byte : tensor.mutable_bytes()) byte = std::min(byte, std::byte{1});
    }
    return tensor;
  }

  // No value for a tensor that is better copied, or is not aligned in the file.
  Tensor BorrowMapped() const {
    if (shard.mapped == nullptr || dtype == DType::kBool || size < kLeastMapped ||
        offset + size > std::ssize(shard.mapped->bytes())) {
      return {};
    }
    return Tensor::Borrow(dtype, shape, shard.mapped->bytes().subspan(offset, size), shard.mapped)
        .value_or(Tensor());
  }

  // Nothing on any failure. Reading into memory then works, or says what is wrong.
  std::optional<Tensor> Spill(Context& context) const {
    const auto buffer = std::make_unique_for_overwrite<char[]>(kPiece);
    int64_t done = 0;
    uint32_t sum = 0;
    const std::shared_ptr<const MappedFile> copy =
        MappedFile::Temporary(size, [&]() -> std::span<const char> {
          const std::span<char> piece(buffer.get(), std::min<size_t>(kPiece, size - done));
          if (!context.CheckInterrupt().ok() || !Fill(done, piece).ok()) return {};
          done += std::ssize(piece);
          sum = Crc32c({piece.data(), piece.size()}, sum);
          return piece;
        });
    if (copy == nullptr || MaskCrc(sum) != crc) return std::nullopt;
    return Tensor::Borrow(dtype, shape, copy->bytes(), copy).value();
  }

  absl::Status Fill(int64_t start, std::span<char> buffer) const {
    ASSIGN_OR_RETURN(const size_t count, shard.file->Read(offset + start, buffer));
    return count == buffer.size() ? absl::OkStatus()
                                  : DataLoss(shard.file->path(), ": the file has been cut short");
  }

  // These return the checksum.
  absl::StatusOr<uint32_t> ReadRange(Context& context, int64_t start, std::span<char> buffer,
                                     bool is_mapped) const {
    RETURN_IF_ERROR(context.CheckInterrupt());
    uint32_t sum = 0;
    for (size_t done = 0; done < buffer.size(); done += kPiece) {
      const std::span<char> piece = buffer.subspan(done, std::min(kPiece, buffer.size() - done));
      if (!is_mapped) RETURN_IF_ERROR(Fill(start + static_cast<int64_t>(done), piece));
      sum = Crc32c({piece.data(), piece.size()}, sum);
    }
    if (is_mapped) ReleaseMappedPages(std::as_bytes(buffer));
    return sum;
  }

  absl::StatusOr<uint32_t> ReadNumbers(Context& context, Tensor& tensor, bool is_mapped) const {
    constexpr int64_t kTaskBytes = 4 << 20;
    const std::span<char> bytes(reinterpret_cast<char*>(tensor.mutable_bytes().data()), size);
    const auto range = [&](int64_t task) {
      return bytes.subspan(task * kTaskBytes, std::min(kTaskBytes, size - task * kTaskBytes));
    };
    std::vector<absl::StatusOr<uint32_t>> sums(CeilDiv(size, kTaskBytes));
    context.ParallelTasks(std::ssize(sums), [&](int64_t task) {
      sums[task] = ReadRange(context, task * kTaskBytes, range(task), is_mapped);
    });
    uint32_t sum = 0;
    for (int64_t task = 0; task < std::ssize(sums); ++task) {
      RETURN_IF_ERROR(sums[task].status());
      sum = task == 0 ? *sums[task] : JoinCrcs(sum, *sums[task], range(task).size());
    }
    return sum;
  }

  absl::StatusOr<uint32_t> ReadStrings(Context& context, Tensor& tensor) const {
    ASSIGN_OR_RETURN(Tensor buffer, context.Allocate(DType::kUInt8, {size}));
    const std::span<char> bytes(reinterpret_cast<char*>(buffer.mutable_bytes().data()), size);
    RETURN_IF_ERROR(Fill(0, bytes));
    ByteReader lengths({bytes.data(), bytes.size()});
    ByteReader reader = lengths;
    uint32_t sum = 0;
    for (int64_t i = 0; i < tensor.size(); ++i) sum = ExtendByLength(sum, reader.Varint());
    sum = Crc32c(reader.rest(), sum);
    reader.Bytes(sizeof(uint32_t));
    for (std::string& text : tensor.mutable_values<std::string>()) text = reader.Bytes(lengths.Varint());
    if (!reader.ok()) return DataLoss(shard.file->path(), ": the strings of tensor ", key, " are damaged");
    return sum;
  }

  Shard shard;
  std::string key;
  DType dtype;
  Shape shape;
  int64_t offset;
  int64_t size;
  uint32_t crc;
  bool spills;
};

class EntryReader {
 public:
  EntryReader(const FileSystem& files, std::string prefix, const Index& index, Checkpoint::Storage storage)
      : files_(files), prefix_(std::move(prefix)), index_(index), storage_(storage) {}

  absl::StatusOr<Checkpoint::Entry> Read(const std::string& key, const proto::BundleEntryProto& record) {
    Checkpoint::Entry entry{DTypeFromProto(record.dtype()),
                            ShapeFromProto(record.shape()).value_or(Shape::UnknownRank()), record.dtype()};
    if (!entry.shape.is_static()) return Damaged(key);
    if (!entry.dtype.ok()) return entry;
    if (record.slices().empty()) {
      entry.parts.push_back(PartOf(key, *entry.dtype, TensorSlice(entry.shape), record));
    }
    for (const proto::TensorSliceProto& listed : record.slices()) {
      const absl::StatusOr<TensorSlice> slice = TensorSlice::FromProto(listed, entry.shape);
      const auto stored = slice.ok() ? index_.records.find(slice->Key(key)) : index_.records.end();
      if (stored == index_.records.end()) return Damaged(key);
      entry.parts.push_back(PartOf(key, *entry.dtype, *slice, stored->second));
    }
    return entry;
  }

 private:
  absl::Status Damaged(const std::string& key) const {
    return DataLoss(prefix_, ".index: the record of ", key, " is damaged");
  }

  absl::StatusOr<Shard> OpenShard(const std::string& path) const {
    ASSIGN_OR_RETURN(std::unique_ptr<InputFile> file, files_.OpenDetached(path));
    const std::shared_ptr<const MappedFile> mapped =
        storage_ == Checkpoint::Storage::kOwnFiles ? MappedFile::Open(path) : nullptr;
    if (mapped == nullptr) return Shard{std::move(file), nullptr};
    const std::string_view bytes(reinterpret_cast<const char*>(mapped->bytes().data()),
                                 mapped->bytes().size());
    return Shard{InputFile::InMemory(path, bytes, mapped), mapped};
  }

  Checkpoint::Part PartOf(const std::string& key, DType dtype, const TensorSlice& slice,
                          const proto::BundleEntryProto& record) {
    const absl::StatusOr<StoredValues> values = Locate(key, dtype, slice.shape(), record);
    return {slice, values, values.ok() && values->shard.mapped != nullptr};
  }

  absl::StatusOr<StoredValues> Locate(const std::string& key, DType dtype, const Shape& shape,
                                      const proto::BundleEntryProto& record) {
    const bool fits =
        dtype == DType::kString
            ? record.size() >= shape.num_elements()
            : record.size() == MultiplyDims(shape.num_elements(), static_cast<int64_t>(ElementSize(dtype)));
    if (!fits || record.offset() < 0) return Damaged(key);
    auto [opened, is_new] = shards_.try_emplace(record.shard_id());
    if (is_new) opened->second = OpenShard(ShardPath(prefix_, record.shard_id(), index_.shards));
    ASSIGN_OR_RETURN(const Shard shard, opened->second);
    const InputFile* file = shard.file.get();
    const int64_t end = AddDims(record.offset(), record.size());
    if (end > file->size()) {
      const std::string cut =
          Cat("cut short: it has ", file->size(), " bytes, but tensor ", key, " ends at ", end);
      return DataLoss(file->path(), ": the file is ", DescribeForeignFile(*file).value_or(cut));
    }
    const bool spills = storage_ == Checkpoint::Storage::kTemporaryFiles && dtype == DType::kFloat32 &&
                        record.size() >= kLeastMapped && record.size() <= room_to_spill_;
    if (spills) room_to_spill_ -= record.size();
    return StoredValues{shard, key, dtype, shape, record.offset(), record.size(), record.crc32c(), spills};
  }

  const FileSystem& files_;
  const std::string prefix_;
  const Index& index_;
  const Checkpoint::Storage storage_;
  // A file may claim any size, so the disk gets no more than the memory would.
  int64_t room_to_spill_ = ProcessMemoryLimit();
  std::map<int, absl::StatusOr<Shard>> shards_;
};

// Sets the record's size and checksum.
absl::Status AppendValues(const Tensor& tensor, OutputFile& file, proto::BundleEntryProto& record) {
  uint32_t crc = 0;
  const auto append = [&](std::string_view bytes) {
    crc = Crc32c(bytes, crc);
    record.set_size(record.size() + std::ssize(bytes));
    record.set_crc32c(MaskCrc(crc));
    return file.Append(bytes);
  };
  if (tensor.dtype() != DType::kString) {
    return append({reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()});
  }
  std::string lengths;
  for (const std::string& text : tensor.values<std::string>()) {
    AppendVarint(lengths, text.size());
    crc = ExtendByLength(crc, text.size());
  }
  RETURN_IF_ERROR(file.Append(lengths));
  record.set_size(std::ssize(lengths));
  std::string checksum;
  AppendFixed(checksum, MaskCrc(crc));
  RETURN_IF_ERROR(append(checksum));
  for (const std::string& text : tensor.values<std::string>()) RETURN_IF_ERROR(append(text));
  return absl::OkStatus();
}

proto::BundleEntryProto RecordFor(int dtype, const Shape& shape) {
  proto::BundleEntryProto record;
  record.set_dtype(static_cast<proto::DataType>(dtype));
  ShapeToProto(shape, *record.mutable_shape());
  return record;
}

}  // namespace

absl::StatusOr<Checkpoint::Entries> ReadEntriesV2(const FileSystem& files, const std::string& prefix,
                                                  Checkpoint::Storage storage) {
  ASSIGN_OR_RETURN(const Index index, Index::Read(files, prefix));
  EntryReader reader(files, prefix, index, storage);
  Checkpoint::Entries entries;
  for (const auto& [key, record] : index.records) {
    if (key.starts_with('\0')) continue;  // A slice.
    ASSIGN_OR_RETURN(entries[key], reader.Read(key, record));
  }
  return entries;
}

absl::Status WriteCheckpointV2(const FileSystem& files, const std::string& prefix,
                               std::span<const SavedTensor> tensors) {
  Index index;
  ASSIGN_OR_RETURN(index.shards, ShardsToClaim(files, prefix, 1));
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> shard, files.Create(ShardPath(prefix, 0, index.shards)));
  int64_t offset = 0;
  for (const auto& [key, slice, values, dtype] : tensors) {
    proto::BundleEntryProto record = RecordFor(dtype, values.shape());
    record.set_offset(offset);
    RETURN_IF_ERROR(AppendValues(values, *shard, record));
    offset += record.size();
    RETURN_IF_ERROR(index.Add(slice.is_unbounded() ? key : slice.Key(key), record));
    if (slice.is_unbounded()) continue;
    proto::BundleEntryProto whole = RecordFor(dtype, slice.whole());
    slice.ToProto(*whole.add_slices());
    RETURN_IF_ERROR(index.Add(key, whole));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> index_file, index.Write(files, prefix));
  RETURN_IF_ERROR(shard->Commit());
  RETURN_IF_ERROR(index_file->Commit());
  Renumber(files, prefix, std::move(index), 1).IgnoreError();
  return absl::OkStatus();
}

absl::Status MergeCheckpointsV2(const FileSystem& files, std::span<const std::string> prefixes,
                                const std::string& merged) {
  Index whole;
  std::map<std::string, int> shards;  // Each old path, and its new number.
  for (const std::string& prefix : prefixes) {
    ASSIGN_OR_RETURN(Index index, Index::Read(files, prefix));
    for (auto& [key, record] : index.records) {
      const std::string path = ShardPath(prefix, record.shard_id(), index.shards);
      record.set_shard_id(shards.emplace(path, shards.size()).first->second);
      RETURN_IF_ERROR(whole.Add(key, record));
    }
  }
  const auto count = static_cast<int>(shards.size());
  ASSIGN_OR_RETURN(whole.shards, ShardsToClaim(files, merged, count));
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> index_file, whole.Write(files, merged));
  for (const auto& [path, shard] : shards)
    RETURN_IF_ERROR(files.Rename(path, ShardPath(merged, shard, whole.shards)));
  RETURN_IF_ERROR(index_file->Commit());
  Renumber(files, merged, std::move(whole), count).IgnoreError();
  for (const std::string& prefix : prefixes) {
    if (prefix != merged) files.Remove(prefix + ".index").IgnoreError();
  }
  return absl::OkStatus();
}

}  // namespace runnel
