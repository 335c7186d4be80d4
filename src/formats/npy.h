// NumPy's .npy files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/allocator.h"
#include "core/output_file.h"
#include "formats/byte_reader.h"
#include "runnel/tensor.h"

namespace runnel {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

// What a file's header says.
struct NpyLayout {
  static absl::StatusOr<NpyLayout> Read(ByteReader& reader);

  DType dtype = DType::kInvalid;
  Shape shape;
  int64_t item_size = 0;
  bool is_utf32 = false;
  bool big_endian = false;
  bool fortran_order = false;
};

// Any version, byte order and memory order. Text becomes UTF-8 strings. Pickled objects are refused.
absl::StatusOr<Tensor> TensorFromNpy(std::string_view bytes, Allocator& allocator);
absl::StatusOr<Tensor> TensorFromNpy(const NpyLayout& header, std::string_view elements,
                                     Allocator& allocator);

// NumPy lacks bfloat16.
constexpr DType NpyDTypeFor(DType dtype) { return dtype == DType::kBFloat16 ? DType::kFloat32 : dtype; }

// What comes before the elements, with room for any size of the first axis. Strings are written as bytes,
// each padded to `text_width`.
absl::StatusOr<std::string> NpyHeader(DType dtype, const Shape& shape, size_t text_width);
// The width that a tensor's strings need. NumPy drops zero bytes at a string's end, so those are an error.
absl::StatusOr<size_t> NpyTextWidth(const Tensor& tensor);
// Appends the elements of a tensor that has an NpyDTypeFor.
absl::Status AppendNpyElements(const Tensor& tensor, size_t text_width, OutputFile& file);

// A closed draft of that file, for the caller to commit.
absl::StatusOr<std::unique_ptr<OutputFile>> DraftNpy(const std::string& path, const Tensor& tensor);

}  // namespace runnel
