#include "rows/decoder.h"

#include <algorithm>

#include "core/elements.h"
#include "core/environment.h"
#include "core/status.h"
#include "formats/numbers.h"
#include "rows/decimals.h"
#include "rows/values.h"

namespace runnel::rows {
namespace {

// The shape of one row within an input.
std::optional<Shape> FitRow(const Shape& given, const Shape& input, bool is_batched) {
  // An open first axis must not take up what does not fit a row.
  if (!is_batched)
    return input.rank() > 1 && !Known(input[0]) && !Compatible(given, input) ? std::nullopt
                                                                             : FitShape(given, input);
  return input.rank() == 0 ? std::nullopt : FitShape(given, input.has_rank() ? SubShape(input, 1) : input);
}

absl::StatusOr<Tensor> PickRows(Context& context, const Tensor& all, const std::vector<int64_t>& rows) {
  if (rows.back() - rows.front() + 1 == std::ssize(rows)) return RowsOf(all, rows.front(), rows.back() + 1);
  Shape shape = all.shape();
  const int64_t width = all.size() / std::exchange(shape[0], std::ssize(rows));
  ASSIGN_OR_RETURN(Tensor picked, context.Allocate(all.dtype(), shape));
  for (int64_t i = 0; i < std::ssize(rows); ++i) CopyElements(all, rows[i] * width, picked, i * width, width);
  return picked;
}

}  // namespace

bool EndsJob(const absl::Status& status) {
  return absl::IsCancelled(status) || absl::IsDeadlineExceeded(status) || absl::IsUnimplemented(status) ||
         absl::IsInternal(status) || absl::IsUnavailable(status) || absl::IsAborted(status);
}

absl::StatusOr<const MediaDecoder*> MediaDecoders::For(Context& context, const TensorInfo& input) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<MediaDecoder>& decoder = decoders_[input.name];
  if (decoder == nullptr) {
    ASSIGN_OR_RETURN(decoder, MediaDecoder::Create(context, input, options_));
  }
  return decoder.get();
}

absl::Status MediaDecoders::CheckUsed() {
  const std::lock_guard lock(mutex_);
  const bool changes = options_.height != 0 || !options_.scale.empty() || !options_.offset.empty();
  if (!changes || !decoders_.empty()) return absl::OkStatus();
  return Invalid(
      "resizing and scaling are for pictures and sounds that fill a numeric input, and there are none");
}

// The values of a chunk's rows.
struct Decoder::Columns {
  std::vector<Tensor> fixed;              // By input: all the rows, or no value.
  std::vector<std::vector<Tensor>> each;  // By input, for the others.
  std::vector<Tensor> kept;
};

absl::StatusOr<Cell> Decoder::CellOf(const Cells& cells, const BoundColumn& column, DType dtype) const {
  if (column.index >= 0 && !IsEmpty(cells.cells[column.index], dtype)) return cells.cells[column.index];
  if (column.empty) return Cell{Cell::Kind::kText, *column.empty};
  return Invalid("it is empty; say what that means with the option empty");
}

absl::StatusOr<Tensor> Decoder::ValuesOf(Context& context, const Cells& cells,
                                         const BoundValue& target) const {
  Allocator* const allocator = &context.environment().allocator();
  const DType dtype = target.info.dtype;
  const auto read = [&](const BoundColumn& column) -> absl::StatusOr<Tensor> {
    ASSIGN_OR_RETURN(const Cell cell, CellOf(cells, column, dtype));
    const std::optional<std::string> file = dtype == DType::kString ? std::nullopt : EncodedFile(cell);
    if (!file) return rows::ValuesOf(cell, reader_.has_decimal_commas(), dtype, allocator);
    ASSIGN_OR_RETURN(const MediaDecoder* decoder, media_.For(context, target.info));
    ASSIGN_OR_RETURN(const Tensor decoded, decoder->Decode(context, *file));
    return ConvertTensor(decoded, dtype, allocator);
  };
  absl::InlinedVector<Tensor, 4> parts;
  int64_t size = 0;
  for (const BoundColumn& column : target.columns) {
    absl::StatusOr<Tensor> part = read(column);
    if (!part.ok())
      return column.index == reader_.traits().whole && column.index >= 0
                 ? part
                 : Within(ColumnName(reader_, column.index), part.status());
    size += parts.emplace_back(*std::move(part)).size();
  }
  // A table has two axes even with one column.
  if (parts.size() == 1)
    return parts[0].rank() == 0 && reader_.traits().is_ordered ? parts[0].View({1}) : parts[0];
  ASSIGN_OR_RETURN(Tensor joined, context.Allocate(dtype, {size}));
  size = 0;
  for (const Tensor& part : parts)
    CopyElements(part, 0, joined, std::exchange(size, size + part.size()), part.size());
  return joined;
}

absl::StatusOr<std::string> Decoder::ExampleOf(Context& context, const Cells& cells,
                                               const BoundValue& input) const {
  std::string entries;
  for (const BoundValue& feature : input.features) {
    const auto is_left_out = [&](const BoundColumn& column) {
      return column.empty == "" &&
             (column.index < 0 || IsEmpty(cells.cells[column.index], feature.info.dtype));
    };
    if (std::all_of(feature.columns.begin(), feature.columns.end(), is_left_out)) continue;
    ASSIGN_OR_RETURN(const Tensor values, ValuesOf(context, cells, feature));
    AppendFeature(feature.info.name, values, entries);
  }
  return rows::ExampleOf(entries);
}

absl::Status Decoder::Probe(Context& context, std::span<const Record> records) {
  constexpr size_t kMostTried = 64;
  Cells cells;
  for (size_t i = 0; i < fits_.size(); ++i) {
    const BoundValue& input = binding_.inputs[i];
    const Shape& declared = input.info.shape;
    Fit& fit = fits_[i];
    if (!input.features.empty())
      fit = {true, declared.rank() != 0, FitRow({}, declared, declared.rank() != 0)};
    for (size_t row = 0; row < std::min(records.size(), kMostTried) && !fit.is_known; ++row) {
      if (!reader_.Split(records[row], cells).ok()) continue;
      const absl::StatusOr<Tensor> values = ValuesOf(context, cells, input);
      if (!values.ok()) continue;
      const bool is_whole_picture = declared.rank() >= 3 && Compatible(values->shape(), declared);
      fit.is_batched = !is_whole_picture && FitRow(values->shape(), declared, true).has_value();
      const std::optional<Shape> shape = FitRow(values->shape(), declared, fit.is_batched);
      fit.is_known = shape.has_value();
      const bool may_vary =
          !(fit.is_batched ? SubShape(declared, declared.has_rank() ? 1 : 0) : declared).is_static();
      if (shape && values->size() == std::ssize(input.columns) &&
          (!may_vary || (input.columns.size() > 1 && reader_.traits().is_ordered)))
        fit.fixed = shape;
    }
  }
  RETURN_IF_ERROR(context.CheckInterrupt());
  return std::any_of(fits_.begin(), fits_.end(), [](const Fit& fit) { return !fit.is_known; })
             ? absl::OkStatus()
             : media_.CheckUsed();
}

absl::Status Decoder::DecodeRow(Context& context, const Cells& cells, int64_t row, Columns& columns) const {
  for (size_t i = 0; i < fits_.size(); ++i) {
    const BoundValue& input = binding_.inputs[i];
    const Fit& fit = fits_[i];
    if (fit.fixed && input.features.empty()) {
      int64_t index = row * std::ssize(input.columns);
      float* const floats = input.info.dtype == DType::kFloat32 && !reader_.has_decimal_commas()
                                ? columns.fixed[i].mutable_data<float>()
                                : nullptr;
      for (const BoundColumn& column : input.columns) {
        if (double value = 0; floats != nullptr && column.index >= 0 &&
                              cells.cells[column.index].kind == Cell::Kind::kTable &&
                              ParseShortDecimal(cells.cells[column.index].bytes, value)) {
          floats[index++] = static_cast<float>(value);
          continue;
        }
        const absl::StatusOr<Cell> cell = CellOf(cells, column, input.info.dtype);
        const absl::Status stored =
            cell.ok() ? StoreCell(*cell, reader_.has_decimal_commas(), columns.fixed[i], index++)
                      : cell.status();
        if (!stored.ok()) return Within(ColumnName(reader_, column.index), stored);
      }
      continue;
    }
    if (fit.fixed) {
      ASSIGN_OR_RETURN(columns.fixed[i].mutable_data<std::string>()[row], ExampleOf(context, cells, input));
      continue;
    }
    if (!input.features.empty()) return Invalid("one Example does not fit ", input.info.ToString());
    ASSIGN_OR_RETURN(const Tensor values, ValuesOf(context, cells, input));
    std::optional<Shape> shape = FitRow(values.shape(), input.info.shape, !fit.is_known || fit.is_batched);
    if (!shape && !fit.is_known) shape = FitRow(values.shape(), input.info.shape, false);
    if (!shape) {
      return Invalid("a row of shape ", values.shape(), " does not fit ", input.info.ToString(),
                     values.rank() == 3 ? "; a picture needs the option resize" : "");
    }
    columns.each[i][row] = values.View(*shape);
  }
  for (size_t i = 0; i < binding_.kept.size(); ++i) {
    const Cell& cell = cells.cells[binding_.kept[i]];
    std::string& text = columns.kept[i].mutable_data<std::string>()[row];
    cell.kind == Cell::Kind::kTable ? text.append(cell.bytes)
                                    : text = KeptText(cell, reader_.traits().is_typed);
  }
  return absl::OkStatus();
}

absl::Status Decoder::Decode(Context& context, std::span<const Record> records, std::vector<Batch>& batches,
                             std::vector<BadRow>& bad) const {
  const int64_t count = std::ssize(records);
  Columns columns{std::vector<Tensor>(fits_.size()), std::vector<std::vector<Tensor>>(fits_.size())};
  for (size_t i = 0; i < fits_.size(); ++i) {
    if (!fits_[i].fixed) {
      columns.each[i].resize(count);
      continue;
    }
    ASSIGN_OR_RETURN(columns.fixed[i],
                     context.Allocate(binding_.inputs[i].info.dtype, Concatenate({count}, *fits_[i].fixed)));
  }
  while (columns.kept.size() < binding_.kept.size()) {
    ASSIGN_OR_RETURN(columns.kept.emplace_back(), context.Allocate(DType::kString, {count}));
  }
  std::vector<absl::Status> causes(count);
  // Rows that are files are few, and worth a task each.
  const double nanoseconds_each =
      reader_.traits().unit.empty() ? 1e6 : 100 + 3 * static_cast<double>(records[0].bytes.size());
  context.ParallelFor(count, nanoseconds_each, [&](int64_t begin, int64_t end) {
    Cells cells;
    for (int64_t row = begin; row < end; ++row) {
      absl::Status cause = reader_.Split(records[row], cells);
      if (cause.ok()) cause = DecodeRow(context, cells, row, columns);
      if (!cause.ok()) causes[row] = std::move(cause);
    }
  });
  RETURN_IF_ERROR(context.CheckInterrupt());

  const bool may_differ = std::any_of(fits_.begin(), fits_.end(), [](const Fit& fit) { return !fit.fixed; });
  std::vector<int64_t> rows;
  rows.reserve(count);
  for (int64_t row = 0; row < count; ++row) {
    if (!causes[row].ok()) {
      bad.push_back({row, causes[row]});
      continue;
    }
    const auto differs = [&](const std::vector<Tensor>& each) {
      return !each.empty() && each[row].shape() != each[rows[0]].shape();
    };
    if (may_differ && !rows.empty() && std::any_of(columns.each.begin(), columns.each.end(), differs))
      RETURN_IF_ERROR(AddBatch(context, columns, std::exchange(rows, {}), batches));
    rows.push_back(row);
  }
  return rows.empty() ? absl::OkStatus() : AddBatch(context, columns, std::move(rows), batches);
}

absl::Status Decoder::AddBatch(Context& context, const Columns& columns, std::vector<int64_t> rows,
                               std::vector<Batch>& batches) const {
  Batch& batch = batches.emplace_back();
  for (size_t i = 0; i < fits_.size(); ++i) {
    std::vector<Tensor> items;
    for (size_t row = 0; row < rows.size() && !fits_[i].fixed; ++row)
      items.push_back(columns.each[i][rows[row]]);
    ASSIGN_OR_RETURN(batch.inputs.emplace_back(), fits_[i].fixed ? PickRows(context, columns.fixed[i], rows)
                                                                 : StackTensors(context, items));
  }
  for (const Tensor& kept : columns.kept) {
    ASSIGN_OR_RETURN(batch.kept.emplace_back(), PickRows(context, kept, rows));
  }
  batch.records = std::move(rows);
  return absl::OkStatus();
}

}  // namespace runnel::rows
