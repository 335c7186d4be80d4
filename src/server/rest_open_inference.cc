// The Open Inference Protocol's REST API, with Triton's extension for binary tensors.
#include "absl/strings/numbers.h"
#include "server/dtypes.h"
#include "server/json_tensors.h"
#include "server/json_writer.h"
#include "server/open_inference.h"
#include "server/raw_tensors.h"
#include "server/rest.h"

namespace runnel::server {
namespace {

absl::StatusOr<const Json*> Field(const Json& object, std::string_view key, Json::Kind kind) {
  const Json* value = object.Find(key);
  if (value != nullptr && value->is(kind)) return value;
  return Invalid('"', key, "\" must be ", Json{.kind = kind}.KindName());
}

// Null unless the object has such a parameter of that kind.
const Json* ParameterOf(const Json& object, std::string_view key, Json::Kind kind) {
  const Json* parameters = object.Find("parameters");
  const Json* value = parameters == nullptr ? nullptr : parameters->Find(key);
  return value != nullptr && value->is(kind) ? value : nullptr;
}

bool SwitchOf(const Json& object, std::string_view key, bool otherwise) {
  const Json* value = ParameterOf(object, key, Json::Kind::kBool);
  return value == nullptr ? otherwise : value->integer != 0;
}

// Of an input or an output.
absl::StatusOr<std::string> CheckedName(const Json& tensor) {
  if (const Json* parameters = tensor.Find("parameters");
      parameters != nullptr && parameters->is(Json::Kind::kObject)) {
    for (const Json& key : *parameters) RUNNEL_RETURN_IF_ERROR(CheckParameter(key.text()));
  }
  RUNNEL_ASSIGN_OR_RETURN(const Json* name, Field(tensor, "name", Json::Kind::kString));
  return std::string(name->text());
}

// Takes the input's bytes off the front of `binary`, if they are there.
absl::StatusOr<Tensor> ReadJsonInput(const Json& input, std::string_view& binary) {
  RUNNEL_ASSIGN_OR_RETURN(const Json* datatype, Field(input, "datatype", Json::Kind::kString));
  RUNNEL_ASSIGN_OR_RETURN(const DType dtype, DTypeNamed(datatype->text()));
  RUNNEL_ASSIGN_OR_RETURN(const Json* sizes_json, Field(input, "shape", Json::Kind::kArray));
  RUNNEL_ASSIGN_OR_RETURN(const Tensor sizes, TensorFromJson(*sizes_json, DType::kInt64));
  RUNNEL_ASSIGN_OR_RETURN(const Shape shape, CheckedShape(sizes.values<int64_t>()));
  if (const Json* size = ParameterOf(input, "binary_data_size", Json::Kind::kInteger)) {
    if (size->integer < 0 || size->integer > std::ssize(binary))
      return Invalid("its binary_data_size is ", size->integer, ", but ", binary.size(), " bytes are left");
    const std::string_view bytes = binary.substr(0, size->integer);
    binary.remove_prefix(bytes.size());
    return FromRawBytes(dtype, shape, bytes);
  }
  RUNNEL_ASSIGN_OR_RETURN(const Json* data, Field(input, "data", Json::Kind::kArray));
  RUNNEL_ASSIGN_OR_RETURN(const Tensor values, TensorFromJson(*data, dtype));
  if (values.size() != shape.num_elements() || (values.rank() > 1 && values.shape() != shape))
    return Invalid("its data has the shape ", values.shape(), ", which does not make ", shape);
  return values.size() == 0 ? Tensor::Zeros(dtype, shape) : values.View(shape);
}

absl::StatusOr<NamedTensors> ReadJsonInputs(const Json& body, std::string_view binary) {
  RUNNEL_ASSIGN_OR_RETURN(const Json* inputs, Field(body, "inputs", Json::Kind::kArray));
  NamedTensors feeds;
  for (const Json& input : *inputs) {
    RUNNEL_ASSIGN_OR_RETURN(std::string name, CheckedName(input));
    absl::StatusOr<Tensor> tensor = ReadJsonInput(input, binary);
    if (!tensor.ok()) return Within(Cat("input ", name), tensor.status());
    feeds.Add(std::move(name), *std::move(tensor));
  }
  if (!binary.empty()) return Invalid(binary.size(), " bytes follow the last input's");
  return feeds;
}

// An object that is still open.
std::string TensorFacts(std::string_view name, std::string_view datatype, std::span<const int64_t> shape) {
  return Cat(R"({"name":)", Quoted(name), R"(,"datatype":")", datatype, R"(","shape":)", shape);
}

absl::Status AppendOutput(const NamedTensors::Entry& output, bool is_binary, std::string& json,
                          std::string& binary) {
  const auto& [name, tensor] = output;
  RUNNEL_ASSIGN_OR_RETURN(const std::string_view datatype, DatatypeOf(tensor.dtype()));
  json += TensorFacts(name, datatype, tensor.shape().dims());
  if (is_binary) {
    const size_t start = binary.size();
    RUNNEL_RETURN_IF_ERROR(AppendRawBytes(tensor, binary));
    json += Cat(R"(,"parameters":{"binary_data_size":)", binary.size() - start, "}}");
    return absl::OkStatus();
  }
  if (tensor.dtype() == DType::kString && !std::ranges::all_of(tensor.values<std::string>(), IsUtf8))
    return Invalid("output ", name, " is not UTF-8; ask for it as binary_data");
  json += R"(,"data":)";
  const int64_t size = tensor.size();
  RUNNEL_RETURN_IF_ERROR(AppendArrays(tensor, {&size, 1}, 0, /*as_base64=*/false, json));
  json += '}';
  return absl::OkStatus();
}

// Cuts the binary tensors off the request's body.
absl::StatusOr<std::string> SplitBinary(RestRequest& request) {
  if (request.json_length.empty()) return "";
  size_t length = 0;
  if (!absl::SimpleAtoi(ToAbsl(request.json_length), &length) || length > request.body.size())
    return Invalid("Inference-Header-Content-Length must be a number up to the body's length");
  std::string binary = request.body.substr(length);
  request.body.resize(length);
  return binary;
}

absl::Status InferJson(const RestExchange& exchange, Servable& servable, Call& call) {
  RUNNEL_ASSIGN_OR_RETURN(std::string binary, SplitBinary(exchange.request));
  RUNNEL_ASSIGN_OR_RETURN(const Json* body, exchange.ReadJson());
  RUNNEL_ASSIGN_OR_RETURN(const NamedTensors feeds, ReadJsonInputs(*body, binary));
  const bool all_binary = SwitchOf(*body, "binary_data_output", false);
  std::vector<std::string> fetches;
  std::vector<bool> are_binary;
  if (body->Find("outputs") != nullptr) {
    RUNNEL_ASSIGN_OR_RETURN(const Json* wanted, Field(*body, "outputs", Json::Kind::kArray));
    for (const Json& output : *wanted) {
      RUNNEL_ASSIGN_OR_RETURN(fetches.emplace_back(), CheckedName(output));
      are_binary.push_back(SwitchOf(output, "binary_data", all_binary));
    }
  }
  const Json* key = ParameterOf(*body, "signature_name", Json::Kind::kString);
  RUNNEL_ASSIGN_OR_RETURN(const NamedTensors outputs, Infer(servable, key == nullptr ? "" : key->text(),
                                                            feeds, std::move(fetches), call));
  are_binary.resize(outputs.size(), all_binary);

  std::string& json = exchange.response.body;
  json =
      Cat(R"({"model_name":)", Quoted(servable.name()), R"(,"model_version":")", servable.version(), "\",");
  if (const Json* id = body->Find("id"); id != nullptr && id->is(Json::Kind::kString))
    json += Cat(R"("id":)", Quoted(id->text()), ',');
  json += R"("outputs":)";
  binary.clear();
  absl::Status status;
  size_t index = 0;
  AppendList('[', outputs, ']', json, [&](const auto& output) {
    status.Update(AppendOutput(output, are_binary[index++], json, binary));
  });
  json += '}';
  if (std::count(are_binary.begin(), are_binary.end(), true) != 0) {
    exchange.response.content_type = "application/octet-stream";
    exchange.response.json_length = json.size();
    json += binary;
  }
  return status;
}

void AppendStrings(const google::protobuf::RepeatedPtrField<std::string>& strings, std::string& json) {
  AppendList('[', strings, ']', json, [&](const std::string& text) { json += Quoted(text); });
}

std::string ServerJson() {
  const inference::ServerMetadataResponse server = DescribeServer();
  std::string json = Cat(R"({"name":)", Quoted(server.name()), R"(,"version":)", Quoted(server.version()),
                         R"(,"extensions":)");
  AppendStrings(server.extensions(), json);
  return json + '}';
}

std::string ModelJson(const inference::ModelMetadataResponse& model) {
  std::string json = Cat(R"({"name":)", Quoted(model.name()), R"(,"platform":)", Quoted(model.platform()),
                         R"(,"versions":)");
  const auto append = [&](const inference::InferTensor& tensor) {
    json += TensorFacts(tensor.name(), tensor.datatype(),
                        {tensor.shape().data(), static_cast<size_t>(tensor.shape_size())}) +
            '}';
  };
  AppendStrings(model.versions(), json);
  AppendList('[', model.inputs(), ']', json += R"(,"inputs":)", append);
  AppendList('[', model.outputs(), ']', json += R"(,"outputs":)", append);
  return json + '}';
}

absl::Status AnswerModel(const RestExchange& exchange, std::span<std::string_view> path) {
  const bool has_version = path.size() >= 3 && path[1] == "versions";
  RUNNEL_ASSIGN_OR_RETURN(const pb::ModelSpec spec,
                          SpecOf(PercentDecoded(path[0]), has_version ? path[2] : ""));
  path = path.subspan(has_version ? 3 : 1);
  Service& service = exchange.service;
  if (exchange.is("GET") && path.empty()) {
    RUNNEL_ASSIGN_OR_RETURN(const inference::ModelMetadataResponse model,
                            DescribeModel(service.repository, spec));
    exchange.response.body = ModelJson(model);
    return absl::OkStatus();
  }
  if (path.size() != 1) return exchange.NoSuchRoute();
  if (exchange.is("GET") && path[0] == "ready") {
    RUNNEL_RETURN_IF_ERROR(service.repository.Find(spec).status());
    exchange.response.body = Cat(R"({"name":)", Quoted(spec.name()), R"(,"ready":true})");
    return absl::OkStatus();
  }
  if (!exchange.is("POST") || path[0] != "infer") return exchange.NoSuchRoute();
  return service.Serve(spec, {"Infer", "REST"}, exchange.request.options,
                       [&](Servable& servable, Call& call) { return InferJson(exchange, servable, call); });
}

}  // namespace

absl::Status AnswerOpenInference(const RestExchange& exchange, std::span<std::string_view> path) {
  if (path.size() >= 2 && path[0] == "models") return AnswerModel(exchange, path.subspan(1));
  const bool is_health = path.size() == 2 && path[0] == "health" && (path[1] == "live" || path[1] == "ready");
  if (!exchange.is("GET") || (!path.empty() && !is_health)) return exchange.NoSuchRoute();
  if (is_health && path[1] == "ready" && !exchange.service.repository.is_ready())
    return absl::UnavailableError("the server is not ready");
  exchange.response.body = is_health ? Cat("{\"", path[1], "\":true}") : ServerJson();
  return absl::OkStatus();
}

}  // namespace runnel::server
