#include "rows/text.h"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "absl/strings/str_replace.h"
#include "core/dtypes.h"
#include "core/shapes.h"
#include "formats/json_feed.h"
#include "formats/utf8.h"
#include "runnel/tensor_io.h"

namespace runnel::rows {
namespace {

// Whether a spreadsheet would run it. A signed number is no formula.
bool IsFormula(std::string_view cell) {
  if (cell.empty() || (cell[0] >= '0' && cell[0] <= '9')) return false;
  const size_t first = cell.find_first_not_of(' ');
  if (first == std::string_view::npos ||
      std::string_view("=+-@\t\r").find(cell[first]) == std::string_view::npos)
    return false;
  static const LazyRE2 kSignedNumber = {R"( *[-+]([\d.,]+([eE][-+]?\d+)?)? *)"};
  return !RE2::FullMatch({cell.data(), cell.size()}, *kSignedNumber);
}

void AppendValues(const Tensor& column, int axis, int64_t& index, std::string& text) {
  if (axis == column.rank()) return AppendJsonElement(column, index++, text);
  text += '[';
  for (int64_t i = 0; i < column.dim(axis); ++i)
    AppendValues(column, axis + 1, index, text += i > 0 ? ", " : "");
  text += ']';
}

}  // namespace

std::string PlainText(std::string_view json) {
  if (!json.starts_with('"')) return json == "null" ? "" : std::string(json);
  const absl::StatusOr<Tensor> text = TensorFromJson(json, DType::kString);
  return text.ok() ? *text->data<std::string>() : std::string(json);
}

RowFormat::RowFormat(char separator, std::vector<std::string> names)
    : separator_(separator), names_(std::move(names)) {
  // A model's "label" beside the kept one.
  std::set<std::string> taken;
  for (std::string& name : names_) {
    while (!taken.insert(name).second) name += "_output";
    std::string& key = keys_.emplace_back(keys_.empty() ? "{" : ", ");
    AppendJsonElement(Tensor::Scalar(IsUtf8(name) ? name : Printable(name)), 0, key);
    key += ": ";
  }
}

void RowFormat::AppendCell(std::string_view cell, std::string& text) const {
  // Spreadsheets of other countries split at semicolons.
  const auto is_special = [&](char c) {
    return c == separator_ || c == '"' || c == '\n' || c == '\r' || c == ';' || c == '\t';
  };
  const std::string_view guard = IsFormula(cell) ? "'" : "";
  if (std::none_of(cell.begin(), cell.end(), is_special) && (!cell.empty() || names_.size() > 1)) {
    (guard.empty() ? text : text.append(guard)).append(cell);
  } else {
    text += Cat('"', guard, absl::StrReplaceAll(ToAbsl(cell), {{"\"", "\"\""}}), '"');
  }
}

std::string RowFormat::Header(std::span<const Shape> shapes) const {
  std::string text;
  for (size_t i = 0; i < names_.size() && !is_json(); ++i) {
    const int64_t width = shapes[i].rank() > 1 ? SubShape(shapes[i], 1).num_elements() : 1;
    for (int64_t k = 0; k < std::abs(width); ++k) {
      if (!text.empty()) text += separator_;
      AppendCell(width > 1 ? Cat(names_[i], '_', k) : names_[i], text);
    }
  }
  return is_json() ? text : text + '\n';
}

void RowFormat::AppendElement(const Tensor& column, int64_t index, bool is_json_text,
                              std::string& text) const {
  if (column.dtype() == DType::kString) {
    const std::string& cell = column.data<std::string>()[index];
    if (is_json_text) return AppendCell(PlainText(cell), text);
    if (IsUtf8(cell)) return AppendCell(cell, text);
  }
  const size_t start = text.size();
  AppendJsonElement(column, index, text);
  if (text.back() <= '9' && text.back() >= '0') return;
  // NaN and the infinities come in quotes, complex numbers as lists, and bytes as objects.
  const std::string json = text.substr(start);
  text.resize(start);
  json.starts_with('"') ? void(text += PlainText(json)) : AppendCell(json, text);
}

void RowFormat::Append(std::span<const Tensor> columns, size_t json_columns, int64_t begin, int64_t end,
                       std::string& text) const {
  Dims widths;
  for (const Tensor& column : columns) widths.push_back(column.size() / column.dim(0));
  for (int64_t row = begin; row < end; ++row) {
    bool is_first = true;
    for (size_t i = 0; i < columns.size(); ++i) {
      const int64_t width = widths[i];
      int64_t index = row * width;
      if (!is_json()) {
        for (; index < (row + 1) * width; ++index) {
          if (!std::exchange(is_first, false)) text += separator_;
          AppendElement(columns[i], index, i < json_columns, text);
        }
      } else if (i < json_columns) {
        // A value may have spanned lines.
        text += keys_[i] + absl::StrReplaceAll(columns[i].data<std::string>()[row], {{"\n", ""}, {"\r", ""}});
      } else {
        AppendValues(columns[i], 1, index, text += keys_[i]);
      }
    }
    if (is_json()) text += '}';
    text += '\n';
  }
}

}  // namespace runnel::rows
