#include "rows/values.h"

#include <charconv>
#include <cmath>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/storage.h"
#include "formats/byte_reader.h"
#include "formats/csv_cells.h"
#include "formats/json_feed.h"
#include "formats/numbers.h"
#include "formats/utf8.h"
#include "ops/text/example_wire.h"
#include "rows/formats.h"
#include "runnel/tensor_io.h"

namespace runnel::rows {
namespace {

using Kind = Cell::Kind;

bool IsPlainText(const Cell& cell) {
  return cell.kind == Kind::kTable || cell.kind == Kind::kQuoted || cell.kind == Kind::kText;
}
std::string_view Trimmed(const Cell& cell) { return CsvCell{cell.bytes}.trimmed(); }
std::string Unescaped(const Cell& cell) {
  return CsvCell{cell.bytes, cell.kind == Kind::kQuoted}.Unescaped();
}

// The general parser, with its spaces, words and checks of range, takes several times as long.
template <class Parsed, class T>
bool StorePlain(std::string_view text, T& element) {
  Parsed value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  element = static_cast<T>(value);
  constexpr double kLeastInexact = 0x1p53;
  return error == std::errc() && end == text.data() + text.size() &&
         (std::is_integral_v<T> || std::abs(static_cast<double>(value)) < kLeastInexact);
}

bool StorePlainNumber(std::string_view text, Tensor& tensor, int64_t index) {
  switch (tensor.dtype()) {
    case DType::kFloat32:
      return StorePlain<double>(text, tensor.mutable_data<float>()[index]);
    case DType::kFloat64:
      return StorePlain<double>(text, tensor.mutable_data<double>()[index]);
    case DType::kInt32:
      return StorePlain<int32_t>(text, tensor.mutable_data<int32_t>()[index]);
    case DType::kInt64:
      return StorePlain<int64_t>(text, tensor.mutable_data<int64_t>()[index]);
    default:
      return false;
  }
}

absl::Status StoreText(const Cell& cell, bool has_decimal_commas, Tensor& tensor, int64_t index) {
  if (tensor.dtype() != DType::kString)
    return StoreCsvNumber(Trimmed(cell), has_decimal_commas && cell.kind != Kind::kText, tensor, index);
  if (!IsUtf8(cell.bytes)) return Invalid("the text is not UTF-8; save the file as UTF-8");
  tensor.mutable_data<std::string>()[index] = Unescaped(cell);
  return absl::OkStatus();
}

void AppendNested(const Tensor& values, std::string& json) {
  if (values.rank() == 0) return AppendJsonElement(values, 0, json);
  json += '[';
  for (int64_t i = 0; i < values.dim(0); ++i) AppendNested(RowOf(values, i), json += i > 0 ? ", " : "");
  json += ']';
}

void AppendField(int field, std::string_view bytes, std::string& message) {
  AppendVarint(message, WireReader::Tag(field, WireReader::kDelimited));
  AppendVarint(message, bytes.size());
  message += bytes;
}

}  // namespace

bool IsEmpty(const Cell& cell, DType dtype) {
  return cell.kind == Kind::kEmpty || (dtype != DType::kString && IsPlainText(cell) && IsBlank(cell.bytes));
}

std::optional<std::string> EncodedFile(const Cell& cell) {
  if (cell.kind == Kind::kBytes) return std::string(cell.bytes);
  absl::StatusOr<Tensor> text = Tensor();
  if (cell.kind == Kind::kFeature && cell.bytes[0] == WireReader::Tag(1, WireReader::kDelimited))
    text = FeatureValues(cell.bytes);
  if (cell.kind == Kind::kJson && cell.bytes[0] == '{') text = TensorFromJson(cell.bytes, DType::kString);
  if (!text.ok() || text->size() != 1 || text->dtype() != DType::kString) return std::nullopt;
  return std::move(*text->mutable_data<std::string>());
}

absl::Status StoreCell(const Cell& cell, bool has_decimal_commas, Tensor& tensor, int64_t index) {
  if (!has_decimal_commas && (IsPlainText(cell) || cell.kind == Kind::kJson) &&
      StorePlainNumber(cell.bytes, tensor, index))
    return absl::OkStatus();
  if (IsPlainText(cell) && (tensor.dtype() == DType::kString || !cell.bytes.starts_with('[')))
    return StoreText(cell, has_decimal_commas, tensor, index);
  ASSIGN_OR_RETURN(const Tensor values, ValuesOf(cell, has_decimal_commas, tensor.dtype(), nullptr));
  if (values.size() != 1) return Invalid("it has ", values.size(), " values, where other rows have one");
  CopyElements(values, 0, tensor, index, 1);
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ValuesOf(const Cell& cell, bool has_decimal_commas, DType dtype,
                                Allocator* allocator) {
  absl::StatusOr<Tensor> values = Tensor::Scalar(std::string());
  if (cell.kind == Kind::kArray) {
    values = RowOf(*cell.array, cell.row);
  } else if (cell.kind == Kind::kFeature) {
    values = FeatureValues(cell.bytes, allocator);
    if (values.ok() && !values->has_value()) return Invalid("the feature is damaged");
  } else if (cell.kind == Kind::kBytes) {
    *values->mutable_data<std::string>() = cell.bytes;
  } else if (cell.kind == Kind::kJson || (dtype != DType::kString && Trimmed(cell).starts_with('['))) {
    values = TensorFromJson(cell.bytes, dtype, allocator);  // pandas writes a list in a cell so.
  } else {
    values = TensorStorage::Small(dtype, {});
    RETURN_IF_ERROR(StoreText(cell, has_decimal_commas, *values, 0));
  }
  return values.ok() ? ConvertTensor(*values, dtype, allocator) : values;
}

std::string KeptText(const Cell& cell, bool is_typed) {
  if (!is_typed || cell.kind == Kind::kJson) return Unescaped(cell);
  const Tensor values = cell.kind == Kind::kArray   ? RowOf(*cell.array, cell.row)
                        : cell.kind == Kind::kBytes ? Tensor::Scalar(std::string(cell.bytes))
                        : cell.kind == Kind::kEmpty ? Tensor()
                                                    : FeatureValues(cell.bytes).value_or(Tensor());
  if (!values.has_value()) return "null";
  std::string json;
  AppendNested(values.size() == 1 ? values.View({}) : values, json);
  return json;
}

std::optional<Shape> FitShape(const Shape& given, const Shape& wanted) {
  if (Compatible(given, wanted)) return given;
  if (given.rank() <= 1 && wanted.num_elements() == given.num_elements()) return wanted;
  Dims sizes;
  std::copy_if(given.begin(), given.end(), std::back_inserter(sizes), [](int64_t size) { return size != 1; });
  Shape fitted = wanted;
  size_t next = 0;
  for (int axis = 0; axis < fitted.rank(); ++axis) {
    if (fitted[axis] == 1) continue;
    const int64_t size = next < sizes.size() ? sizes[next++] : 1;
    if (!Compatible(fitted[axis], size) || (size == 1 && !sizes.empty())) return std::nullopt;
    fitted[axis] = size;
  }
  return next == sizes.size() ? std::optional(fitted) : std::nullopt;
}

void AppendFeature(std::string_view key, const Tensor& values, std::string& entries) {
  std::string list, packed, feature, entry;
  if (values.dtype() == DType::kString) {
    for (const std::string& text : values.values<std::string>()) AppendField(1, text, list);
  } else if (values.dtype() == DType::kInt64) {
    for (const int64_t value : values.values<int64_t>()) AppendVarint(packed, value);
  } else {
    packed.assign(reinterpret_cast<const char*>(values.bytes().data()), values.bytes().size());
  }
  if (!packed.empty()) AppendField(1, packed, list);
  AppendField(values.dtype() == DType::kString    ? 1
              : values.dtype() == DType::kFloat32 ? 2
                                                  : 3,
              list, feature);
  AppendField(1, key, entry);
  AppendField(2, feature, entry);
  AppendField(1, entry, entries);
}

std::string ExampleOf(std::string_view entries) {
  std::string example;
  AppendField(1, entries, example);
  return example;
}

}  // namespace runnel::rows
