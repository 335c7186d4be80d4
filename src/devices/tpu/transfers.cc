#include "devices/tpu/transfers.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace runnel::tpu {
namespace {

int ElementTypeOf(DType dtype) {
  // In the order of PJRT_Buffer_Type.
  constexpr std::array kTypes = {DType::kInvalid, DType::kBool,     DType::kInt8,      DType::kInt16,
                                 DType::kInt32,   DType::kInt64,    DType::kUInt8,     DType::kUInt16,
                                 DType::kUInt32,  DType::kUInt64,   DType::kFloat16,   DType::kFloat32,
                                 DType::kFloat64, DType::kBFloat16, DType::kComplex64, DType::kComplex128};
  return static_cast<int>(std::find(kTypes.begin(), kTypes.end(), dtype) - kTypes.begin());
}

}  // namespace

absl::StatusOr<Handle> Upload(const Library& library, void* client, void* device, const Tensor& tensor,
                              Timing timing) {
  ASSIGN_OR_RETURN(const auto made, library.Call(pjrt::ClientBufferFromHostBuffer{
                                        .client = client,
                                        .data = tensor.bytes().data(),
                                        .type = ElementTypeOf(tensor.dtype()),
                                        .dims = tensor.shape().begin(),
                                        .num_dims = tensor.shape().dims().size(),
                                        .host_buffer_semantics = static_cast<int>(timing),
                                        .device = device}));
  Handle buffer = library.Own<pjrt::BufferDestroy>(made.buffer);
  if (timing == Timing::kInBackground) {
    return Handle(made.buffer, [library, buffer, tensor, done = made.done_with_host_buffer](
                                   void* /*buffer*/) { library.Await(done).IgnoreError(); });
  }
  RETURN_IF_ERROR(library.Await(made.done_with_host_buffer));
  return buffer;
}

absl::StatusOr<Tensor> Download(const Library& library, void* buffer, absl::StatusOr<Tensor> tensor) {
  if (!tensor.ok() || tensor->size() == 0) return tensor;
  // Without a layout, the elements come in whatever order the device keeps them.
  std::vector<int64_t> minor_to_major(tensor->rank());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  pjrt::Padded<pjrt::BufferMemoryLayout> layout(
      {offsetof(pjrt::BufferMemoryLayout, type), nullptr, minor_to_major.data(), minor_to_major.size()});
  const std::span<std::byte> bytes = tensor->mutable_bytes();
  ASSIGN_OR_RETURN(const auto copy,
                   library.Call(pjrt::BufferToHostBuffer{buffer, &layout, bytes.data(), bytes.size()}));
  RETURN_IF_ERROR(library.Await(copy.event));
  return tensor;
}

}  // namespace runnel::tpu
