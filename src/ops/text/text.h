// What the kernels on strings share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/define.h"

namespace runnel {

// The shape rule of an op whose one output has its one input's shape.
struct KeepsShape {
  static absl::StatusOr<Shape> Infer(const Shape& input) { return input; }
};

// The characters of a string lie outside its tensor, so a kernel whose strings can be far longer than its
// inputs counts them here, before it makes them.
class TextBudget {
 public:
  explicit TextBudget(Context& context) : context_(context) {}

  // RESOURCE_EXHAUSTED once the total would not fit the session's memory. Also polls for interruption.
  absl::Status Take(int64_t bytes) {
    total_ = AddDims(total_, bytes);
    return total_ < next_check_ ? absl::OkStatus() : Check();
  }

 private:
  static constexpr int64_t kStep = 1 << 20;
  absl::Status Check();

  Context& context_;
  int64_t total_ = 0;
  int64_t next_check_ = kStep;
};

// The whole of a file that a graph names, if it fits the session's memory.
absl::StatusOr<std::string> ReadWithinBudget(Context& context, const std::string& path);

// Escaped, in quotes and cut short, for a message.
std::string Quoted(std::string_view text);

// Writes the [row, column] of each value of a ragged matrix, and returns the length of its longest row.
int64_t FillSparseIndices(std::span<const int64_t> splits, int64_t* indices);

}  // namespace runnel
