// What the operator chose. docs/server.md has the flags.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runnel/model.h"
#include "server/proto/serving.pb.h"

namespace runnel::server {

namespace pb = tensorflow::serving;

using Clock = std::chrono::steady_clock;

struct QueueSettings {
  int64_t max_running = 4;
  int64_t max_waiting = 256;
  int64_t max_batch_size = 0;                // In rows. With 0, requests are never joined.
  std::vector<int64_t> allowed_batch_sizes;  // Rising.
};

struct Settings {
  std::string host = "localhost";
  int grpc_port = 0;
  int rest_port = 0;
  std::string grpc_socket_path;
  std::vector<std::string> grpc_channel_arguments;
  std::optional<pb::SSLConfig> ssl;
  bool grpc_health = false;
  bool cors = false;
  std::string metrics_path;  // Empty for none.

  int64_t max_request_bytes = 64 << 20;
  int max_connections = 1024;
  Clock::duration rest_timeout = std::chrono::seconds(30);
  Clock::duration idle_timeout = std::chrono::seconds(60);
  QueueSettings queue;

  pb::ModelServerConfig config;
  std::string config_file;
  std::chrono::seconds config_poll{0};
  std::chrono::seconds folder_poll{1};
  std::vector<std::string> allowed_model_paths;
  bool allow_unavailable_labels = false;
  int load_retries = 5;
  Clock::duration retry_interval = std::chrono::minutes(1);
  bool warm_up = true;
  LoadOptions load;

  bool check_method_names = false;
  bool answer_with_tensor_content = false;
};

// Exits after --help, --version or an unknown flag.
absl::StatusOr<Settings> ParseFlags(int argc, char** argv);

absl::Status ReadTextProto(const std::string& path, google::protobuf::Message& message);

}  // namespace runnel::server
