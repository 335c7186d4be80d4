#include "ops/data/file_sequence.h"

#include <algorithm>
#include <random>

#include "core/environment.h"
#include "formats/record_file.h"
#include "graph/build_error.h"
#include "ops/data/graph_def.h"

namespace runnel::data {

absl::StatusOr<bool> FileSequence::Next(Turn& turn, FunctionRef<absl::Status(InputStream&)> start,
                                        Step read) {
  while (index_ < std::ssize(paths_)) {
    absl::Status status = stream_ ? absl::OkStatus() : Open(turn, start);
    if (status.ok()) {
      absl::StatusOr<bool> found = read(*stream_);
      if (found.ok() ? *found : absl::IsInvalidArgument(found.status())) return found;
      status = found.status();
    }
    stream_.reset();
    ++index_;
    RETURN_IF_ERROR(status);
    RETURN_IF_ERROR(turn.Poll());
  }
  return false;
}

absl::Status FileSequence::Open(Context& context, FunctionRef<absl::Status(InputStream&)> start) {
  const int64_t offset = std::exchange(restored_offset_, kNotStarted);
  ASSIGN_OR_RETURN(std::unique_ptr<InputFile> file, context.environment().files().Open(paths_[index_]));
  stream_ = std::make_unique<InputStream>(std::move(file), compression_,
                                          context.environment().allocator().budget() / 4);
  if (offset == kNotStarted) return start(*stream_);
  RETURN_IF_ERROR(stream_->Skip(offset));
  if (stream_->offset() == offset) return absl::OkStatus();
  return DataLoss(paths_[index_], " ends at offset ", stream_->offset(), ", but the state was saved at ",
                  offset);
}

void FileSequence::Checkpoint(Archive& archive) {
  if (stream_) restored_offset_ = stream_->offset();
  archive.Field("file", index_, 0, std::ssize(paths_));
  archive.Field("offset", restored_offset_, kNotStarted, INT64_MAX);
  if (stream_) restored_offset_ = kNotStarted;
}

absl::StatusOr<bool> ReadElement(Turn& turn, FileSequence& files, size_t components, Element& out) {
  const auto read = [&](InputStream& stream) -> absl::StatusOr<bool> {
    out.clear();
    for (std::string_view record; out.size() < components;) {
      ASSIGN_OR_RETURN(const bool found, ReadTfRecord(stream, record));
      if (!found && out.empty()) return false;
      if (!found)
        return DataLoss(stream.file().path(), " ends within an element of ", components, " components");
      absl::StatusOr<Tensor> tensor = DecodeTensor(turn, record);
      if (absl::IsInvalidArgument(tensor.status())) tensor = DataLoss(tensor.status().message());
      RETURN_IF_ERROR(Within(stream.file().path(), tensor.status()));
      out.push_back(*std::move(tensor));
    }
    return true;
  };
  return files.Next(
      turn, [](InputStream& /*stream*/) { return absl::OkStatus(); }, read);
}

std::string PartWriter::PathOf(const std::string& prefix, int64_t part) {
  return Cat(prefix, EightDigits(part), ".snapshot");
}

absl::Status PartWriter::Append(Context& context, const std::string& prefix, Compression compression,
                                const Element& element) {
  std::vector<std::string> records;
  for (const Tensor& component : element) {
    ASSIGN_OR_RETURN(records.emplace_back(), EncodeTensor(component));
  }
  if (stream_ == nullptr) {
    ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file,
                     context.environment().files().Create(PathOf(prefix, parts_)));
    stream_ = std::make_unique<OutputStream>(std::move(file), compression);
  }
  for (const std::string& record : records) RETURN_IF_ERROR(WriteTfRecord(*stream_, record));
  return absl::OkStatus();
}

absl::Status PartWriter::EndPart() {
  if (stream_ == nullptr) return absl::OkStatus();
  ++parts_;
  return std::exchange(stream_, nullptr)->Commit();
}

absl::Status PartWriter::Finish(Context& context, const std::string& prefix) {
  RETURN_IF_ERROR(EndPart());
  const FileSystem& files = context.environment().files();
  for (int64_t stale = parts_; files.Exists(PathOf(prefix, stale)); ++stale) {
    RETURN_IF_ERROR(files.Remove(PathOf(prefix, stale)));
  }
  return absl::OkStatus();
}

void PartWriter::Checkpoint(Archive& archive) {
  OrThrow(EndPart());
  archive.Field("parts", parts_, 0, kMaxParts);
}

std::string EightDigits(int64_t number) {
  constexpr size_t kWidth = 8;
  const std::string digits = Cat(number);
  return std::string(kWidth - std::min(kWidth, digits.size()), '0') + digits;
}

std::string NewRunId() {
  std::random_device device;
  return Cat(std::uniform_int_distribution<uint64_t>()(device));
}

}  // namespace runnel::data
