#include "server/rest.h"

#include <zlib.h>

#include <array>
#include <charconv>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "server/json_writer.h"
#include "server/log.h"

namespace runnel::server {
namespace {

int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
      return 400;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kAborted:
      return 409;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kCancelled:
      return 499;
    case absl::StatusCode::kUnimplemented:
      return 501;
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

// Of gzip's or zlib's format. It stops soon after `limit` bytes.
absl::StatusOr<std::string> Inflate(std::string& compressed, int64_t limit) {
  constexpr int kEitherHeader = 32;
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(compressed.data()),
                  .avail_in = static_cast<uInt>(compressed.size())};
  if (inflateInit2(&stream, MAX_WBITS + kEitherHeader) != Z_OK) return kOutOfMemory;
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string text;
  for (std::array<Bytef, 1 << 15> chunk; std::ssize(text) <= limit;) {
    stream.next_out = chunk.data();
    stream.avail_out = chunk.size();
    const int result = inflate(&stream, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) return Invalid("the compressed body is damaged or cut off");
    text.append(reinterpret_cast<const char*>(chunk.data()), chunk.size() - stream.avail_out);
    if (result != Z_STREAM_END) continue;
    if (stream.avail_in == 0) break;
    inflateReset(&stream);  // Another member follows.
  }
  return text;
}

absl::Status AnswerAny(const RestExchange& exchange) {
  RestRequest& request = exchange.request;
  const Settings& settings = exchange.service.settings;
  if (const absl::string_view encoding = ToAbsl(request.content_encoding);
      !encoding.empty() && encoding != "identity") {
    if (!absl::EqualsIgnoreCase(encoding, "gzip") && !absl::EqualsIgnoreCase(encoding, "deflate"))
      return Invalid("the Content-Encoding may be gzip or deflate, not ", encoding);
    RUNNEL_ASSIGN_OR_RETURN(request.body, Inflate(request.body, settings.max_request_bytes));
    if (std::ssize(request.body) > settings.max_request_bytes) {
      exchange.response = TooLargeResponse(settings);
      return absl::OkStatus();
    }
  }
  if (settings.cors && exchange.is("OPTIONS")) return absl::OkStatus();
  const std::string_view path = request.target.substr(0, request.target.find('?'));
  if (!path.empty() && path == settings.metrics_path && exchange.is("GET")) {
    exchange.response = {.content_type = "text/plain; version=0.0.4",
                         .body = exchange.service.metrics.ToPrometheus()};
    return absl::OkStatus();
  }
  std::vector<std::string_view> parts;
  for (const absl::string_view part : absl::StrSplit(ToAbsl(path), '/', absl::SkipEmpty()))
    parts.push_back(ToStd(part));
  if (!parts.empty() && parts[0] == "v1") return AnswerTensorFlow(exchange, std::span(parts).subspan(1));
  if (!parts.empty() && parts[0] == "v2") return AnswerOpenInference(exchange, std::span(parts).subspan(1));
  return NotFound("there is nothing at ", path);
}

}  // namespace

RestResponse AnswerRest(Service& service, RestRequest& request, JsonReader& json) {
  RestResponse response;
  const absl::Status status = Catching([&] { return AnswerAny({service, request, json, response}); });
  if (!status.ok()) return ErrorResponse(status);
  return response;
}

RestResponse ErrorResponse(const absl::Status& error) {
  return {.status = HttpStatusOf(error.code()), .body = Cat(R"({"error":)", Quoted(MessageOf(error)), '}')};
}

RestResponse TooLargeResponse(const Settings& settings) {
  RestResponse response =
      ErrorResponse(Exhausted("the body is over --max_request_bytes, which is ", settings.max_request_bytes));
  response.status = 413;
  return response;
}

absl::StatusOr<const Json*> RestExchange::ReadJson() const {
  RUNNEL_RETURN_IF_ERROR(json.Read(request.body));
  if (!json.root().is(Json::Kind::kObject))
    return Invalid("the body must be a JSON object, not ", json.root().KindName());
  return &json.root();
}

absl::Status RestExchange::NoSuchRoute() const {
  return Invalid("Malformed request: ", request.method, ' ', request.target);
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (const char *at = text.data(), *end = at + text.size(); at != end;) {
    uint8_t byte = 0;
    const bool is_escape =
        *at == '%' && end - at >= 3 && std::from_chars(at + 1, at + 3, byte, 16).ptr == at + 3;
    decoded += is_escape ? static_cast<char>(byte) : *at;
    at += is_escape ? 3 : 1;
  }
  return decoded;
}

}  // namespace runnel::server
