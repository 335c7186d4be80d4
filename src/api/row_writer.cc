#include "api/row_writer.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/match.h"
#include "core/descriptor.h"
#include "core/dtypes.h"
#include "core/files.h"
#include "core/shapes.h"

namespace runnel {
namespace {

std::optional<char> SeparatorOf(const std::string& out, bool prints_json) {
  if (absl::EndsWithIgnoreCase(out, ".jsonl") || (out == "-" && prints_json)) return rows::RowFormat::kJson;
  if (absl::EndsWithIgnoreCase(out, ".csv") || out == "-") return ',';
  return absl::EndsWithIgnoreCase(out, ".tsv") ? std::optional('\t') : std::nullopt;
}

}  // namespace

absl::Status RowWriter::Impl::Write(std::string_view text) {
  if (file_ != nullptr) return file_->Append(text);
  const std::string shown = isatty(STDOUT_FILENO) != 0 ? Printable(text, /*keeps_lines=*/true) : "";
  if (!shown.empty()) text = shown;
  const bool is_written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  return is_written ? absl::OkStatus() : SystemError("the standard output", errno);
}

absl::Status RowWriter::Impl::Append(std::span<const Tensor> columns, size_t json_columns,
                                     const Context* context) {
  if (columns.size() != shapes_.size())
    return Invalid("there are ", columns.size(), " tensors for ", shapes_.size(), " columns");
  if (arrays_) {
    std::vector<Tensor> plain(columns.begin(), columns.end());
    for (size_t i = 0; i < json_columns; ++i) {
      ASSIGN_OR_RETURN(plain[i], Tensor::Zeros(DType::kString, columns[i].shape()));
      std::transform(columns[i].data<std::string>(), columns[i].data<std::string>() + columns[i].size(),
                     plain[i].mutable_data<std::string>(), rows::PlainText);
    }
    return arrays_->Append(plain);
  }
  const int64_t count = columns.empty() ? 0 : columns[0].dim(0);
  if (count == 0) return absl::OkStatus();
  int64_t values = 0;
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::string& name = format_->names()[i];
    if (kHandles.contains(columns[i].dtype()))
      return Invalid(name, " is a ", columns[i].dtype(), ", which has no values to write");
    if (!has_header_) shapes_[i] = columns[i].shape();
    if (!format_->is_json() && SubShape(shapes_[i], 1) != SubShape(columns[i].shape(), 1)) {
      return Invalid(name, " has rows of shape ", SubShape(shapes_[i], 1), " and ",
                     SubShape(columns[i].shape(), 1), ", which no table can hold; write .jsonl instead");
    }
    values += columns[i].size();
  }
  if (!std::exchange(has_header_, true)) RETURN_IF_ERROR(Write(format_->Header(shapes_)));
  constexpr int64_t kValuesInAPiece = 1024;
  const int64_t pieces = std::clamp<int64_t>(
      values / kValuesInAPiece, 1, std::min<int64_t>(count, context != nullptr ? 4 * context->threads() : 1));
  pieces_.resize(std::max<size_t>(pieces_.size(), pieces));
  const auto format = [&](int64_t piece) {
    // Neighbouring strings share a cache line.
    std::string text = std::move(pieces_[piece]);
    text.clear();
    format_->Append(columns, json_columns, count * piece / pieces, count * (piece + 1) / pieces, text);
    pieces_[piece] = std::move(text);
  };
  context != nullptr ? context->ParallelTasks(pieces, format) : format(0);
  for (int64_t piece = 0; piece < pieces; ++piece) RETURN_IF_ERROR(Write(pieces_[piece]));
  return absl::OkStatus();
}

absl::Status RowWriter::Impl::Finish() {
  if (arrays_) return absl::OkStatus();
  if (!std::exchange(has_header_, true)) RETURN_IF_ERROR(Write(format_->Header(shapes_)));
  return file_ != nullptr ? file_->Close() : absl::OkStatus();
}

absl::Status RowWriter::Impl::Commit() {
  RETURN_IF_ERROR(Finish());
  return arrays_ ? arrays_->Commit() : file_ != nullptr ? file_->Commit() : absl::OkStatus();
}

RowWriter::RowWriter(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
RowWriter::RowWriter(RowWriter&& other) noexcept = default;
RowWriter& RowWriter::operator=(RowWriter&& other) noexcept = default;
RowWriter::~RowWriter() = default;

bool RowWriter::IsText(const std::string& out) { return SeparatorOf(out, false).has_value(); }

absl::StatusOr<RowWriter> RowWriter::Create(const std::string& out, std::vector<std::string> kept,
                                            std::vector<TensorInfo> outputs, bool prints_json) {
  auto impl = std::make_unique<Impl>();
  impl->shapes_.resize(kept.size());
  const size_t first_output = kept.size();
  for (const TensorInfo& output : outputs) {
    kept.push_back(output.name);
    impl->shapes_.push_back(output.shape);
  }
  const std::optional<char> separator = SeparatorOf(out, prints_json);
  rows::RowFormat format(separator.value_or(','), std::move(kept));
  if (!separator) {
    outputs.insert(outputs.begin(), first_output, {.dtype = DType::kString, .shape = Shape::OfRank(1)});
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i].name = format.names()[i];
    ASSIGN_OR_RETURN(const std::vector<std::string> paths, NpyPaths(out, outputs));
    impl->arrays_.emplace(paths, std::move(outputs));
    return RowWriter(std::move(impl));
  }
  impl->format_ = std::move(format);
  if (out != "-") {
    ASSIGN_OR_RETURN(impl->file_, FileSystem().Create(out));
  }
  return RowWriter(std::move(impl));
}

absl::Status RowWriter::Append(std::span<const Tensor> columns) {
  return Catching([&] {
    const auto has_rows = [&](const Tensor& column) {
      return column.rank() > 0 && column.dim(0) == columns[0].dim(0);
    };
    if (std::all_of(columns.begin(), columns.end(), has_rows)) return impl_->Append(columns);
    std::vector<Tensor> row;
    for (const Tensor& column : columns) row.push_back(column.View(Concatenate({1}, column.shape())));
    return impl_->Append(row);
  });
}

absl::Status RowWriter::Commit() {
  return Catching([&] { return impl_->Commit(); });
}

}  // namespace runnel
