#include "rows/stream.h"

#include <filesystem>

#include "core/environment.h"
#include "core/shapes.h"
#include "core/status.h"

namespace runnel::rows {

RowStream::RowStream(RowSpec spec) : spec_(std::move(spec)), media_(spec_.options.media) {
  // Where the graph does not say, numbers are float32.
  for (TensorInfo& input : spec_.inputs) {
    if (input.dtype == DType::kInvalid) input.dtype = DType::kFloat32;
  }
  double total = 0;
  for (const Input& file : spec_.files) {
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(file.path, error);
    ends_.push_back(total += 1 + static_cast<double>(error ? file.files.size() : size));
  }
  for (double& end : ends_) end /= total;
}

std::string RowStream::PathName() const {
  const std::string& path = spec_.files[file_].path;
  return path == "-" ? "the standard input" : path;
}

absl::Status RowStream::Open(Context& context) {
  const Input& file = spec_.files[file_];
  if (spec_.inputs.empty()) return Invalid("the model has no input left for the rows to fill");
  if (spec_.options.batch_size < 0) return Invalid("the batch size is ", spec_.options.batch_size);
  if (!file.column.empty()) {
    if (spec_.inputs.size() > 1)
      return Invalid("the model has several inputs, so bind the column ", file.column, " to one");
    spec_.options.bindings[spec_.inputs[0].name] = {file.column};
  }
  ASSIGN_OR_RETURN(reader_, OpenInput(file, spec_.options.format, WantedColumns(spec_.inputs, spec_.options),
                                      context.environment().allocator()));
  if (reader_->traits().is_empty) return absl::OkStatus();
  ASSIGN_OR_RETURN(ColumnBinding binding, BindColumns(*reader_, spec_.inputs, spec_.options));
  decoder_ = std::make_unique<Decoder>(*reader_, std::move(binding), media_);
  return absl::OkStatus();
}

absl::Status RowStream::Read(Context& context) {
  // Enough to share among threads, and little enough to stay in their caches. A batch is never cut short.
  constexpr ReadLimits kUsual = {.records = 4096, .bytes = 4 << 20};
  const int64_t size = spec_.options.batch_size;
  const ReadLimits limits = size == 0 ? kUsual : ReadLimits{CeilDiv(32, size) * size, INT64_MAX};
  if (reader_ == nullptr) RETURN_IF_ERROR(Open(context));
  RETURN_IF_ERROR(reader_->Read(limits, records_));
  if (chunks_++ > 0 || records_.empty()) return absl::OkStatus();
  // Every pass must fit rows alike, so this is never left half done.
  Context steady(context.environment(), {.serial = context.run_options().serial});
  return decoder_->Probe(steady, records_);
}

absl::StatusOr<bool> RowStream::Advance(Context& context) {
  while (file_ < std::ssize(spec_.files)) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    absl::Status status = Catching([&] { return Read(context); });
    if (status.ok() && !records_.empty()) return true;
    if (!ToStd(status.message()).starts_with(PathName())) status = Within(PathName(), status);
    decoder_.reset();
    reader_.reset();
    ++file_;
    chunks_ = 0;
    RETURN_IF_ERROR(status);
  }
  return false;
}

absl::Status RowStream::Seek(Context& context, int64_t file, int64_t chunks) {
  // The first file may settle the sounds' rate.
  if (file > 0 && file < std::ssize(spec_.files)) {
    Read(context).IgnoreError();
    decoder_.reset();
    reader_.reset();
  }
  for (file_ = file, chunks_ = 0; chunks_ < chunks;) {
    RETURN_IF_ERROR(Advance(context).status());
    if (file_ != file) return DataLoss("the state was saved past the end of a file");
  }
  return absl::OkStatus();
}

std::string RowStream::FileOf(const BadRow& row) const {
  return reader_->traits().unit.empty() ? std::string(records_[row.record].bytes) : PathName();
}

absl::Status RowStream::ErrorOf(const BadRow& row) const {
  const std::string_view unit = reader_->traits().unit;
  if (!unit.empty()) return Within(Cat(FileOf(row), ": ", unit, " ", records_[row.record].place), row.cause);
  return ToStd(row.cause.message()).starts_with(FileOf(row)) ? row.cause : Within(FileOf(row), row.cause);
}

double RowStream::share() const {
  const double start = file_ > 0 ? ends_[file_ - 1] : 0, own = reader_->share();
  return own < 0 ? own : start + own * (ends_[file_] - start);
}

}  // namespace runnel::rows
