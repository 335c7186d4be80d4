#include "server/tensor_protos.h"

#include "runnel/graph_def.h"
#include "server/dtypes.h"
#include "server/raw_tensors.h"

namespace runnel::server {
namespace {

// The repeated field that holds Ts, to read or to write. Complex numbers take two places each.
template <class T, class Proto>
auto& TypedField(Proto& proto) {
#define RUNNEL_FIELD(name)                \
  if constexpr (std::is_const_v<Proto>) { \
    return proto.name();                  \
  } else {                                \
    return *proto.mutable_##name();       \
  }
  // clang-format off
  if constexpr (std::is_same_v<T, float>) { RUNNEL_FIELD(float_val) }
  else if constexpr (std::is_same_v<T, double>) { RUNNEL_FIELD(double_val) }
  else if constexpr (std::is_same_v<T, int64_t>) { RUNNEL_FIELD(int64_val) }
  else if constexpr (std::is_same_v<T, uint32_t>) { RUNNEL_FIELD(uint32_val) }
  else if constexpr (std::is_same_v<T, uint64_t>) { RUNNEL_FIELD(uint64_val) }
  else if constexpr (std::is_same_v<T, bool>) { RUNNEL_FIELD(bool_val) }
  else if constexpr (std::is_same_v<T, std::complex<float>>) { RUNNEL_FIELD(scomplex_val) }
  else if constexpr (Complex<T>) { RUNNEL_FIELD(dcomplex_val) }
  else if constexpr (Text<T>) { RUNNEL_FIELD(string_val) }
  else if constexpr (Half<T>) { RUNNEL_FIELD(half_val) }
  else { RUNNEL_FIELD(int_val) }
  // clang-format on
#undef RUNNEL_FIELD
}

template <class T>
absl::Status ReadTypedField(const pb::TensorProto& proto, std::span<T> values, int64_t& budget) {
  const auto& field = TypedField<T>(proto);
  const int given = field.size() / (Complex<T> ? 2 : 1);
  if (given > values.size()) return Invalid("it has ", given, " values, but its shape holds ", values.size());
  for (int i = 0; i < given; ++i) {
    if constexpr (Complex<T>) {
      values[i] = {field[2 * i], field[2 * i + 1]};
    } else if constexpr (Half<T>) {
      values[i].bits = field[i];
    } else {
      values[i] = static_cast<T>(field[i]);
    }
  }
  if (given == 0) return absl::OkStatus();
  if constexpr (Text<T>) {
    budget -= static_cast<int64_t>(values[given - 1].size() * (values.size() - given));
    if (budget < 0) return Exhausted("its repeated strings are larger than --max_request_bytes allows");
  }
  std::ranges::fill(values.subspan(given), values[given - 1]);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensor> FromProto(const pb::TensorProto& proto, int64_t& budget) {
  const absl::StatusOr<DType> dtype = DTypeFromTensorFlow(proto.dtype());
  if (!dtype.ok() || *dtype == DType::kInvalid)
    return Invalid("its dtype is ", +proto.dtype(), ", which cannot be sent");
  if (proto.tensor_shape().unknown_rank()) return Invalid("its shape has no rank");
  std::vector<int64_t> sizes;
  sizes.reserve(proto.tensor_shape().dim_size());
  for (const auto& dim : proto.tensor_shape().dim()) sizes.push_back(dim.size());
  RUNNEL_ASSIGN_OR_RETURN(const Shape shape, CheckedShape(sizes));
  const auto width = static_cast<int64_t>(ElementSize(*dtype));
  if (shape.num_elements() > budget / width)
    return Exhausted(*dtype, shape, " is larger than --max_request_bytes allows");
  budget -= shape.num_elements() * width;

  if (!proto.tensor_content().empty()) {
    if (*dtype == DType::kString) return Invalid("strings go in string_val, not in tensor_content");
    return FromRawBytes(*dtype, shape, proto.tensor_content());
  }
  Tensor tensor;
  RUNNEL_RETURN_IF_ERROR(WithElementType(*dtype, [&]<class T>() -> absl::Status {
    RUNNEL_ASSIGN_OR_RETURN(tensor, Tensor::Zeros(*dtype, shape));
    return ReadTypedField(proto, tensor.mutable_values<T>(), budget);
  }));
  return tensor;
}

absl::Status ToProto(const Tensor& tensor, bool as_content, pb::TensorProto& proto) {
  proto.set_dtype(static_cast<pb::DataType>(tensor.dtype()));
  pb::TensorShapeProto& shape = *proto.mutable_tensor_shape();
  for (const int64_t size : tensor.shape()) shape.add_dim()->set_size(size);
  if (tensor.size() > INT32_MAX / static_cast<int64_t>(ElementSize(tensor.dtype())))
    return Exhausted(tensor.dtype(), tensor.shape(), " is too large for a message");
  if (as_content && tensor.dtype() != DType::kString)
    return AppendRawBytes(tensor, *proto.mutable_tensor_content());
  return WithElementType(tensor.dtype(), [&]<class T>() {
    auto& field = TypedField<T>(proto);
    if constexpr (Complex<T>) {
      const auto* parts = reinterpret_cast<const typename T::value_type*>(tensor.data<T>());
      field.Add(parts, parts + 2 * tensor.size());
    } else if constexpr (Half<T>) {
      for (const T value : tensor.values<T>()) field.Add(value.bits);
    } else {
      field.Add(tensor.values<T>().begin(), tensor.values<T>().end());
    }
    return absl::OkStatus();
  });
}

}  // namespace runnel::server
