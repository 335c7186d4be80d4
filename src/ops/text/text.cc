#include "ops/text/text.h"

#include <algorithm>
#include <mutex>

#include "absl/strings/escaping.h"
#include "core/environment.h"

namespace runnel {

absl::Status TryParallelFor(Context& context, int64_t count, double nanoseconds_each,
                            FunctionRef<absl::Status(int64_t, int64_t)> body) {
  if (count <= 1) return body(0, count);
  std::mutex mutex;
  absl::Status error;
  int64_t error_at = count;
  context.ParallelFor(count, nanoseconds_each, [&](int64_t begin, int64_t end) {
    absl::Status status = body(begin, end);
    if (status.ok()) return;
    std::lock_guard lock(mutex);
    if (begin > error_at) return;
    error_at = begin;
    error = std::move(status);
  });
  return error;
}

absl::Status TextBudget::Check() {
  next_check_ = AddDims(total_, kStep);
  RETURN_IF_ERROR(context_.CheckInterrupt());
  return context_.environment().allocator().CheckRoom(total_);
}

absl::StatusOr<std::string> ReadWithinBudget(Context& context, const std::string& path) {
  ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> file, context.environment().files().Open(path));
  RETURN_IF_ERROR(Within(path, TextBudget(context).Take(file->size())));
  std::string bytes(file->size(), '\0');
  ASSIGN_OR_RETURN(const size_t size, file->Read(0, bytes));
  bytes.resize(size);
  return bytes;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 80;
  return Cat('"', absl::Utf8SafeCEscape(ToAbsl(text.substr(0, kLongest))),
             text.size() > kLongest ? "\"..." : "\"");
}

int64_t FillSparseIndices(std::span<const int64_t> splits, int64_t* indices) {
  int64_t longest = 0;
  for (int64_t row = 0; row + 1 < std::ssize(splits); ++row) {
    const int64_t length = splits[row + 1] - splits[row];
    for (int64_t column = 0; column < length; ++column) {
      *indices++ = row;
      *indices++ = column;
    }
    longest = std::max(longest, length);
  }
  return longest;
}

}  // namespace runnel
