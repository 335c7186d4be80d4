#include "formats/tensor_proto.h"

#include <google/protobuf/io/coded_stream.h>

#include <cstring>

#include "core/dtypes.h"
#include "core/elements.h"
#include "core/limits.h"
#include "core/storage.h"
#include "formats/stored_variant.h"
#include "runnel/proto/tensor.pb.h"

namespace runnel {
namespace {

// The list that holds elements of type T, or the parts of complex ones.
template <class T>
const auto& ListOf(const proto::TensorProto& tensor) {
  if constexpr (std::is_same_v<T, float>)
    return tensor.float_val();
  else if constexpr (std::is_same_v<T, double>)
    return tensor.double_val();
  else if constexpr (std::is_same_v<T, int64_t>)
    return tensor.int64_val();
  else if constexpr (std::is_same_v<T, uint32_t>)
    return tensor.uint32_val();
  else if constexpr (std::is_same_v<T, uint64_t>)
    return tensor.uint64_val();
  else if constexpr (std::is_same_v<T, bool>)
    return tensor.bool_val();
  else if constexpr (std::is_same_v<T, std::string>)
    return tensor.string_val();
  else if constexpr (std::is_same_v<T, std::complex<float>>)
    return tensor.scomplex_val();
  else if constexpr (std::is_same_v<T, std::complex<double>>)
    return tensor.dcomplex_val();
  else if constexpr (kIsHalf<T>)
    return tensor.half_val();
  else
    return tensor.int_val();
}

// Fills the start of `out`, and returns how many elements that was.
template <class T>
int64_t ReadList(const proto::TensorProto& tensor, Tensor& out) {
  const auto& list = ListOf<T>(tensor);
  const int count = static_cast<int>(std::min<int64_t>(list.size() / (kIsComplex<T> ? 2 : 1), out.size()));
  T* elements = out.mutable_data<T>();
  for (int i = 0; i < count; ++i) {
    if constexpr (kIsComplex<T>) {
      elements[i] = {list[2 * i], list[2 * i + 1]};
    } else if constexpr (kIsHalf<T>) {
      elements[i].bits = static_cast<uint16_t>(list[i]);
    } else {
      elements[i] = static_cast<T>(list[i]);
    }
  }
  return count;
}

// Strings are stored as all their lengths, then all their bytes.
absl::Status ReadPackedStrings(const std::string& content, Tensor& out) {
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(content.data()),
                                                static_cast<int>(content.size()));
  std::vector<int> lengths(out.size());
  bool whole = true;
  for (int& length : lengths) whole = whole && stream.ReadVarintSizeAsInt(&length);
  for (int64_t i = 0; i < out.size(); ++i)
    whole = whole && stream.ReadString(out.mutable_data<std::string>() + i, lengths[i]);
  return whole ? absl::OkStatus() : Invalid("the content of a string tensor is cut short");
}

}  // namespace

absl::StatusOr<DType> DTypeFromProto(int number) {
  constexpr int kReferenceOffset = 100;
  const int base = number > kReferenceOffset ? number - kReferenceOffset : number;
  switch (base) {
    case proto::DT_QINT8:
      return DType::kInt8;
    case proto::DT_QUINT8:
      return DType::kUInt8;
    case proto::DT_QINT16:
      return DType::kInt16;
    case proto::DT_QUINT16:
      return DType::kUInt16;
    case proto::DT_QINT32:
      return DType::kInt32;
    default:
      if (base >= proto::DT_FLOAT && base <= proto::DT_UINT64) return static_cast<DType>(base);
      if (base == proto::DT_INVALID || !proto::DataType_IsValid(base))
        return Invalid(number, " is not a dtype");
      return Unimplemented("Runnel has no dtype ", proto::DataType_Name(base));
  }
}

absl::StatusOr<Shape> ShapeFromProto(const proto::TensorShapeProto& shape) {
  if (shape.unknown_rank()) return Shape::UnknownRank();
  if (shape.dim_size() > kMaxRank)
    return Exhausted("rank ", shape.dim_size(), " is above the limit of ", kMaxRank);
  Shape result;
  for (const auto& dim : shape.dim()) {
    if (dim.size() < Shape::kUnknown) return Invalid("a shape has the size ", dim.size());
    result.push_back(dim.size());
  }
  return result;
}

void ShapeToProto(const Shape& shape, proto::TensorShapeProto& out) {
  out.Clear();
  out.set_unknown_rank(!shape.has_rank());
  for (int64_t size : shape) out.add_dim()->set_size(size);
}

absl::StatusOr<Tensor> TensorFromProto(const proto::TensorProto& tensor, Allocator* allocator,
                                       const std::shared_ptr<const void>& owner) {
  ASSIGN_OR_RETURN(const DType dtype, DTypeFromProto(tensor.dtype()));
  ASSIGN_OR_RETURN(const Shape shape, ShapeFromProto(tensor.tensor_shape()));
  const std::string& content = tensor.tensor_content();
  const auto bytes = std::as_bytes(std::span(content));
  const bool is_raw = !content.empty() && kPlain.contains(dtype) && shape.num_elements() != 0;
  if (is_raw &&
      MultiplyDims(shape.num_elements(), ElementSize(dtype)) != static_cast<int64_t>(bytes.size())) {
    return Invalid(bytes.size(), " bytes do not fill a tensor of ", dtype, shape);
  }
  // A short string's bytes lie inside it, and may be misaligned.
  if (is_raw && owner != nullptr && dtype != DType::kBool && bytes.size() > sizeof(std::string)) {
    return Tensor::Borrow(dtype, shape, bytes, owner);
  }

  ASSIGN_OR_RETURN(Tensor out, TensorStorage::Zeros(allocator, dtype, shape));
  // A stored resource named something in its writer's process, so here it holds nothing.
  if (out.size() == 0 || dtype == DType::kResource) return out;
  if (dtype == DType::kVariant) {
    RETURN_IF_ERROR(ReadVariants(tensor, allocator, out));
  } else if (is_raw && dtype == DType::kBool) {
    std::copy(content.begin(), content.end(), out.mutable_data<bool>());
  } else if (is_raw) {
    std::memcpy(out.mutable_data<std::byte>(), bytes.data(), bytes.size());
  } else if (!content.empty()) {
    RETURN_IF_ERROR(ReadPackedStrings(content, out));
  } else {
    int64_t given = 0;
    RETURN_IF_ERROR(
        Dispatch<kPlain | DType::kString>(dtype, [&]<class T>() { given = ReadList<T>(tensor, out); }));
    if (given > 0) FillElements(out.View({}, given - 1), out, given, out.size() - given);
  }
  return out;
}

absl::Status TensorToProto(const Tensor& tensor, proto::TensorProto& out) {
  if (tensor.dtype() == DType::kResource)
    return Unimplemented("a tensor of dtype ", tensor.dtype(), " cannot be stored");
  out.Clear();
  out.set_dtype(static_cast<proto::DataType>(tensor.dtype()));
  ShapeToProto(tensor.shape(), *out.mutable_tensor_shape());
  if (tensor.dtype() == DType::kVariant) return WriteVariants(tensor, out);
  if (tensor.dtype() == DType::kString) {
    for (const std::string& text : tensor.values<std::string>()) out.add_string_val(text);
  } else {
    out.set_tensor_content(tensor.data<char>(), tensor.bytes().size());
  }
  return absl::OkStatus();
}

}  // namespace runnel
