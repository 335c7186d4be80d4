// What the public RowWriter is a handle to.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/output_file.h"
#include "rows/text.h"
#include "runnel/extend/context.h"
#include "runnel/rows.h"
#include "runnel/tensor_io.h"

namespace runnel {

class RowWriter::Impl {
 public:
  // The columns have a first axis for the rows, and the first `json_columns` of them hold JSON text. With a
  // context, its threads write the numbers out.
  absl::Status Append(std::span<const Tensor> columns, size_t json_columns = 0,
                      const Context* context = nullptr);
  // Leaves nothing that can fail but for the files' appearing.
  absl::Status Finish();
  absl::Status Commit();

 private:
  friend class RowWriter;

  absl::Status Write(std::string_view text);

  std::optional<rows::RowFormat> format_;
  std::optional<NpyWriter> arrays_;   // In place of a format.
  std::unique_ptr<OutputFile> file_;  // Null for the standard output.
  std::vector<Shape> shapes_;         // As declared, and then as in the first batch.
  bool has_header_ = false;
  std::vector<std::string> pieces_;
};

}  // namespace runnel
