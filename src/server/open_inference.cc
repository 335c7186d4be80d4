#include "server/open_inference.h"

#include <array>

#include "absl/strings/numbers.h"
#include "server/dtypes.h"
#include "server/raw_tensors.h"

namespace runnel::server {
namespace {

using Datatype = std::pair<std::string_view, DType>;
constexpr auto kDatatypes = std::to_array<Datatype>({{"FP32", DType::kFloat32},
                                                     {"FP64", DType::kFloat64},
                                                     {"FP16", DType::kFloat16},
                                                     {"BF16", DType::kBFloat16},
                                                     {"INT8", DType::kInt8},
                                                     {"INT16", DType::kInt16},
                                                     {"INT32", DType::kInt32},
                                                     {"INT64", DType::kInt64},
                                                     {"UINT8", DType::kUInt8},
                                                     {"UINT16", DType::kUInt16},
                                                     {"UINT32", DType::kUInt32},
                                                     {"UINT64", DType::kUInt64},
                                                     {"BOOL", DType::kBool},
                                                     {"BYTES", DType::kString}});

template <class T>
const auto& ContentsOf(const inference::InferTensor::Contents& contents) {
  // clang-format off
  if constexpr (std::is_same_v<T, bool>) { return contents.bool_contents(); }
  else if constexpr (std::is_same_v<T, float>) { return contents.fp32_contents(); }
  else if constexpr (std::is_same_v<T, double>) { return contents.fp64_contents(); }
  else if constexpr (std::is_same_v<T, int64_t>) { return contents.int64_contents(); }
  else if constexpr (std::is_same_v<T, uint64_t>) { return contents.uint64_contents(); }
  else if constexpr (Text<T>) { return contents.bytes_contents(); }
  else if constexpr (std::is_signed_v<T>) { return contents.int_contents(); }
  else { return contents.uint_contents(); }
  // clang-format on
}

absl::StatusOr<Tensor> ReadInput(const inference::InferTensor& input, const std::string* raw) {
  RUNNEL_ASSIGN_OR_RETURN(const DType dtype, DTypeNamed(input.datatype()));
  RUNNEL_ASSIGN_OR_RETURN(const Shape shape,
                          CheckedShape({input.shape().data(), static_cast<size_t>(input.shape_size())}));
  if (raw != nullptr) return FromRawBytes(dtype, shape, *raw);
  Tensor tensor;
  RUNNEL_RETURN_IF_ERROR(WithElementType(dtype, [&]<class T>() -> absl::Status {
    if constexpr (Half<T> || Complex<T>) {
      return Invalid(input.datatype(), " needs raw_input_contents");
    } else {
      const auto& values = ContentsOf<T>(input.contents());
      if (values.size() != shape.num_elements())
        return Invalid("its ", values.size(), " values do not make ", shape);
      RUNNEL_ASSIGN_OR_RETURN(tensor, Tensor::Zeros(dtype, shape));
      std::copy(values.begin(), values.end(), tensor.mutable_data<T>());
      if constexpr (std::is_integral_v<T>) {
        if (!std::equal(values.begin(), values.end(), tensor.data<T>()))
          return Invalid("a value does not fit ", dtype);
      }
      return absl::OkStatus();
    }
  }));
  return tensor;
}

absl::Status SetFacts(const std::string& name, DType dtype, const Shape& shape,
                      inference::InferTensor& facts) {
  RUNNEL_ASSIGN_OR_RETURN(const std::string_view datatype, DatatypeOf(dtype));
  facts.set_name(name);
  facts.set_datatype(std::string(datatype));
  facts.mutable_shape()->Add(shape.begin(), shape.end());
  if (!shape.has_rank()) facts.add_shape(Shape::kUnknown);  // The protocol has no other way to say it.
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DType> DTypeNamed(std::string_view datatype) {
  const auto* const found = std::ranges::find(kDatatypes, datatype, &Datatype::first);
  if (found == kDatatypes.end()) return Invalid("there is no datatype \"", datatype, '"');
  return found->second;
}

absl::StatusOr<std::string_view> DatatypeOf(DType dtype) {
  const auto* const found = std::ranges::find(kDatatypes, dtype, &Datatype::second);
  if (found == kDatatypes.end()) return Invalid("the protocol has no datatype for ", dtype);
  return found->first;
}

absl::StatusOr<pb::ModelSpec> SpecOf(std::string_view name, std::string_view version) {
  pb::ModelSpec spec;
  spec.set_name(std::string(name));
  if (version.empty()) return spec;
  int64_t number = 0;
  if (!absl::SimpleAtoi(ToAbsl(version), &number))
    return Invalid("the version \"", version, "\" is not a number");
  spec.mutable_version()->set_value(number);
  return spec;
}

inference::ServerMetadataResponse DescribeServer() {
  inference::ServerMetadataResponse response;
  response.set_name("runnel-server");
  response.set_version(RUNNEL_VERSION);
  response.add_extensions("binary_tensor_data");
  return response;
}

absl::StatusOr<inference::ModelMetadataResponse> DescribeModel(const Repository& repository,
                                                               const pb::ModelSpec& spec) {
  RUNNEL_ASSIGN_OR_RETURN(const std::shared_ptr<Servable> servable, repository.Find(spec));
  RUNNEL_ASSIGN_OR_RETURN(const pb::GetModelStatusResponse status, repository.StatusOf(spec));
  RUNNEL_ASSIGN_OR_RETURN(const Signature* signature, servable->FindSignature(""));
  inference::ModelMetadataResponse response;
  response.set_name(servable->name());
  response.set_platform("tensorflow_savedmodel");
  for (const pb::ModelVersionStatus& version : status.model_version_status()) {
    if (version.state() == pb::ModelVersionStatus::AVAILABLE) response.add_versions(Cat(version.version()));
  }
  for (const TensorInfo& input : signature->inputs)
    RUNNEL_RETURN_IF_ERROR(SetFacts(input.name, input.dtype, input.shape, *response.add_inputs()));
  for (const TensorInfo& output : signature->outputs)
    RUNNEL_RETURN_IF_ERROR(SetFacts(output.name, output.dtype, output.shape, *response.add_outputs()));
  return response;
}

absl::Status CheckParameter(std::string_view key) {
  if (key != "classification" && !key.starts_with("shared_memory")) return absl::OkStatus();
  return Unimplemented("the parameter ", key, " is not implemented");
}

absl::StatusOr<NamedTensors> Infer(Servable& servable, std::string_view signature_key,
                                   const NamedTensors& feeds, std::vector<std::string> fetches, Call& call) {
  RUNNEL_ASSIGN_OR_RETURN(const Signature* signature, servable.FindSignature(signature_key));
  for (const auto& [name, tensor] : feeds) {
    RUNNEL_ASSIGN_OR_RETURN(const TensorInfo* input, FindTensor(signature->inputs, name, "input"));
    RUNNEL_RETURN_IF_ERROR(CheckDeclaredShape(*input, tensor.shape()));
  }
  return servable.Run(*signature, feeds, std::move(fetches), call);
}

absl::Status InferProto(Servable& servable, const inference::ModelInferRequest& request, Call& call,
                        inference::ModelInferResponse& response) {
  const bool is_raw = !request.raw_input_contents().empty();
  if (is_raw && request.raw_input_contents_size() != request.inputs_size())
    return Invalid("there are ", request.inputs_size(), " inputs, but ", request.raw_input_contents_size(),
                   " raw_input_contents");
  NamedTensors feeds;
  for (const inference::InferTensor& input : request.inputs()) {
    for (const inference::Parameter& parameter : input.parameters())
      RUNNEL_RETURN_IF_ERROR(CheckParameter(parameter.key()));
    absl::StatusOr<Tensor> tensor =
        ReadInput(input, is_raw ? &request.raw_input_contents(static_cast<int>(feeds.size())) : nullptr);
    if (!tensor.ok()) return Within(Cat("input ", input.name()), tensor.status());
    feeds.Add(input.name(), *std::move(tensor));
  }
  std::vector<std::string> fetches;
  for (const auto& output : request.outputs()) {
    for (const inference::Parameter& parameter : output.parameters())
      RUNNEL_RETURN_IF_ERROR(CheckParameter(parameter.key()));
    fetches.push_back(output.name());
  }
  std::string_view key;
  for (const inference::Parameter& parameter : request.parameters()) {
    if (parameter.key() == "signature_name") key = parameter.value().string_param();
  }
  RUNNEL_ASSIGN_OR_RETURN(const NamedTensors outputs, Infer(servable, key, feeds, std::move(fetches), call));
  response.set_model_name(servable.name());
  response.set_model_version(Cat(servable.version()));
  response.set_id(request.id());
  for (const auto& [name, tensor] : outputs) {
    RUNNEL_RETURN_IF_ERROR(SetFacts(name, tensor.dtype(), tensor.shape(), *response.add_outputs()));
    RUNNEL_RETURN_IF_ERROR(AppendRawBytes(tensor, *response.add_raw_output_contents()));
  }
  return absl::OkStatus();
}

}  // namespace runnel::server
