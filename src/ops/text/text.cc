#include "ops/text/text.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "core/environment.h"

namespace runnel {

absl::Status TextBudget::Check() {
  next_check_ = AddDims(total_, kStep);
  RETURN_IF_ERROR(context_.CheckInterrupt());
  return context_.environment().allocator().CheckRoom(total_);
}

absl::StatusOr<std::string> ReadWithinBudget(Context& context, const std::string& path) {
  ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> file, context.environment().files().Open(path));
  RETURN_IF_ERROR(Within(path, TextBudget(context).Take(file->size())));
  return file->ReadAll();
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
