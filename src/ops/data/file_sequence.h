// Reading records from one file after another, and keeping elements in files.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "formats/compressed_stream.h"
#include "ops/data/archive.h"
#include "runnel/extend/function_ref.h"
#include "runnel/extend/graph.h"

namespace runnel::data {

// The elements read so far, after a state of version 1, which does not say.
inline constexpr int64_t kUncounted = -1;

// Of a file's size, its two ends and the bytes around a position in it. Any other change leaves records where
// they were, and a compressed file ends in a checksum of all the rest.
absl::StatusOr<std::string> DigestOf(const InputFile& file, int64_t offset);

class FileSequence {
 public:
  using Step = FunctionRef<absl::StatusOr<bool>(InputStream&)>;

  // `paths` must outlive it.
  FileSequence(std::span<const std::string> paths, Compression compression)
      : paths_(paths), compression_(compression) {}

  // Calls `read` on the present file, and on the next ones while it returns false. `start` is called on each
  // as it is opened. Any error but an INVALID_ARGUMENT of `read` gives up the rest of its file.
  absl::StatusOr<bool> Next(PullContext& pull, FunctionRef<absl::Status(InputStream&)> start, Step read);
  int64_t file_index() const { return index_; }
  // Restoring a position in a file that has changed is FAILED_PRECONDITION.
  void Checkpoint(Archive& archive);

 private:
  static constexpr int64_t kNotStarted = -1;
  absl::Status Open(Context& context, FunctionRef<absl::Status(InputStream&)> start);

  const std::span<const std::string> paths_;
  const Compression compression_;
  int64_t index_ = 0;
  int64_t restored_offset_ = kNotStarted;
  std::string restored_digest_;  // Empty in a state of version 1.
  std::unique_ptr<InputStream> stream_;
};

// Element files are TFRecord files with a TensorProto for each component, as TensorFlow's snapshots are.
absl::StatusOr<bool> ReadElement(PullContext& pull, FileSequence& files, std::span<const TensorType> types,
                                 Element& out);

// Writes elements to numbered files. A saved state ends a file, so that all it counts on is on the disk.
// No file is ever replaced: a state may be restored many times, so each writer that goes on from one needs a
// prefix of its own.
class PartWriter {
 public:
  static constexpr int64_t kMaxParts = 1'000'000;
  static std::string PathOf(const std::string& prefix, int64_t part);

  absl::Status Append(Context& context, const std::string& prefix, Compression compression,
                      const Element& element);
  absl::Status EndPart();
  // Gives the files so far names under another prefix too.
  absl::Status LinkParts(Context& context, const std::string& from, const std::string& to) const;
  int64_t parts() const { return parts_; }
  void Checkpoint(Archive& archive);

 private:
  int64_t parts_ = 0;
  std::unique_ptr<OutputStream> stream_;
};

std::string EightDigits(int64_t number);
// Tells one attempt at writing from all others.
std::string NewRunId();

}  // namespace runnel::data
