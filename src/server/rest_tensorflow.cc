// TensorFlow Serving's REST API.
#include <google/protobuf/util/json_util.h>

#include "server/json_tensors.h"
#include "server/json_writer.h"
#include "server/open_inference.h"
#include "server/prediction.h"
#include "server/proto/example.pb.h"
#include "server/rest.h"

namespace runnel::server {
namespace {

absl::StatusOr<std::string> SignatureKey(const Json& body) {
  const Json* key = body.Find("signature_name");
  if (key != nullptr && !key->is(Json::Kind::kString)) return Invalid("signature_name must be a string");
  return std::string(key == nullptr ? "" : key->text());
}

bool NamesInputs(const Json& value) { return value.is(Json::Kind::kObject) && !IsBase64(value); }

absl::Status AddFeed(const TensorInfo& input, absl::StatusOr<Tensor> tensor, NamedTensors& feeds) {
  if (!tensor.ok()) return Within(Cat("input ", input.name), tensor.status());
  feeds.Add(input.name, *std::move(tensor));
  return absl::OkStatus();
}

absl::Status RequireOneInput(const Signature& signature) {
  if (signature.inputs.size() == 1) return absl::OkStatus();
  return Invalid("the signature has ", signature.inputs.size(), " inputs, so the values need their names");
}

absl::Status ReadInstances(const Json& instances, const Signature& signature, NamedTensors& feeds) {
  if (!instances.is(Json::Kind::kArray) || instances.size == 0)
    return Invalid("instances must be an array of one or more");
  const Json& first = *instances.begin();
  std::vector<const Json*> rows;
  if (!NamesInputs(first)) {
    RUNNEL_RETURN_IF_ERROR(RequireOneInput(signature));
    for (const Json& instance : instances) rows.push_back(&instance);
    return AddFeed(signature.inputs[0], StackFromJson(rows, signature.inputs[0].dtype), feeds);
  }
  for (const Json& key : first) {
    RUNNEL_ASSIGN_OR_RETURN(const TensorInfo* input, FindTensor(signature.inputs, key.text(), "input"));
    if (feeds.size() == signature.inputs.size()) return Invalid("instance 0 has a key twice");
    rows.clear();
    for (const Json& instance : instances) {
      rows.push_back(instance.Find(key.text()));
      if (rows.back() == nullptr || instance.size != first.size)
        return Invalid("instance ", rows.size() - 1, " has other keys than instance 0");
    }
    RUNNEL_RETURN_IF_ERROR(AddFeed(*input, StackFromJson(rows, input->dtype), feeds));
  }
  return absl::OkStatus();
}

absl::Status ReadColumns(const Json& columns, const Signature& signature, NamedTensors& feeds) {
  const bool has_names = NamesInputs(columns);
  if (!has_names) RUNNEL_RETURN_IF_ERROR(RequireOneInput(signature));
  for (const TensorInfo& input : signature.inputs) {
    if (const Json* value = has_names ? columns.Find(input.name) : &columns)
      RUNNEL_RETURN_IF_ERROR(AddFeed(input, TensorFromJson(*value, input.dtype), feeds));
  }
  return absl::OkStatus();
}

// Appends one row of each output, or all of each. A single output loses its name.
absl::Status AppendOutputs(const NamedTensors& outputs, std::optional<int64_t> row, std::string& json) {
  absl::Status status;
  const auto append = [&](const NamedTensors::Entry& output) {
    const auto& [name, tensor] = output;
    if (outputs.size() != 1) json.append(Quoted(name)) += ':';
    status.Update(AppendArrays(tensor, tensor.shape().dims().subspan(row ? 1 : 0),
                               row ? *row * (tensor.size() / tensor.dim(0)) : 0, name.ends_with("_bytes"),
                               json));
  };
  if (outputs.size() == 1) {
    append(*outputs.begin());
  } else {
    AppendList('{', outputs, '}', json, append);
  }
  return status;
}

absl::Status AppendPredictions(const NamedTensors& outputs, std::string& json) {
  int64_t rows = 0;
  for (const auto& [name, tensor] : outputs) {
    if (tensor.rank() == 0 || tensor.dim(0) != outputs.begin()->second.dim(0))
      return Invalid(
          "output ", name, " has shape ", tensor.shape(),
          ", but rows need one first size in every output; send \"inputs\" in place of \"instances\"");
    rows = tensor.dim(0);
  }
  json += '[';
  for (int64_t row = 0; row < rows; ++row) {
    if (row > 0) json += ',';
    RUNNEL_RETURN_IF_ERROR(AppendOutputs(outputs, row, json));
  }
  json += ']';
  return absl::OkStatus();
}

absl::Status PredictJson(Servable& servable, const Json& body, Call& call, std::string& json) {
  RUNNEL_ASSIGN_OR_RETURN(const std::string key, SignatureKey(body));
  RUNNEL_ASSIGN_OR_RETURN(const Signature* signature, PredictSignature(servable, key));
  const Json *instances = body.Find("instances"), *columns = body.Find("inputs");
  if ((instances == nullptr) == (columns == nullptr))
    return Invalid("the body needs one of the keys \"instances\" and \"inputs\"");
  NamedTensors feeds;
  RUNNEL_RETURN_IF_ERROR(instances != nullptr ? ReadInstances(*instances, *signature, feeds)
                                              : ReadColumns(*columns, *signature, feeds));
  RUNNEL_ASSIGN_OR_RETURN(const NamedTensors outputs, servable.Run(*signature, feeds, {}, call));
  json = instances != nullptr ? R"({"predictions":)" : R"({"outputs":)";
  RUNNEL_RETURN_IF_ERROR(instances != nullptr ? AppendPredictions(outputs, json)
                                              : AppendOutputs(outputs, std::nullopt, json));
  json += '}';
  return absl::OkStatus();
}

// The tokens choose the kind. Integers beside reals are reals, as JavaScript writes 1.0 as 1.
absl::Status ReadFeature(const Json& value, pb::Feature& feature) {
  const Json* const first = value.is(Json::Kind::kArray) ? &value + 1 : &value;
  if (first == value.after()) return absl::OkStatus();
  DType dtype = first->is(Json::Kind::kString) || IsBase64(*first) ? DType::kString : DType::kInt64;
  if (dtype == DType::kInt64 &&
      std::any_of(first, value.after(), [](const Json& token) { return token.is(Json::Kind::kReal); }))
    dtype = DType::kFloat32;
  RUNNEL_ASSIGN_OR_RETURN(const Tensor list, TensorFromJson(value, dtype));
  if (list.rank() > 1) return Invalid("it must be a value or a flat array");
  const auto add = [](auto* field, const auto& values) {
    field->mutable_value()->Add(values.begin(), values.end());
  };
  if (dtype == DType::kString) add(feature.mutable_bytes_list(), list.values<std::string>());
  if (dtype == DType::kInt64) add(feature.mutable_int64_list(), list.values<int64_t>());
  if (dtype == DType::kFloat32) add(feature.mutable_float_list(), list.values<float>());
  return absl::OkStatus();
}

absl::Status ReadExample(const Json& features, std::string& bytes) {
  if (!features.is(Json::Kind::kObject))
    return Invalid("an example or a context must be an object, not ", features.KindName());
  pb::Example example;
  for (const Json& key : features) {
    if (!IsUtf8(key.text())) return Invalid("the name of the feature ", key.text(), " is not UTF-8");
    pb::Feature& feature = (*example.mutable_features()->mutable_feature())[std::string(key.text())];
    feature.Clear();
    RUNNEL_RETURN_IF_ERROR(Within(Cat("feature ", key.text()), ReadFeature(key.value(), feature)));
  }
  bytes = example.SerializeAsString();
  return absl::OkStatus();
}

absl::StatusOr<pb::ExamplesRequest> ReadExamples(const Json& body) {
  pb::ExamplesRequest request;
  RUNNEL_ASSIGN_OR_RETURN(*request.mutable_model_spec()->mutable_signature_name(), SignatureKey(body));
  pb::Input::Examples& list = *request.mutable_input()->mutable_example_list_with_context();
  if (const Json* context = body.Find("context"))
    RUNNEL_RETURN_IF_ERROR(ReadExample(*context, *list.mutable_context()));
  const Json* examples = body.Find("examples");
  if (examples == nullptr || !examples->is(Json::Kind::kArray))
    return Invalid("the body needs an array named \"examples\"");
  for (const Json& example : *examples) RUNNEL_RETURN_IF_ERROR(ReadExample(example, *list.add_examples()));
  return request;
}

absl::Status ClassifyJson(Servable& servable, const Json& body, Call& call, std::string& json) {
  RUNNEL_ASSIGN_OR_RETURN(const pb::ExamplesRequest request, ReadExamples(body));
  pb::ClassificationResponse response;
  RUNNEL_RETURN_IF_ERROR(Classify(servable, request, call, response));
  json = R"({"results":)";
  AppendList('[', response.result().classifications(), ']', json, [&](const auto& choices) {
    AppendList('[', choices.classes(), ']', json, [&](const auto& choice) {
      json += Cat('[', Quoted(choice.label()), ',');
      AppendReal(choice.score(), json);
      json += ']';
    });
  });
  json += '}';
  return absl::OkStatus();
}

absl::Status RegressJson(Servable& servable, const Json& body, Call& call, std::string& json) {
  RUNNEL_ASSIGN_OR_RETURN(const pb::ExamplesRequest request, ReadExamples(body));
  pb::RegressionResponse response;
  RUNNEL_RETURN_IF_ERROR(Regress(servable, request, call, response));
  json = R"({"results":)";
  AppendList('[', response.result().regressions(), ']', json,
             [&](const auto& each) { AppendReal(each.value(), json); });
  json += '}';
  return absl::OkStatus();
}

absl::Status AnswerPost(const RestExchange& exchange, const pb::ModelSpec& spec, std::string_view verb) {
  const auto serve = [&](std::string_view api, decltype(PredictJson)* answer) {
    return exchange.service.Serve(spec, {api, "REST"}, exchange.request.options,
                                  [&](Servable& servable, Call& call) -> absl::Status {
                                    RUNNEL_ASSIGN_OR_RETURN(const Json* body, exchange.ReadJson());
                                    return answer(servable, *body, call, exchange.response.body);
                                  });
  };
  if (verb == "predict") return serve("Predict", PredictJson);
  if (verb == "classify") return serve("Classify", ClassifyJson);
  if (verb == "regress") return serve("Regress", RegressJson);
  return exchange.NoSuchRoute();
}

absl::Status AnswerStatus(const Repository& repository, const pb::ModelSpec& spec, std::string& json) {
  RUNNEL_ASSIGN_OR_RETURN(const pb::GetModelStatusResponse response, repository.StatusOf(spec));
  json = R"({"model_version_status":)";
  AppendList('[', response.model_version_status(), ']', json, [&](const pb::ModelVersionStatus& version) {
    json += Cat(R"({"version":")", version.version(), R"(","state":")",
                pb::ModelVersionStatus::State_Name(version.state()), R"(","status":{"error_code":")",
                absl::StatusCodeToString(static_cast<absl::StatusCode>(version.status().error_code())),
                R"(","error_message":)", Quoted(version.status().error_message()), "}}");
  });
  json += '}';
  return absl::OkStatus();
}

std::string ProtoJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(message, &json, options).ok())
    throw StatusError(Internal(message.GetTypeName(), " has no form in JSON"));
  return json;
}

absl::Status AnswerMetadata(const Repository& repository, const pb::ModelSpec& spec, std::string& json) {
  RUNNEL_ASSIGN_OR_RETURN(const std::shared_ptr<Servable> servable, repository.Find(spec));
  pb::ModelSpec found;
  SetSpec(*servable, "", found);
  json = Cat(R"({"model_spec":)", ProtoJson(found), R"(,"metadata":{"signature_def":)",
             ProtoJson(servable->signature_defs()), "}}");
  return absl::OkStatus();
}

}  // namespace

absl::Status AnswerTensorFlow(const RestExchange& exchange, std::span<std::string_view> path) {
  if (path.size() < 2 || path[0] != "models") return exchange.NoSuchRoute();
  std::string_view verb;
  if (const size_t colon = path.back().rfind(':'); colon != std::string_view::npos && exchange.is("POST")) {
    verb = path.back().substr(colon + 1);
    path.back() = path.back().substr(0, colon);
  }
  const bool has_choice = path.size() >= 4 && (path[2] == "versions" || path[2] == "labels");
  RUNNEL_ASSIGN_OR_RETURN(pb::ModelSpec spec, SpecOf(PercentDecoded(path[1]),
                                                     has_choice && path[2] == "versions" ? path[3] : ""));
  if (has_choice && path[2] == "labels") spec.set_version_label(PercentDecoded(path[3]));
  path = path.subspan(has_choice ? 4 : 2);

  const Repository& repository = exchange.service.repository;
  if (exchange.is("POST") && path.empty()) return AnswerPost(exchange, spec, verb);
  if (exchange.is("GET") && path.empty()) return AnswerStatus(repository, spec, exchange.response.body);
  if (exchange.is("GET") && path.size() == 1 && path[0] == "metadata")
    return AnswerMetadata(repository, spec, exchange.response.body);
  return exchange.NoSuchRoute();
}

}  // namespace runnel::server
