// POSIX file descriptors.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "core/status.h"

namespace runnel {

inline absl::Status SystemError(const std::string& path, int number) {
  return {absl::ErrnoToStatusCode(number), Cat(path, ": ", std::generic_category().message(number))};
}

class Descriptor {
 public:
  // After a failure it is not open, and errno says why.
  Descriptor(const std::string& path, int flags, mode_t mode = 0666)
      : number_(open(path.c_str(), flags | O_CLOEXEC, mode)) {
    // In the place of a closed standard stream, the file would receive what the process prints.
    if (number_ < 0 || number_ > STDERR_FILENO) return;
    close(std::exchange(number_, fcntl(number_, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)));
  }
  Descriptor(Descriptor&& other) noexcept : number_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

}  // namespace runnel
