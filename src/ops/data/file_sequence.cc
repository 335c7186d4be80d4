#include "ops/data/file_sequence.h"

#include <algorithm>
#include <random>

#include "core/environment.h"
#include "core/status.h"
#include "formats/crc32c.h"
#include "formats/record_file.h"
#include "ops/data/graph_def.h"

namespace runnel::data {

absl::StatusOr<std::string> DigestOf(const InputFile& file, int64_t offset) {
  constexpr int64_t kSample = 64 << 10;
  std::string sample(std::min(kSample, file.size()), '\0');
  uint32_t sum = 0;
  for (const int64_t start : {int64_t{0}, offset - kSample / 2, file.size()}) {
    ASSIGN_OR_RETURN(const size_t count,
                     file.Read(std::clamp<int64_t>(start, 0, file.size() - std::ssize(sample)), sample));
    sum = Crc32c({sample.data(), count}, sum);
  }
  RETURN_IF_ERROR(file.CheckUnchanged());
  return Cat(file.size(), ' ', sum);
}

absl::StatusOr<bool> FileSequence::Next(PullContext& pull, FunctionRef<absl::Status(InputStream&)> start,
                                        Step read) {
  while (index_ < std::ssize(paths_)) {
    absl::Status status = stream_ ? absl::OkStatus() : Open(pull, start);
    if (status.ok()) {
      absl::StatusOr<bool> found = read(*stream_);
      if (found.ok() ? *found : absl::IsInvalidArgument(found.status())) return found;
      status = found.status();
    }
    stream_.reset();
    ++index_;
    RETURN_IF_ERROR(status);
    RETURN_IF_ERROR(pull.Poll());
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
  int64_t offset = stream_ ? stream_->offset() : restored_offset_;
  std::string digest = stream_ ? OrThrow(DigestOf(stream_->file(), offset)) : restored_digest_;
  archive.Field("file", index_, 0, std::ssize(paths_));
  archive.Field("offset", offset, kNotStarted, INT64_MAX);
  if (offset != kNotStarted && archive.version() >= 2) archive.Field("digest", digest);
  if (!archive.restoring()) return;
  restored_offset_ = offset;
  restored_digest_ = digest;
  if (digest.empty()) return;
  archive.Check(index_ < std::ssize(paths_), "it has a position in no file");
  if (OrThrow(DigestOf(*OrThrow(archive.pull().environment().files().Open(paths_[index_])), offset)) !=
      digest)
    Throw(FailedPrecondition(paths_[index_], " has changed since the state was saved"));
}

absl::StatusOr<bool> ReadElement(PullContext& pull, FileSequence& files, std::span<const TensorType> types,
                                 Element& out) {
  const size_t components = types.size();
  const auto read = [&](InputStream& stream) -> absl::StatusOr<bool> {
    out.clear();
    for (std::string_view record; out.size() < components;) {
      ASSIGN_OR_RETURN(const bool found, ReadTfRecord(stream, record));
      if (!found && out.empty()) return false;
      if (!found)
        return DataLoss(stream.file().path(), " ends within an element of ", components, " components");
      absl::StatusOr<Tensor> tensor = DecodeTensor(pull, record);
      if (absl::IsInvalidArgument(tensor.status())) tensor = DataLoss(tensor.status().message());
      RETURN_IF_ERROR(Within(stream.file().path(), tensor.status()));
      if (tensor->dtype() != types[out.size()].dtype) {
        return FailedPrecondition(stream.file().path(), " holds ", tensor->dtype(), " for component ",
                                  out.size(), ", which is ", types[out.size()].dtype,
                                  ", so it is another pipeline's");
      }
      out.push_back(*std::move(tensor));
    }
    return true;
  };
  return files.Next(
      pull, [](InputStream& /*stream*/) { return absl::OkStatus(); }, read);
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

absl::Status PartWriter::LinkParts(Context& context, const std::string& from, const std::string& to) const {
  for (int64_t part = 0; part < parts_; ++part)
    RETURN_IF_ERROR(context.environment().files().Link(PathOf(from, part), PathOf(to, part)));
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
