// TensorFlow's checkpoints: V2, an index beside shards of raw bytes, and V1, tables of protobufs.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/files.h"
#include "core/object.h"
#include "formats/tensor_slice.h"
#include "runnel/extend/context.h"

namespace runnel {

// A tensor in a checkpoint, or a part of one.
struct CheckpointItem {
  std::string key;
  std::string slice = {};  // As TensorSlice::Parse takes it; empty for the whole.
  DType dtype = DType::kInvalid;
};

// An open checkpoint. It holds no descriptor, and a read fails if its file has changed since. Thread-safe.
class Checkpoint {
 public:
  // Where a V2 checkpoint's large tensors lie once they are read.
  enum class Storage : uint8_t {
    kMemory,
    kOwnFiles,        // They borrow the pages of the checkpoint.
    kTemporaryFiles,  // Those of float32 borrow the pages of copies, where such can be written.
  };

  // `prefix` is what precedes ".index", or else a V1 checkpoint's file or pattern. NOT_FOUND if it is
  // neither.
  static absl::StatusOr<Checkpoint> Open(const FileSystem& files, const std::string& prefix,
                                         Storage storage = Storage::kMemory);

  // Reads all that is not mapped into memory, after which the files do not matter. Damage stays the error of
  // reading that tensor. Not thread-safe.
  absl::Status Load(Context& context);

  const std::string& prefix() const { return prefix_; }
  bool Has(const std::string& key) const { return entries_.contains(key); }
  // The shape that reading gives. Fails as reading would, unless the stored bytes are themselves damaged.
  absl::StatusOr<Shape> ShapeOf(const CheckpointItem& item) const;

  // Both check every byte against its checksum, and spread over the context's threads.
  absl::StatusOr<Tensor> Read(Context& context, const CheckpointItem& item) const;
  absl::StatusOr<std::vector<Tensor>> ReadAll(Context& context, std::span<const CheckpointItem> items) const;

  // The rest is for the two formats.
  struct Part {
    TensorSlice slice;
    // The slice's values. An error in its place says why they are not there, such as a file cut short.
    absl::StatusOr<std::function<absl::StatusOr<Tensor>(Context&)>> read;
    bool is_mapped = false;
  };
  struct Entry {
    absl::StatusOr<DType> dtype;
    Shape shape;
    int stored_dtype = 0;  // TensorFlow's number, which tells a quantized dtype from its integers.
    std::vector<Part> parts = {};
  };
  using Entries = std::map<std::string, Entry>;
  const Entries& entries() const { return entries_; }

 private:
  struct Lookup {
    TensorSlice wanted;
    std::vector<const Part*> parts;
  };
  absl::StatusOr<Lookup> Find(const CheckpointItem& item) const;

  std::string prefix_;
  Entries entries_;
};

// While a session's state has one, its restore ops read that checkpoint in place of the files at its prefix.
struct LoadedCheckpoint final : Object {
  static constexpr std::string_view kKind = "a loaded checkpoint";
  explicit LoadedCheckpoint(Checkpoint loaded) : checkpoint(std::move(loaded)) {}
  std::string_view kind() const override { return kKind; }

  const Checkpoint checkpoint;
};

// A tensor to save, which is the whole of `key` or that slice of it.
struct SavedTensor {
  // Checks that `values` fill the slice, which is spelled as in CheckpointItem.
  static absl::StatusOr<SavedTensor> Create(std::string key, const std::string& slice, Tensor values);

  std::string key;
  TensorSlice slice;
  Tensor values;
  int stored_dtype = static_cast<int>(values.dtype());  // As in Checkpoint::Entry.
};

// Each file appears whole or not at all.
absl::Status WriteCheckpointV2(const FileSystem& files, const std::string& prefix,
                               std::span<const SavedTensor> tensors);
absl::Status WriteCheckpointV1(const FileSystem& files, const std::string& path,
                               std::span<const SavedTensor> tensors);
// Makes one V2 checkpoint of several, by moving their shards.
absl::Status MergeCheckpointsV2(const FileSystem& files, std::span<const std::string> prefixes,
                                const std::string& merged);

// What Checkpoint::Open calls.
absl::StatusOr<Checkpoint::Entries> ReadEntriesV2(const FileSystem& files, const std::string& prefix,
                                                  Checkpoint::Storage storage);
absl::StatusOr<Checkpoint::Entries> ReadEntriesV1(const FileSystem& files,
                                                  std::span<const std::string> paths);

}  // namespace runnel
