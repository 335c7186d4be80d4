// Rows as CSV, TSV or JSON Lines.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runnel/tensor.h"

namespace runnel::rows {

// What a JSON value shows in a table: a string's letters, nothing for null, and otherwise itself.
std::string PlainText(std::string_view json);

class RowFormat {
 public:
  static constexpr char kJson = '\0';

  // `separator` is that of a table, or kJson.
  RowFormat(char separator, std::vector<std::string> names);

  // For columns with a first axis for the rows. Empty for JSON.
  std::string Header(std::span<const Shape> shapes) const;
  // The first `json_columns` columns hold JSON text.
  void Append(std::span<const Tensor> columns, size_t json_columns, int64_t begin, int64_t end,
              std::string& text) const;

  bool is_json() const { return separator_ == kJson; }
  const std::vector<std::string>& names() const { return names_; }

 private:
  void AppendCell(std::string_view cell, std::string& text) const;
  void AppendElement(const Tensor& column, int64_t index, bool is_json_text, std::string& text) const;

  char separator_;
  std::vector<std::string> names_;
  std::vector<std::string> keys_;  // Each with its quotes, and what stands around it.
};

}  // namespace runnel::rows
