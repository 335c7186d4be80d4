// LevelDB's table file, a sorted map from bytes to bytes, on which both checkpoint formats are built.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "runnel/extend/function_ref.h"

namespace runnel {

// Thread-safe. Blocks are checked and decompressed as they are read, and errors name the file.
class SortedTable {
 public:
  using Visitor = FunctionRef<absl::Status(std::string_view key, std::string_view value)>;

  static absl::StatusOr<SortedTable> Open(const FileSystem& files, const std::string& path);

  const std::string& path() const { return file_->path(); }
  absl::Status ForEach(Visitor visit) const;
  // Visits the entry with that key. DATA_LOSS when there is none.
  absl::Status Find(std::string_view key, Visitor visit) const;

 private:
  struct Block {
    std::string limit;  // No key in the block sorts after it, and every later key does.
    uint64_t offset = 0;
    uint64_t size = 0;
  };

  absl::Status ReadIndex();
  absl::StatusOr<std::string> ReadBlock(const Block& block) const;
  absl::Status Visit(const Block& block, Visitor visit) const;

  std::unique_ptr<InputFile> file_;
  std::vector<Block> blocks_;
};

absl::Status WriteSortedTable(const std::map<std::string, std::string>& entries, OutputFile& file);

}  // namespace runnel
