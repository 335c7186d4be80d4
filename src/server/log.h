// The server's messages to its operator.
#pragma once

#include <cstdio>
#include <string>

#include "runnel/extend/status.h"
#include "runnel/tensor_io.h"

namespace runnel::server {

// Writes one line to the standard error, whatever the parts hold.
template <class... Parts>
void Log(const Parts&... parts) {
  const std::string line = Cat("runnel-server: ", Printable(Cat(parts...)), '\n');
  std::fputs(line.c_str(), stderr);
}

// An error's message as valid UTF-8 that fits in gRPC's trailers. It may quote a request of any length.
inline std::string MessageOf(const absl::Status& status) {
  constexpr size_t kLongest = 1000;
  const std::string_view message = ToStd(status.message());
  return Cat(Printable(message.substr(0, kLongest)), message.size() > kLongest ? "..." : "");
}

}  // namespace runnel::server
