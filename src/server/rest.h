// The REST routes of both protocols, apart from sockets and HTTP's framing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/json_reader.h"
#include "server/service.h"

namespace runnel::server {

struct RestRequest {
  std::string_view method;
  std::string_view target;
  std::string_view content_encoding;
  std::string_view json_length;  // The header that says where binary tensors start, if it came.
  std::string body;
  RunOptions options;
};

struct RestResponse {
  int status = 200;
  std::string_view content_type = "application/json";
  std::optional<size_t> json_length;
  std::string body;
};

// `json` lends its memory.
RestResponse AnswerRest(Service& service, RestRequest& request, JsonReader& json);

RestResponse ErrorResponse(const absl::Status& error);
RestResponse TooLargeResponse(const Settings& settings);

// A request on its way to one protocol's routes.
struct RestExchange {
  // Reads the body, which must be an object.
  absl::StatusOr<const Json*> ReadJson() const;
  bool is(std::string_view method) const {
    return request.method == method || (method == "GET" && request.method == "HEAD");
  }
  absl::Status NoSuchRoute() const;

  Service& service;
  RestRequest& request;
  JsonReader& json;
  RestResponse& response;
};

// Each takes the parts of the path after "/v1" or "/v2", still percent-encoded.
absl::Status AnswerTensorFlow(const RestExchange& exchange, std::span<std::string_view> path);
absl::Status AnswerOpenInference(const RestExchange& exchange, std::span<std::string_view> path);

std::string PercentDecoded(std::string_view text);

}  // namespace runnel::server
