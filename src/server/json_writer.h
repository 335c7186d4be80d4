// The JSON of an answer.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "runnel/tensor.h"

namespace runnel::server {

bool IsUtf8(std::string_view text);
// A JSON string. Bytes that are not UTF-8 are spelled \xXX in it.
std::string Quoted(std::string_view text);
// As TensorFlow Serving has them: 3.0, NaN and Infinity.
void AppendReal(float value, std::string& json);

// Appends nested arrays of these sizes, from the tensor's element `first` on. A string is {"b64": TEXT} if it
// is not UTF-8, or with `as_base64`.
absl::Status AppendArrays(const Tensor& tensor, std::span<const int64_t> sizes, int64_t first, bool as_base64,
                          std::string& json);

// Appends `open`, then calls append(item) for each with commas between, and then appends `close`.
template <class Items, class Append>
void AppendList(char open, const Items& items, char close, std::string& json, const Append& append) {
  json += open;
  bool is_first = true;
  for (const auto& item : items) {
    if (!std::exchange(is_first, false)) json += ',';
    append(item);
  }
  json += close;
}

}  // namespace runnel::server
