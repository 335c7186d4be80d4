#include "server/prediction.h"

#include <filesystem>
#include <set>

#include "runnel/dataset.h"
#include "runnel/extend/status.h"
#include "server/json_writer.h"
#include "server/tensor_protos.h"

namespace runnel::server {
namespace {

constexpr std::string_view kPredictMethod = "tensorflow/serving/predict";
constexpr std::string_view kClassifyMethod = "tensorflow/serving/classify";
constexpr std::string_view kRegressMethod = "tensorflow/serving/regress";

absl::StatusOr<const Signature*> FindFor(const Servable& servable, std::string_view key,
                                         std::string_view method) {
  RUNNEL_ASSIGN_OR_RETURN(const Signature* signature, servable.FindSignature(key));
  if (!servable.settings().check_method_names) return signature;
  const std::string& own = servable.signature_defs().signature_def().at(signature->key).method_name();
  if (own == method || (method == kPredictMethod && (own == kClassifyMethod || own == kRegressMethod)))
    return signature;
  return Invalid("signature ", signature->key, " has the method \"", own, "\", not ", method);
}

absl::StatusOr<Tensor> SerializedExamples(const pb::Input& input, int64_t max_bytes) {
  const pb::Input::Examples& list =
      input.has_example_list() ? input.example_list() : input.example_list_with_context();
  if (list.examples().empty()) return Invalid("the request has no examples");
  if (list.examples_size() * std::ssize(list.context()) > max_bytes)
    return Exhausted("the context, repeated for each example, is larger than --max_request_bytes allows");
  RUNNEL_ASSIGN_OR_RETURN(Tensor examples, Tensor::Zeros(DType::kString, {list.examples_size()}));
  // Two messages in a row read as their merger, in which the later one's features win.
  std::ranges::transform(list.examples(), examples.mutable_data<std::string>(),
                         [&](const std::string& example) { return list.context() + example; });
  return examples;
}

absl::Status Fill(const NamedTensors& outputs, int64_t rows, pb::ClassificationResult& result) {
  const Tensor *classes = outputs.Find("classes"), *scores = outputs.Find("scores");
  if (classes == nullptr && scores == nullptr)
    return Invalid("a classifier needs an output named classes or scores");
  const Shape& shape = (classes != nullptr ? classes : scores)->shape();
  const auto fits = [&](const Tensor* tensor, DType dtype) {
    return tensor == nullptr || (tensor->dtype() == dtype && tensor->shape() == shape);
  };
  if (shape.rank() != 2 || shape[0] != rows || !fits(classes, DType::kString) ||
      !fits(scores, DType::kFloat32))
    return Invalid("a classifier's classes are strings and its scores float32, both of one shape [", rows,
                   ",?]");
  for (int64_t row = 0, i = 0; row < rows; ++row) {
    auto& choices = *result.add_classifications();
    for (; i < (row + 1) * shape[1]; ++i) {
      auto& choice = *choices.add_classes();
      if (scores != nullptr) choice.set_score(scores->data<float>()[i]);
      if (classes != nullptr) choice.set_label(classes->data<std::string>()[i]);
      if (!IsUtf8(choice.label())) return Invalid("the class ", choice.label(), " is not UTF-8");
    }
  }
  return absl::OkStatus();
}

absl::Status Fill(const NamedTensors& outputs, int64_t rows, pb::RegressionResult& result) {
  const Tensor* values = outputs.Find("outputs");
  if (values == nullptr) return Invalid("a regressor needs an output named outputs");
  if (values->dtype() != DType::kFloat32 ||
      (values->shape() != Shape{rows} && values->shape() != Shape{rows, 1}))
    return Invalid("a regressor gives one float32 for each example, not ", values->dtype(), values->shape());
  for (const float value : values->values<float>()) result.add_regressions()->set_value(value);
  return absl::OkStatus();
}

template <class Result>
absl::Status RunExamples(Servable& servable, const std::string& key, const pb::Input& input, Call& call,
                         pb::ModelSpec& spec, Result& result) {
  const bool classifies = std::is_same_v<Result, pb::ClassificationResult>;
  RUNNEL_ASSIGN_OR_RETURN(const Signature* signature,
                          FindFor(servable, key, classifies ? kClassifyMethod : kRegressMethod));
  RUNNEL_ASSIGN_OR_RETURN(const Tensor examples,
                          SerializedExamples(input, servable.settings().max_request_bytes));
  RUNNEL_ASSIGN_OR_RETURN(const NamedTensors outputs,
                          servable.Run(*signature, {{"inputs", examples}}, {}, call));
  SetSpec(servable, signature->key, spec);
  return Fill(outputs, examples.size(), result);
}

absl::Status Replay(Servable& servable, const std::string& record, Call& call) {
  pb::PredictionLog log;
  if (!log.ParseFromString(record)) return Invalid("it is not a PredictionLog");
  const auto answer = [&]<class Request, class Response>(
                          absl::Status (*method)(Servable&, const Request&, Call&, Response&),
                          const auto& entry) {
    Response response;
    return method(servable, entry.request(), call, response);
  };
  if (log.has_predict_log()) return answer(Predict, log.predict_log());
  if (log.has_classify_log()) return answer(Classify, log.classify_log());
  if (log.has_regress_log()) return answer(Regress, log.regress_log());
  if (log.has_multi_inference_log()) return answer(InferSeveral, log.multi_inference_log());
  return Unimplemented("it is not a log of Predict, Classify, Regress or MultiInference");
}

}  // namespace

void SetSpec(const Servable& servable, const std::string& signature, pb::ModelSpec& spec) {
  spec.set_name(servable.name());
  spec.mutable_version()->set_value(servable.version());
  spec.set_signature_name(signature);
}

absl::StatusOr<const Signature*> PredictSignature(const Servable& servable, std::string_view key) {
  return FindFor(servable, key, kPredictMethod);
}

absl::Status Predict(Servable& servable, const pb::PredictRequest& request, Call& call,
                     pb::PredictResponse& response) {
  const absl::StatusOr<const Signature*> signature =
      PredictSignature(servable, request.model_spec().signature_name());
  if (!signature.ok()) return absl::FailedPreconditionError(signature.status().message());
  // An integer may take one byte in a message and eight in a tensor.
  int64_t budget = 8 * servable.settings().max_request_bytes;
  NamedTensors feeds;
  for (const auto& [name, proto] : request.inputs()) {
    absl::StatusOr<Tensor> tensor = FromProto(proto, budget);
    if (!tensor.ok()) return Within(Cat("input ", name), tensor.status());
    feeds.Add(name, *std::move(tensor));
  }
  const auto& filter = request.output_filter();
  RUNNEL_ASSIGN_OR_RETURN(const NamedTensors outputs,
                          servable.Run(**signature, feeds, {filter.begin(), filter.end()}, call));
  SetSpec(servable, (*signature)->key, *response.mutable_model_spec());
  for (const auto& [name, tensor] : outputs)
    RUNNEL_RETURN_IF_ERROR(
        ToProto(tensor, servable.settings().answer_with_tensor_content, (*response.mutable_outputs())[name]));
  return absl::OkStatus();
}

absl::Status Classify(Servable& servable, const pb::ExamplesRequest& request, Call& call,
                      pb::ClassificationResponse& response) {
  return RunExamples(servable, request.model_spec().signature_name(), request.input(), call,
                     *response.mutable_model_spec(), *response.mutable_result());
}

absl::Status Regress(Servable& servable, const pb::ExamplesRequest& request, Call& call,
                     pb::RegressionResponse& response) {
  return RunExamples(servable, request.model_spec().signature_name(), request.input(), call,
                     *response.mutable_model_spec(), *response.mutable_result());
}

absl::Status InferSeveral(Servable& servable, const pb::MultiInferenceRequest& request, Call& call,
                          pb::MultiInferenceResponse& response) {
  std::set<std::string_view> keys;
  for (const auto& task : request.tasks()) {
    const std::string& key = task.model_spec().signature_name();
    if (task.model_spec().name() != request.tasks(0).model_spec().name())
      return Invalid("the tasks name different models");
    if (!keys.insert(key).second) return Invalid("two tasks name the signature ", key);
    auto& result = *response.add_results();
    const auto run = [&](auto* own) {
      return RunExamples(servable, key, request.input(), call, *result.mutable_model_spec(), *own);
    };
    RUNNEL_RETURN_IF_ERROR(
        task.method_name() == kClassifyMethod ? run(result.mutable_classification_result())
        : task.method_name() == kRegressMethod
            ? run(result.mutable_regression_result())
            : Unimplemented("a task's method is classify or regress, not ", task.method_name()));
  }
  return absl::OkStatus();
}

absl::Status WarmUp(Servable& servable, const std::string& folder, const RunOptions& options) {
  constexpr int kMostRecords = 1000;
  const std::string path = folder + "/assets.extra/tf_serving_warmup_requests";
  if (std::error_code error; !std::filesystem::exists(path, error)) return servable.Prepare(options);
  int count = 0;
  for (const absl::StatusOr<Element>& record : Dataset::TfRecords({path}).WithOptions({.threads = 1})) {
    RUNNEL_RETURN_IF_ERROR(record.status());
    if (++count > kMostRecords) return Invalid(path, " has more than ", kMostRecords, " records");
    Call call{options};
    RUNNEL_RETURN_IF_ERROR(
        Within(Cat(path, ", record ", count), Replay(servable, *record->front().data<std::string>(), call)));
  }
  return absl::OkStatus();
}

}  // namespace runnel::server
