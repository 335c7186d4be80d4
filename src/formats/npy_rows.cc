#include "formats/npy_rows.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/dtypes.h"
#include "core/shapes.h"
#include "core/status.h"
#include "formats/npy.h"
#include "formats/numbers.h"

namespace runnel {
namespace {

std::string SpoolOf(const std::string& path) { return path + ".rows"; }

template <class T>
std::string_view BytesOf(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

absl::Status ReadWhole(const InputFile& file, int64_t& offset, std::span<char> buffer) {
  ASSIGN_OR_RETURN(const size_t size, file.Read(offset, buffer));
  offset += static_cast<int64_t>(size);
  return size == buffer.size() ? absl::OkStatus() : DataLoss(file.path(), " was cut short");
}

}  // namespace

absl::Status NpyRows::Append(const Tensor& rows) {
  if (kHandles.contains(rows.dtype())) return Invalid("a ", rows.dtype(), " has no values to write");
  ASSIGN_OR_RETURN(const Tensor array, ConvertTensor(rows, NpyDTypeFor(rows.dtype())));
  const Shape shape = array.rank() == 0 ? Shape{1} : array.shape();
  if (spool_ == nullptr) {
    ASSIGN_OR_RETURN(spool_, FileSystem().Create(SpoolOf(path_)));
    dtype_ = array.dtype();
    shape_ = Concatenate({0}, SubShape(shape, 1));
  }
  if (array.dtype() != dtype_ || SubShape(shape, 1) != SubShape(shape_, 1)) {
    return Invalid("a batch of ", array.dtype(), shape, " cannot join the ", dtype_, shape_,
                   " before it in one array");
  }
  shape_[0] += shape[0];
  if (dtype_ != DType::kString) return spool_->Append(BytesOf(array.bytes()));
  for (const std::string& text : array.values<std::string>()) {
    const size_t size = text.size();
    text_width_ = std::max(text_width_, size);
    RETURN_IF_ERROR(spool_->Append(Cat(BytesOf(std::span(&size, 1)), text)));
  }
  return absl::OkStatus();
}

absl::Status NpyRows::Commit(DType dtype, const Shape& shape) {
  if (spool_ == nullptr) {
    Shape empty = {0};
    for (int axis = 1; axis < shape.rank(); ++axis) empty.push_back(std::max<int64_t>(shape[axis], 0));
    ASSIGN_OR_RETURN(const Tensor none, Tensor::Zeros(dtype, empty));
    return WriteNpy(path_, none);
  }
  RETURN_IF_ERROR(std::exchange(spool_, nullptr)->Commit());
  const absl::Cleanup remove = [&] { FileSystem().Remove(SpoolOf(path_)).IgnoreError(); };
  ASSIGN_OR_RETURN(const std::string header, NpyHeader(dtype_, shape_, text_width_));
  ASSIGN_OR_RETURN(const std::unique_ptr<OutputFile> file, FileSystem().Create(path_));
  RETURN_IF_ERROR(file->Append(header));
  RETURN_IF_ERROR(CopySpool(SpoolOf(path_), *file));
  return file->Commit();
}

absl::Status NpyRows::CopySpool(const std::string& spool, OutputFile& file) const {
  constexpr int64_t kBlock = 1 << 20;
  ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> source, FileSystem().Open(spool));
  std::string block;
  for (int64_t offset = 0; offset < source->size();) {
    size_t size = std::min(kBlock, source->size() - offset);
    if (dtype_ == DType::kString)
      RETURN_IF_ERROR(ReadWhole(*source, offset, {reinterpret_cast<char*>(&size), sizeof size}));
    block.resize(size);
    RETURN_IF_ERROR(ReadWhole(*source, offset, block));
    if (dtype_ == DType::kString) block.resize(text_width_);
    RETURN_IF_ERROR(file.Append(block));
  }
  return absl::OkStatus();
}

}  // namespace runnel
