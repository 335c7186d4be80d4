#include "server/raw_tensors.h"

#include <cstring>

#include "server/dtypes.h"

namespace runnel::server {
namespace {

using Length = uint32_t;

absl::Status ReadStrings(std::string_view bytes, std::span<std::string> strings) {
  for (std::string& text : strings) {
    Length length = 0;
    if (bytes.size() >= sizeof(length)) std::memcpy(&length, bytes.data(), sizeof(length));
    if (bytes.size() < sizeof(length) + length) return Invalid("its bytes end within a string");
    text = bytes.substr(sizeof(length), length);
    bytes.remove_prefix(sizeof(length) + length);
  }
  return bytes.empty() ? absl::OkStatus() : Invalid(bytes.size(), " bytes follow its last string");
}

}  // namespace

absl::StatusOr<Tensor> FromRawBytes(DType dtype, const Shape& shape, std::string_view bytes) {
  Tensor tensor;
  RUNNEL_RETURN_IF_ERROR(WithElementType(dtype, [&]<class T>() -> absl::Status {
    const size_t width = Text<T> ? sizeof(Length) : sizeof(T), count = shape.num_elements();
    if (count > bytes.size() / width || (!Text<T> && count * width != bytes.size()))
      return Invalid("it has ", bytes.size(), " bytes, which do not make ", dtype, shape);
    RUNNEL_ASSIGN_OR_RETURN(tensor, Tensor::Zeros(dtype, shape));
    if constexpr (Text<T>) {
      return ReadStrings(bytes, tensor.mutable_values<T>());
    } else if constexpr (std::is_same_v<T, bool>) {
      std::ranges::transform(bytes, tensor.mutable_data<bool>(), [](char byte) { return byte != 0; });
    } else {
      std::ranges::copy(bytes, tensor.mutable_data<char>());
    }
    return absl::OkStatus();
  }));
  return tensor;
}

absl::Status AppendRawBytes(const Tensor& tensor, std::string& bytes) {
  return WithElementType(tensor.dtype(), [&]<class T>() -> absl::Status {
    if constexpr (Text<T>) {
      for (const std::string& text : tensor.values<T>()) {
        const auto length = static_cast<Length>(text.size());
        if (length != text.size())
          return Exhausted("a string of ", text.size(), " bytes is too long to send");
        bytes.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(text);
      }
    } else {
      bytes.append(tensor.data<char>(), tensor.bytes().size());
    }
    return absl::OkStatus();
  });
}

}  // namespace runnel::server
