#include "ops/text/numbers.h"

#include <charconv>

#include "absl/strings/numbers.h"

namespace runnel {
namespace {

template <class T>
bool ParseNumber(std::string_view text, T* number) {
  // The standard parser is the faster, and takes all but space, a plus sign, hexadecimal and overflow.
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, *number);
  if (result.ec == std::errc() && result.ptr == end) return true;
  if constexpr (std::is_same_v<T, float>) {
    return absl::SimpleAtof(ToAbsl(text), number);
  } else if constexpr (std::is_same_v<T, double>) {
    return absl::SimpleAtod(ToAbsl(text), number);
  } else {
    return absl::SimpleAtoi(ToAbsl(text), number);
  }
}

}  // namespace

bool ParseElement(std::string_view text, Tensor& out, int64_t index) {
  if (out.dtype() == DType::kString) {
    out.mutable_data<std::string>()[index] = text;
    return true;
  }
  bool parsed = false;
  const auto parse = [&]<class T>() { parsed = ParseNumber(text, out.mutable_data<T>() + index); };
  return Dispatch<kParsable>(out.dtype(), parse).ok() && parsed;
}

}  // namespace runnel
