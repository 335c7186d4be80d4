#include "formats/feed.h"

#include "core/files.h"
#include "core/status.h"
#include "formats/json_tensor.h"
#include "formats/npy.h"
#include "formats/numbers.h"

namespace runnel {

absl::StatusOr<Tensor> ReadFeed(std::string_view value, const TensorInfo& input) {
  absl::StatusOr<Tensor> tensor;
  if (value.starts_with('@')) {
    ASSIGN_OR_RETURN(const std::string bytes, FileSystem().Read(std::string(value.substr(1))));
    tensor = bytes.starts_with(kNpyMagic) ? TensorFromNpy(bytes) : TensorFromJson(bytes, input.dtype);
  } else {
    tensor = TensorFromJson(value, input.dtype);
  }
  if (!tensor.ok() || input.dtype == DType::kInvalid) return tensor;
  return ConvertTensor(*tensor, input.dtype);
}

}  // namespace runnel
