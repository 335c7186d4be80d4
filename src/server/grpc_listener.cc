// Both protocols over gRPC.
#include <grpcpp/grpcpp.h>

#include "absl/strings/numbers.h"
#include "absl/synchronization/mutex.h"
#include "server/listener.h"
#include "server/log.h"
#include "server/open_inference.h"
#include "server/prediction.h"
#include "server/proto/inference.grpc.pb.h"
#include "server/proto/serving.grpc.pb.h"

namespace runnel::server {
namespace {

using grpc::ServerContext;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), MessageOf(status)};
}

template <class Response>
grpc::Status Reply(absl::StatusOr<Response> result, Response* response) {
  if (!result.ok()) return ToGrpc(result.status());
  *response = *std::move(result);
  return grpc::Status::OK;
}

// Runs the calls that reach a model, under their clients' deadlines.
struct ModelCaller {
  template <class Request, class Response>
  grpc::Status Run(ServerContext* context, const pb::ModelSpec& spec, std::string_view api,
                   absl::Status (*answer)(Servable&, const Request&, Call&, Response&),
                   const Request* request, Response* response) const {
    std::atomic<bool> cancel = false;
    const Watchdog::Watch watch(watchdog, [&] { cancel = context->IsCancelled(); });
    RunOptions options{.cancel = &cancel};
    if (context->deadline() != std::chrono::system_clock::time_point::max())
      options.deadline = Clock::now() + (context->deadline() - std::chrono::system_clock::now());
    return ToGrpc(service.Serve(spec, {api, "GRPC"}, options, [&](Servable& servable, Call& call) {
      return answer(servable, *request, call, *response);
    }));
  }

  Service& service;
  Watchdog& watchdog;
};

class PredictionService final : public pb::PredictionService::Service {
 public:
  explicit PredictionService(ModelCaller caller) : caller_(caller) {}

  grpc::Status Predict(ServerContext* context, const pb::PredictRequest* request,
                       pb::PredictResponse* response) override {
    return caller_.Run(context, request->model_spec(), "Predict", server::Predict, request, response);
  }
  grpc::Status Classify(ServerContext* context, const pb::ExamplesRequest* request,
                        pb::ClassificationResponse* response) override {
    return caller_.Run(context, request->model_spec(), "Classify", server::Classify, request, response);
  }
  grpc::Status Regress(ServerContext* context, const pb::ExamplesRequest* request,
                       pb::RegressionResponse* response) override {
    return caller_.Run(context, request->model_spec(), "Regress", server::Regress, request, response);
  }
  grpc::Status MultiInference(ServerContext* context, const pb::MultiInferenceRequest* request,
                              pb::MultiInferenceResponse* response) override {
    if (request->tasks().empty()) return ToGrpc(Invalid("the request has no tasks"));
    return caller_.Run(context, request->tasks(0).model_spec(), "MultiInference", InferSeveral, request,
                       response);
  }
  grpc::Status GetModelMetadata(ServerContext* /*context*/, const pb::GetModelMetadataRequest* request,
                                pb::GetModelMetadataResponse* response) override {
    const auto& fields = request->metadata_field();
    if (fields.empty() || std::count(fields.begin(), fields.end(), "signature_def") != fields.size())
      return ToGrpc(Invalid("the metadata_field must be signature_def"));
    const absl::StatusOr<std::shared_ptr<Servable>> servable =
        caller_.service.repository.Find(request->model_spec());
    if (!servable.ok()) return ToGrpc(servable.status());
    SetSpec(**servable, "", *response->mutable_model_spec());
    (*response->mutable_metadata())["signature_def"].PackFrom((*servable)->signature_defs());
    return grpc::Status::OK;
  }

 private:
  const ModelCaller caller_;
};

class ModelService final : public pb::ModelService::Service {
 public:
  explicit ModelService(Repository& repository) : repository_(repository) {}

  grpc::Status GetModelStatus(ServerContext* /*context*/, const pb::GetModelStatusRequest* request,
                              pb::GetModelStatusResponse* response) override {
    return Reply(repository_.StatusOf(request->model_spec()), response);
  }
  grpc::Status HandleReloadConfigRequest(ServerContext* /*context*/, const pb::ReloadConfigRequest* request,
                                         pb::ReloadConfigResponse* response) override {
    response->mutable_status();
    return ToGrpc(Catching([&] { return repository_.Reconfigure(request->config()); }));
  }

 private:
  Repository& repository_;
};

class InferenceService final : public inference::GRPCInferenceService::Service {
 public:
  explicit InferenceService(ModelCaller caller) : caller_(caller), repository_(caller.service.repository) {}

  grpc::Status ServerLive(ServerContext* /*context*/, const inference::Empty* /*request*/,
                          inference::Answer* response) override {
    response->set_yes(true);
    return grpc::Status::OK;
  }
  grpc::Status ServerReady(ServerContext* /*context*/, const inference::Empty* /*request*/,
                           inference::Answer* response) override {
    response->set_yes(repository_.is_ready());
    return grpc::Status::OK;
  }
  grpc::Status ModelReady(ServerContext* /*context*/, const inference::ModelRequest* request,
                          inference::Answer* response) override {
    const absl::StatusOr<pb::ModelSpec> spec = SpecOf(request->name(), request->version());
    response->set_yes(spec.ok() && repository_.Find(*spec).ok());
    return ToGrpc(spec.status());
  }
  grpc::Status ServerMetadata(ServerContext* /*context*/, const inference::Empty* /*request*/,
                              inference::ServerMetadataResponse* response) override {
    *response = DescribeServer();
    return grpc::Status::OK;
  }
  grpc::Status ModelMetadata(ServerContext* /*context*/, const inference::ModelRequest* request,
                             inference::ModelMetadataResponse* response) override {
    const absl::StatusOr<pb::ModelSpec> spec = SpecOf(request->name(), request->version());
    return spec.ok() ? Reply(DescribeModel(repository_, *spec), response) : ToGrpc(spec.status());
  }
  grpc::Status ModelInfer(ServerContext* context, const inference::ModelInferRequest* request,
                          inference::ModelInferResponse* response) override {
    const absl::StatusOr<pb::ModelSpec> spec = SpecOf(request->model_name(), request->model_version());
    return spec.ok() ? caller_.Run(context, *spec, "Infer", InferProto, request, response)
                     : ToGrpc(spec.status());
  }

 private:
  const ModelCaller caller_;
  const Repository& repository_;
};

std::shared_ptr<grpc::ServerCredentials> CredentialsOf(const Settings& settings) {
  if (!settings.ssl) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(settings.ssl->client_verify()
                                                ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE);
  options.pem_root_certs = settings.ssl->custom_ca();
  options.pem_key_cert_pairs.push_back({settings.ssl->server_key(), settings.ssl->server_cert()});
  return grpc::SslServerCredentials(options);
}

absl::Status Configure(const Settings& settings, grpc::ServerBuilder& builder) {
  constexpr int64_t kLargestAtOnce = 4, kSpareBytes = 64 << 20;
  builder.SetMaxReceiveMessageSize(static_cast<int>(settings.max_request_bytes));
  // One thread is always waiting for the next call.
  builder.SetResourceQuota(grpc::ResourceQuota()
                               .SetMaxThreads(settings.max_connections + 1)
                               .Resize(kLargestAtOnce * settings.max_request_bytes + kSpareBytes));
  // Otherwise gRPC starts and ends a thread for most calls.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, std::min(settings.max_connections, 32));

  std::map<std::string, std::string> arguments = {
      {GRPC_ARG_ALLOW_REUSEPORT, "0"},  // A second server on the port would silently get half of the calls.
      {GRPC_ARG_MAX_CONNECTION_IDLE_MS,
       Cat(std::min<int64_t>(settings.idle_timeout / std::chrono::milliseconds(1), INT_MAX))}};
  for (const std::string& argument : settings.grpc_channel_arguments) {
    const size_t equals = argument.find('=');
    if (equals == std::string::npos)
      return Invalid("--grpc_channel_arguments: \"", argument, "\" is not KEY=VALUE");
    arguments[argument.substr(0, equals)] = argument.substr(equals + 1);
  }
  for (const auto& [key, value] : arguments) {
    if (int number = 0; absl::SimpleAtoi(value, &number)) {
      builder.AddChannelArgument(key, number);
    } else {
      builder.AddChannelArgument(key, value);
    }
  }
  const bool is_ipv6 = settings.host.find(':') != std::string::npos;
  if (settings.grpc_port != 0)
    builder.AddListeningPort(Cat(is_ipv6 ? "[" : "", settings.host, is_ipv6 ? "]:" : ":", settings.grpc_port),
                             CredentialsOf(settings));
  if (!settings.grpc_socket_path.empty())
    builder.AddListeningPort("unix:" + settings.grpc_socket_path, CredentialsOf(settings));
  return absl::OkStatus();
}

class GrpcListener : public Listener {
 public:
  explicit GrpcListener(ModelCaller caller)
      : prediction_(caller), models_(caller.service.repository), inference_(caller) {}

  absl::Status Start(const Settings& settings) {
    // Debian builds Abseil with this check, which would run at each of gRPC's locks.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc::EnableDefaultHealthCheckService(settings.grpc_health);
    grpc::ServerBuilder builder;
    RUNNEL_RETURN_IF_ERROR(Configure(settings, builder));
    server_ = builder.RegisterService(&prediction_)
                  .RegisterService(&models_)
                  .RegisterService(&inference_)
                  .BuildAndStart();
    if (server_ == nullptr)
      return FailedPrecondition("cannot listen for gRPC on ", settings.host, ':', settings.grpc_port, ' ',
                                settings.grpc_socket_path);
    if (grpc::HealthCheckServiceInterface* health = server_->GetHealthCheckService()) {
      for (const char* name : {"ModelService", "PredictionService"}) health->SetServingStatus(name, true);
    }
    return absl::OkStatus();
  }

  void Drain(Clock::time_point deadline) override {
    server_->Shutdown(std::chrono::system_clock::now() + (deadline - Clock::now()));
  }

 private:
  PredictionService prediction_;
  ModelService models_;
  InferenceService inference_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ListenForGrpc(Service& service, Watchdog& watchdog) {
  auto listener = std::make_unique<GrpcListener>(ModelCaller{service, watchdog});
  RUNNEL_RETURN_IF_ERROR(listener->Start(service.settings));
  return listener;
}

}  // namespace runnel::server
