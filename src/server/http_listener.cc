// HTTP/1.1, with a thread for each connection. A request then costs one read and one write, and never changes
// threads. The watchdog keeps the time, and ends a blocked call by shutting its socket down.
#include <poll.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <condition_variable>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "server/listener.h"
#include "server/log.h"
#include "server/rest.h"

namespace runnel::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Tcp = asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr const char* kJsonLengthHeader = "Inference-Header-Content-Length";

// What the connections of one listener share.
struct HttpState {
  Service& service;
  Watchdog& watchdog;
  std::atomic<int64_t> body_bytes = 0;  // Of all the requests that are being read or answered.
  std::atomic<Clock::time_point> drain_deadline = Clock::time_point::max();

  bool is_draining() const { return drain_deadline.load() != Clock::time_point::max(); }
};

http::response<http::string_body> ToHttp(RestResponse answer, const Settings& settings, unsigned version,
                                         bool keeps_alive) {
  http::response<http::string_body> response;
  response.version(version);
  response.result(answer.status);
  response.keep_alive(keeps_alive);
  response.set(http::field::content_type, answer.content_type);
  response.set("X-Content-Type-Options", "nosniff");
  if (answer.json_length) response.set(kJsonLengthHeader, Cat(*answer.json_length));
  if (settings.cors) {
    response.set(http::field::access_control_allow_origin, "*");
    response.set(http::field::access_control_allow_methods, "POST, GET");
    response.set(http::field::access_control_allow_headers, "Content-Type");
  }
  response.content_length(answer.body.size());
  response.body() = std::move(answer.body);
  return response;
}

class Connection {
 public:
  Connection(HttpState& state, Tcp::socket socket)
      : state_(state), settings_(state.service.settings), socket_(std::move(socket)) {}

  void Serve() {
    const Watchdog::Watch watch(state_.watchdog, [this] { Check(); });
    socket_.set_option(Tcp::no_delay(true), error_);
    while (ServeOne()) {
    }
  }

 private:
  enum class Phase : uint8_t { kIdle, kTransfer, kRun };
  using Parser = http::request_parser<http::string_body>;

  void Enter(Phase phase, Clock::duration limit) {
    deadline_ = Clock::now() + limit;
    phase_ = phase;
  }

  // On the watchdog's thread.
  void Check() {
    const Clock::time_point now = Clock::now();
    const Phase phase = phase_;
    const int descriptor = socket_.native_handle();
    if (pollfd hang_up{.fd = descriptor, .events = POLLRDHUP};
        phase == Phase::kRun && poll(&hang_up, 1, 0) > 0)
      cancel_ = true;
    if (now > state_.drain_deadline.load() || (phase != Phase::kRun && now > deadline_.load())) {
      cancel_ = true;
      shutdown(descriptor, SHUT_RDWR);
    } else if (phase == Phase::kIdle && state_.is_draining()) {
      shutdown(descriptor, SHUT_RD);  // A request that has just arrived is still answered.
    }
  }

  // Whether another request may follow.
  bool ServeOne() {
    constexpr size_t kSmallBuffer = 4 << 10, kMaxHeaderBytes = 16 << 10;
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(settings_.max_request_bytes);
    buffer_.reserve(kSmallBuffer);
    Enter(Phase::kIdle, settings_.idle_timeout);
    http::read_header(socket_, buffer_, parser, error_);
    Enter(Phase::kTransfer, settings_.idle_timeout);
    if (!error_ && parser.content_length().value_or(0) > settings_.max_request_bytes)
      error_ = http::error::body_limit;

    int64_t counted = 0;
    const absl::Cleanup uncount = [&] { state_.body_bytes -= counted; };
    if (!error_ && !ReadBody(parser, counted))
      return Refuse(ErrorResponse(Exhausted("too many large requests are under way")));
    if (error_ == http::error::body_limit) return Refuse(TooLargeResponse(settings_));
    if (error_ == http::error::end_of_stream) return false;
    if (error_) return Refuse(ErrorResponse(Invalid("the request is not valid HTTP: ", error_.message())));
    return Answer(parser.get());
  }

  // False if the server holds too many bodies. They count as they arrive, so that a mere promise takes no
  // room.
  bool ReadBody(Parser& parser, int64_t& counted) {
    constexpr int64_t kLargestAtOnce = 4, kUncountedBytes = 64 << 10;
    if (!parser.is_done() && boost::beast::iequals(parser.get()[http::field::expect], "100-continue"))
      asio::write(socket_, asio::buffer(std::string_view("HTTP/1.1 100 Continue\r\n\r\n")), error_);
    if (parser.content_length().value_or(kUncountedBytes) >= kUncountedBytes && !parser.is_done())
      buffer_.reserve(kUncountedBytes);
    while (!error_ && !parser.is_done()) {
      http::read_some(socket_, buffer_, parser, error_);
      const int64_t more = std::ssize(parser.get().body()) - kUncountedBytes - counted;
      if (more <= 0) continue;
      counted += more;
      if ((state_.body_bytes += more) > kLargestAtOnce * settings_.max_request_bytes) return false;
    }
    return true;
  }

  bool Answer(http::request<http::string_body>& request) {
    constexpr size_t kLargestKeptBody = 4 << 20;
    Enter(Phase::kRun, settings_.rest_timeout);
    RestRequest rest{.method = request.method_string(),
                     .target = request.target(),
                     .content_encoding = request[http::field::content_encoding],
                     .json_length = request[kJsonLengthHeader],
                     .body = std::move(request.body()),
                     .options = {.deadline = deadline_.load(), .cancel = &cancel_}};
    RestResponse answer = AnswerRest(state_.service, rest, json_);
    if (rest.body.size() > kLargestKeptBody) json_ = JsonReader();
    const bool keeps_alive = request.keep_alive() && !state_.is_draining() && !cancel_;
    auto response = ToHttp(std::move(answer), settings_, request.version(), keeps_alive);
    if (request.method() == http::verb::head) response.body().clear();
    Enter(Phase::kTransfer, settings_.idle_timeout);
    http::write(socket_, response, error_);
    return keeps_alive && !error_;
  }

  // Closing with bytes unread would reset the connection, and lose the answer of a client that is still
  // sending.
  bool Refuse(RestResponse answer) {
    Enter(Phase::kTransfer, std::chrono::seconds(5));
    http::write(socket_, ToHttp(std::move(answer), settings_, 11, false), error_);
    socket_.shutdown(Tcp::socket::shutdown_send, error_);
    for (std::vector<char> ignored(1 << 16); !error_ && !cancel_;)
      socket_.read_some(asio::buffer(ignored), error_);
    return false;
  }

  HttpState& state_;
  const Settings& settings_;
  Tcp::socket socket_;
  ErrorCode error_;
  boost::beast::flat_buffer buffer_{1 << 20};  // The limit is for a chunk's header, which has no other.
  JsonReader json_;
  std::atomic<Phase> phase_ = Phase::kRun;
  std::atomic<Clock::time_point> deadline_;
  std::atomic<bool> cancel_ = false;
};

class HttpListener : public Listener {
 public:
  HttpListener(Service& service, Watchdog& watchdog) : state_{service, watchdog} {}

  absl::Status Start() {
    const Settings& settings = state_.service.settings;
    ErrorCode error;
    std::set<Tcp::endpoint> endpoints;
    for (const auto& entry : Tcp::resolver(context_).resolve(settings.host, Cat(settings.rest_port),
                                                             Tcp::resolver::numeric_service, error))
      endpoints.insert(entry.endpoint());
    for (const Tcp::endpoint& endpoint : endpoints) {
      try {
        acceptors_.emplace_back(context_, endpoint);
      } catch (const boost::system::system_error& failure) {
        error = failure.code();
        // A machine without IPv6 still names ::1 as localhost.
        if (error != asio::error::address_in_use) continue;
        acceptors_.clear();
        break;
      }
    }
    if (acceptors_.empty())
      return FailedPrecondition("cannot listen on ", settings.host, ':', settings.rest_port, ": ",
                                error.message());
    for (Tcp::acceptor& acceptor : acceptors_)
      accepting_.emplace_back([this, &acceptor] { Accept(acceptor); });
    return absl::OkStatus();
  }

  void Drain(Clock::time_point deadline) override {
    state_.drain_deadline = deadline;
    for (Tcp::acceptor& acceptor : acceptors_) shutdown(acceptor.native_handle(), SHUT_RDWR);
    accepting_.clear();
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [&] { return connections_ == 0; });
  }

 private:
  void Accept(Tcp::acceptor& acceptor) {
    while (!state_.is_draining()) {
      ErrorCode error;
      Tcp::socket socket = acceptor.accept(error);
      if (error) {
        std::this_thread::sleep_for(std::chrono::milliseconds(10));  // Until a descriptor is free.
      } else if (!TryToServe(socket)) {
        const RestResponse refusal = ErrorResponse(Exhausted("the server has its --max_connections"));
        http::write(socket, ToHttp(refusal, state_.service.settings, 11, false), error);
      }
    }
  }

  bool TryToServe(Tcp::socket& socket) {
    const std::lock_guard lock(mutex_);
    if (connections_ >= state_.service.settings.max_connections) return false;
    try {
      std::thread(&HttpListener::RunConnection, this, std::make_unique<Connection>(state_, std::move(socket)))
          .detach();
    } catch (const std::exception&) {
      return false;
    }
    ++connections_;
    return true;
  }

  void RunConnection(std::unique_ptr<Connection> connection) {
    try {
      connection->Serve();
    } catch (const std::exception& error) {
      Log("a connection failed: ", error.what());
    }
    connection.reset();  // While the listener is sure to live.
    const std::lock_guard lock(mutex_);
    if (--connections_ == 0) ended_.notify_all();
  }

  HttpState state_;
  asio::io_context context_;
  std::list<Tcp::acceptor> acceptors_;
  std::vector<std::jthread> accepting_;
  std::mutex mutex_;
  std::condition_variable ended_;
  int connections_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> ListenForHttp(Service& service, Watchdog& watchdog) {
  auto listener = std::make_unique<HttpListener>(service, watchdog);
  RUNNEL_RETURN_IF_ERROR(listener->Start());
  return listener;
}

}  // namespace runnel::server
