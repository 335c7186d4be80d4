// The fuzz target of the request parsers. An input's first byte picks the call, and the rest is the request.
// FUZZED_MODEL is the model to serve. Without libFuzzer, this runs the files that are named, which must be
// valid.
#include <iostream>

#include "runnel/files.h"
#include "server/open_inference.h"
#include "server/prediction.h"
#include "server/rest.h"

namespace runnel::server {
namespace {

Service& TheService() {
  static const std::atomic<bool> kStopping = false;
  static const Settings kSettings = [] {
    Settings settings;
    settings.max_request_bytes = 1 << 16;
    settings.folder_poll = {};
    settings.load.session = {.threads = 1, .strict = true, .allow_working_folder = false};
    pb::ModelConfig& model = *settings.config.mutable_model_config_list()->add_config();
    model.set_name("m");
    model.set_base_path(std::getenv("FUZZED_MODEL"));
    return settings;
  }();
  static Service& service = *new Service(kSettings, kStopping);
  static const absl::Status kStarted = service.repository.Start();
  if (!service.repository.is_ready()) std::abort();
  return service;
}

template <class Request, class Response>
bool CallGrpc(absl::Status (*answer)(Servable&, const Request&, Call&, Response&), const std::string& bytes,
              const RunOptions& options) {
  Request request;
  Response response;
  const auto serve = [&](Servable& servable, Call& call) {
    return answer(servable, request, call, response);
  };
  return request.ParseFromString(bytes) && TheService().Serve(*SpecOf("m", ""), {}, options, serve).ok();
}

// Four lines with the method, the target, the encoding and the JSON's length, and then the body.
bool CallRest(std::string_view text, const RunOptions& options) {
  RestRequest request{.options = options};
  for (std::string_view* field :
       {&request.method, &request.target, &request.content_encoding, &request.json_length}) {
    *field = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(field->size() + 1, text.size()));
  }
  request.body = text;
  JsonReader json;
  const RestResponse response = AnswerRest(TheService(), request, json);
  // Whatever a request holds, its answer is JSON.
  if (!json.Read(response.body.substr(0, response.json_length.value_or(std::string::npos))).ok())
    std::abort();
  return response.status == 200;
}

bool Answers(const std::string& input) {
  TheService();
  const RunOptions options{.deadline = Clock::now() + std::chrono::seconds(1)};
  const std::string request = input.empty() ? "" : input.substr(1);
  switch (input[0]) {
    case 'p':
      return CallGrpc(Predict, request, options);
    case 'm':
      return CallGrpc(InferSeveral, request, options);
    case 'i':
      return CallGrpc(InferProto, request, options);
    default:
      return CallRest(request, options);
  }
}

}  // namespace
}  // namespace runnel::server

#ifdef RUNNEL_LIBFUZZER
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const google::protobuf::LogSilencer kSilence;
  runnel::server::Answers({data, size});
  return 0;
}
#else
int main(int argc, char** argv) {
  for (const char* path : std::span(argv + 1, argv + argc)) {
    if (runnel::server::Answers(runnel::files::Read(path).value())) continue;
    std::cerr << path << " was refused\n";
    return 1;
  }
}
#endif
