#include "formats/npy_rows.h"

#include <algorithm>

#include "core/dtypes.h"
#include "core/shapes.h"
#include "core/status.h"
#include "formats/npy.h"
#include "formats/numbers.h"

namespace runnel {

absl::Status NpyRows::Append(const Tensor& rows) {
  ASSIGN_OR_RETURN(const Tensor array, ConvertTensor(rows, NpyDTypeFor(rows.dtype())));
  const Shape shape = array.rank() == 0 ? Shape{1} : array.shape();
  if (file_ == nullptr) {
    dtype_ = array.dtype();
    shape_ = Concatenate({0}, SubShape(shape, 1));
    ASSIGN_OR_RETURN(const std::string header, NpyHeader(dtype_, shape_, text_width_));
    header_size_ = std::ssize(header);
    ASSIGN_OR_RETURN(file_, FileSystem().Create(path_));
    RETURN_IF_ERROR(file_->Append(header));
  }
  if (array.dtype() != dtype_ || SubShape(shape, 1) != SubShape(shape_, 1)) {
    return Invalid("a batch of ", array.dtype(), shape, " cannot join the ", dtype_, shape_,
                   " before it in one array");
  }
  ASSIGN_OR_RETURN(const int64_t longest, NpyTextWidth(array));
  longest_text_ = std::max(longest_text_, longest);
  // By an eighth at least, so that strings which keep growing take linear time.
  if (longest > text_width_) RETURN_IF_ERROR(Repad(std::max(longest, text_width_ + text_width_ / 8)));
  shape_[0] += shape[0];
  return AppendNpyElements(array, text_width_, *file_);
}

absl::StatusOr<std::unique_ptr<OutputFile>> NpyRows::Finish(DType dtype, const Shape& shape) {
  if (file_ == nullptr) {
    Shape empty = {0};
    for (int axis = 1; axis < shape.rank(); ++axis) empty.push_back(std::max<int64_t>(shape[axis], 0));
    ASSIGN_OR_RETURN(const Tensor none, Tensor::Zeros(dtype, empty));
    return DraftNpy(path_, none);
  }
  if (longest_text_ != text_width_) RETURN_IF_ERROR(Repad(longest_text_));
  ASSIGN_OR_RETURN(const std::string header, NpyHeader(dtype_, shape_, text_width_));
  RETURN_IF_ERROR(file_->WriteAt(0, header));
  RETURN_IF_ERROR(file_->Close());
  return std::move(file_);
}

absl::Status NpyRows::Repad(int64_t width) {
  constexpr int64_t kBlockBytes = 1 << 20;
  const int64_t old_width = std::exchange(text_width_, width);
  const int64_t count = shape_.num_elements(), at_once = CeilDiv(kBlockBytes, std::max(width, old_width));
  const int64_t blocks = CeilDiv(count, at_once);
  std::string before, after;
  for (int64_t step = 0; step < blocks; ++step) {
    // Wider strings move from the end, so that none is overwritten before it is read.
    const int64_t first = (width > old_width ? blocks - 1 - step : step) * at_once;
    const int64_t size = std::min(at_once, count - first);
    before.resize(size * old_width);
    RETURN_IF_ERROR(file_->ReadAt(header_size_ + first * old_width, before));
    after.assign(size * width, '\0');
    for (int64_t i = 0; i < size; ++i)
      before.copy(&after[i * width], std::min(width, old_width), i * old_width);
    RETURN_IF_ERROR(file_->WriteAt(header_size_ + first * width, after));
  }
  return file_->Resize(header_size_ + count * width);
}

}  // namespace runnel
