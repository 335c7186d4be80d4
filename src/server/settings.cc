#include "server/settings.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/flags/usage_config.h"
#include "absl/strings/strip.h"
#include "runnel/files.h"
#include "runnel/inventory.h"
#include "runnel/resources.h"
#include "server/log.h"

// NOLINTBEGIN(readability-identifier-naming)
ABSL_FLAG(std::string, host, "localhost", "The address to listen on; 0.0.0.0 is every interface");
ABSL_FLAG(uint16_t, port, 8500, "The port for gRPC, or 0 for none");
ABSL_FLAG(uint16_t, rest_api_port, 0, "The port for REST, or 0 for none");
ABSL_FLAG(std::string, grpc_socket_path, "", "A Unix socket for gRPC");
ABSL_FLAG(std::vector<std::string>, grpc_channel_arguments, {}, "KEY=VALUE,... for gRPC");
ABSL_FLAG(std::string, ssl_config_file, "", "A text SSLConfig, which puts gRPC behind TLS");
ABSL_FLAG(bool, enable_grpc_healthcheck_service, false, "Answer gRPC's standard health checks");
ABSL_FLAG(bool, rest_api_enable_cors_support, false, "Let web pages of any origin call the REST API");
ABSL_FLAG(std::string, monitoring_config_file, "", "A text MonitoringConfig, which turns on the metrics");

ABSL_FLAG(uint32_t, rest_api_timeout_in_ms, 30000, "The time that a REST request may take");
ABSL_FLAG(uint32_t, idle_timeout_in_ms, 60000,
          "The time that a connection may be idle, or take to send or receive");
ABSL_FLAG(uint32_t, max_request_bytes, 64 << 20, "The size of a request, before and after decompression");
ABSL_FLAG(uint16_t, max_connections, 1024, "Connections for REST, and calls at once for gRPC");
ABSL_FLAG(uint32_t, max_queued_requests, 256, "Requests that may wait for one version of a model");
ABSL_FLAG(uint64_t, max_memory, 0,
          "The bytes that all models' tensors may hold, or 0 for what the process may use");

ABSL_FLAG(std::string, model_name, "default", "The name of the model at --model_base_path");
ABSL_FLAG(std::string, model_base_path, "", "A folder of numbered versions, or a SavedModel's own folder");
ABSL_FLAG(std::string, model_config_file, "", "A text ModelServerConfig, in place of --model_base_path");
ABSL_FLAG(uint32_t, model_config_file_poll_wait_seconds, 0,
          "How often to read that file again, or 0 for never");
ABSL_FLAG(int32_t, file_system_poll_wait_seconds, 1, "How often to look for new versions, or 0 for never");
ABSL_FLAG(std::vector<std::string>, allowed_model_paths, {},
          "More folders that a config sent over gRPC may name");
ABSL_FLAG(std::vector<std::string>, saved_model_tags, {}, "The tags of the graph to load");
ABSL_FLAG(bool, allow_version_labels_for_unavailable_models, false,
          "Let a label name a version that is not loaded");
ABSL_FLAG(int32_t, max_num_load_retries, 5,
          "How often to try a broken version again while its files stay the same");
ABSL_FLAG(uint64_t, load_retry_interval_micros, 60'000'000, "The time between those tries");
ABSL_FLAG(bool, enable_model_warmup, true, "Warm each version up before it takes requests");

ABSL_FLAG(bool, enable_batching, false, "Join waiting requests; the model must treat rows apart");
ABSL_FLAG(std::string, batching_parameters_file, "", "A text BatchingParameters");
ABSL_FLAG(uint16_t, tensorflow_intra_op_parallelism, 0,
          "Threads that compute, or 0 for one for each processor");
ABSL_FLAG(uint16_t, tensorflow_session_parallelism, 0, "The same");
ABSL_FLAG(std::string, precision, "float32",
          "float32, bf16, int8 or int4: what the factors of products may be rounded to");
ABSL_FLAG(bool, enable_signature_method_name_check, false,
          "Refuse a call that differs from its signature's method");
ABSL_FLAG(bool, enable_serialization_as_tensor_content, false,
          "Answer gRPC with tensor_content, not typed fields");
ABSL_FLAG(bool, use_alts_credentials, false, "Not implemented, and refused");
// NOLINTEND(readability-identifier-naming)

namespace runnel::server {
namespace {

using absl::GetFlag;

// TensorFlow Serving's flags for what Runnel does not have, or needs no telling.
constexpr auto kIgnoredFlags = std::to_array<std::string_view>({"enable_per_model_batching_parameters",
                                                                "enable_profiler",
                                                                "flush_filesystem_caches",
                                                                "grpc_max_threads",
                                                                "mixed_precision",
                                                                "num_load_threads",
                                                                "num_request_iterations_for_warmup",
                                                                "num_tflite_interpreters_per_pool",
                                                                "num_tflite_pools",
                                                                "num_unload_threads",
                                                                "per_process_gpu_memory_fraction",
                                                                "platform_config_file",
                                                                "prefer_tflite_model",
                                                                "remove_unused_fields_from_bundle_metagraph",
                                                                "rest_api_num_threads",
                                                                "skip_initialize_tpu",
                                                                "tensorflow_inter_op_parallelism",
                                                                "tensorflow_session_config_file",
                                                                "thread_pool_factory_config_file",
                                                                "xla_cpu_compilation_enabled",
                                                                "xla_gpu_compilation_enabled"});

absl::Status ParseArguments(int argc, char** argv) {
  absl::SetProgramUsageMessage(
      "serves SavedModels to the clients of TensorFlow Serving and of the Open Inference Protocol");
  absl::FlagsUsageConfig usage;
  usage.contains_help_flags = [](absl::string_view file) { return ToStd(file).ends_with("settings.cc"); };
  usage.normalize_filename = [](absl::string_view file) {
    return std::filesystem::path(ToStd(file)).filename().string();
  };
  usage.version_string = [] { return std::string("runnel-server " RUNNEL_VERSION "\n"); };
  absl::SetFlagsUsageConfig(usage);

  std::vector<char*> kept;
  for (char* argument : std::span(argv, argc)) {
    const std::string_view text = argument, flag = text.substr(0, text.find('='));
    if (flag.starts_with("--") && std::ranges::count(kIgnoredFlags, flag.substr(2)) != 0) {
      Log(flag, " has no meaning here, and is ignored");
    } else {
      kept.push_back(argument);
    }
  }
  const std::vector<char*> left = absl::ParseCommandLine(static_cast<int>(kept.size()), kept.data());
  return left.size() > 1 ? Invalid(left[1], " is not a flag; write --name=value") : absl::OkStatus();
}

absl::Status ReadListening(Settings& settings) {
  settings.host = GetFlag(FLAGS_host);
  settings.grpc_port = GetFlag(FLAGS_port);
  settings.rest_port = GetFlag(FLAGS_rest_api_port);
  settings.grpc_socket_path = GetFlag(FLAGS_grpc_socket_path);
  settings.grpc_channel_arguments = GetFlag(FLAGS_grpc_channel_arguments);
  settings.grpc_health = GetFlag(FLAGS_enable_grpc_healthcheck_service);
  settings.cors = GetFlag(FLAGS_rest_api_enable_cors_support);
  if (settings.host.empty()) return Invalid("--host is empty");
  if (settings.grpc_port == 0 && settings.rest_port == 0 && settings.grpc_socket_path.empty())
    return Invalid("nothing to listen on: give --port, --rest_api_port or --grpc_socket_path");
  if (GetFlag(FLAGS_use_alts_credentials)) return Unimplemented("--use_alts_credentials is not implemented");
  if (const std::string path = GetFlag(FLAGS_ssl_config_file); !path.empty()) {
    RUNNEL_RETURN_IF_ERROR(ReadTextProto(path, settings.ssl.emplace()));
    if (settings.rest_port != 0 && settings.host != "localhost")
      return Unimplemented(
          "--ssl_config_file protects gRPC alone, so --rest_api_port would be open at --host");
  }
  if (const std::string path = GetFlag(FLAGS_monitoring_config_file); !path.empty()) {
    pb::MonitoringConfig monitoring;
    RUNNEL_RETURN_IF_ERROR(ReadTextProto(path, monitoring));
    if (const auto& prometheus = monitoring.prometheus_config(); prometheus.enable())
      settings.metrics_path =
          prometheus.path().empty() ? "/monitoring/prometheus/metrics" : prometheus.path();
  }
  return absl::OkStatus();
}

absl::Status ReadLimits(Settings& settings) {
  settings.rest_timeout = std::chrono::milliseconds(GetFlag(FLAGS_rest_api_timeout_in_ms));
  settings.idle_timeout = std::chrono::milliseconds(GetFlag(FLAGS_idle_timeout_in_ms));
  settings.max_request_bytes = GetFlag(FLAGS_max_request_bytes);
  settings.max_connections = GetFlag(FLAGS_max_connections);
  settings.queue.max_waiting = GetFlag(FLAGS_max_queued_requests);
  if (settings.max_request_bytes > INT32_MAX) return Invalid("--max_request_bytes must be under 2 GiB");
  if (settings.rest_timeout.count() == 0 || settings.idle_timeout.count() == 0 ||
      settings.max_request_bytes == 0 || settings.max_connections == 0)
    return Invalid("the timeouts, --max_request_bytes and --max_connections must be above 0");
  return absl::OkStatus();
}

absl::Status ReadModels(Settings& settings) {
  settings.config_file = GetFlag(FLAGS_model_config_file);
  settings.config_poll = std::chrono::seconds(GetFlag(FLAGS_model_config_file_poll_wait_seconds));
  settings.folder_poll = std::chrono::seconds(std::max(GetFlag(FLAGS_file_system_poll_wait_seconds), 0));
  settings.allowed_model_paths = GetFlag(FLAGS_allowed_model_paths);
  settings.allow_unavailable_labels = GetFlag(FLAGS_allow_version_labels_for_unavailable_models);
  settings.load_retries = GetFlag(FLAGS_max_num_load_retries);
  constexpr uint64_t kLongestInterval = 1'000'000'000'000'000;  // Decades, which still fit the clock.
  settings.retry_interval =
      std::chrono::microseconds(std::min(GetFlag(FLAGS_load_retry_interval_micros), kLongestInterval));
  settings.warm_up = GetFlag(FLAGS_enable_model_warmup);
  settings.load.tags = GetFlag(FLAGS_saved_model_tags);
  if (!settings.config_file.empty()) return ReadTextProto(settings.config_file, settings.config);
  if (GetFlag(FLAGS_model_base_path).empty()) return Invalid("give --model_base_path or --model_config_file");
  pb::ModelConfig& model = *settings.config.mutable_model_config_list()->add_config();
  model.set_name(GetFlag(FLAGS_model_name));
  model.set_base_path(GetFlag(FLAGS_model_base_path));
  return absl::OkStatus();
}

absl::Status ReadBatching(const std::string& path, QueueSettings& queue) {
  constexpr int64_t kDefaultBatchSize = 1000, kMost = 1 << 20;
  pb::BatchingParameters file;
  if (!path.empty()) RUNNEL_RETURN_IF_ERROR(ReadTextProto(path, file));
  queue.max_batch_size = file.has_max_batch_size() ? file.max_batch_size().value() : kDefaultBatchSize;
  if (file.has_max_execution_batch_size()) queue.max_batch_size = file.max_execution_batch_size().value();
  // One batch at a time already uses every thread.
  queue.max_running = file.has_num_batch_threads() ? file.num_batch_threads().value() : 1;
  const int64_t batches = file.has_max_enqueued_batches() ? file.max_enqueued_batches().value() : kMost;
  queue.allowed_batch_sizes.assign(file.allowed_batch_sizes().begin(), file.allowed_batch_sizes().end());
  if (queue.max_batch_size < 1 || queue.max_batch_size > kMost || queue.max_running < 1 || batches < 1)
    return Invalid(path, ": sizes and counts must be above 0, and a batch at most ", kMost, " rows");
  queue.max_waiting = std::min(queue.max_waiting, std::min(batches, kMost) * queue.max_batch_size);
  if (const auto& sizes = queue.allowed_batch_sizes; !sizes.empty()) {
    if (!std::ranges::is_sorted(sizes) || sizes.front() < 1 || sizes.back() > queue.max_batch_size)
      return Invalid(path, ": allowed_batch_sizes must rise from 1 or more to at most max_batch_size");
    queue.max_batch_size = sizes.back();
  }
  if (file.batch_timeout_micros().value() > 0)
    Log("batch_timeout_micros is ignored: an idle model never waits");
  if (file.pad_variable_length_inputs())
    Log("pad_variable_length_inputs is ignored: only requests of equal shapes are joined");
  return absl::OkStatus();
}

absl::Status ReadRunning(Settings& settings) {
  settings.check_method_names = GetFlag(FLAGS_enable_signature_method_name_check);
  settings.answer_with_tensor_content = GetFlag(FLAGS_enable_serialization_as_tensor_content);
  const int threads =
      std::max(GetFlag(FLAGS_tensorflow_intra_op_parallelism), GetFlag(FLAGS_tensorflow_session_parallelism));
  SessionOptions& session = settings.load.session;
  session.strict = true;
  session.allow_working_folder = false;
  session.resources =
      std::make_shared<SharedResources>(threads, std::min<uint64_t>(GetFlag(FLAGS_max_memory), INT64_MAX));
  RUNNEL_ASSIGN_OR_RETURN(session.precision, PrecisionNamed(GetFlag(FLAGS_precision)));
  // A few more runs than processors keep them busy while others are between kernels.
  settings.queue.max_running = 2 + (threads > 0 ? threads : std::thread::hardware_concurrency());

  const std::string batching_file = GetFlag(FLAGS_batching_parameters_file);
  if (GetFlag(FLAGS_enable_batching)) return ReadBatching(batching_file, settings.queue);
  return batching_file.empty() ? absl::OkStatus()
                               : Invalid("--batching_parameters_file needs --enable_batching");
}

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
  void AddError(int line, int column, const std::string& message) override {
    if (text_.empty()) text_ = Cat(line + 1, ':', column + 1, ": ", message);
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

}  // namespace

absl::StatusOr<Settings> ParseFlags(int argc, char** argv) {
  RUNNEL_RETURN_IF_ERROR(ParseArguments(argc, argv));
  Settings settings;
  for (const auto read : {ReadListening, ReadLimits, ReadModels, ReadRunning})
    RUNNEL_RETURN_IF_ERROR(read(settings));
  return settings;
}

absl::Status ReadTextProto(const std::string& path, google::protobuf::Message& message) {
  RUNNEL_ASSIGN_OR_RETURN(const std::string text, files::Read(path));
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  if (parser.ParseFromString(std::string(absl::StripPrefix(text, "\xEF\xBB\xBF")), &message))
    return absl::OkStatus();
  // Scripts look for these words, which are Protobuf's own.
  return Invalid(path, ": Error parsing text-format ", message.GetTypeName(), ": ", error.text());
}

}  // namespace runnel::server
