#include "server/json_writer.h"

#include <rapidjson/memorystream.h>
#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/escaping.h"
#include "runnel/tensor_io.h"
#include "server/dtypes.h"

namespace runnel::server {
namespace {

template <class T>
void AppendNumber(T value, std::string& json) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!std::isfinite(value)) {
      json += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
      return;
    }
  }
  std::array<char, 32> digits;
  const std::string_view text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  json += text;
  if (std::is_floating_point_v<T> && std::ranges::none_of(text, [](char c) { return c == '.' || c == 'e'; }))
    json += ".0";
}

template <class T>
void AppendElements(const T*& next, std::span<const int64_t> sizes, bool as_base64, std::string& json) {
  if (!sizes.empty()) {
    json += '[';
    for (int64_t i = 0; i < sizes[0]; ++i) {
      if (i > 0) json += ',';
      AppendElements(next, sizes.subspan(1), as_base64, json);
    }
    json += ']';
    return;
  }
  const T& value = *next++;
  if constexpr (Text<T>) {
    json +=
        as_base64 || !IsUtf8(value) ? Cat(R"({"b64":")", absl::Base64Escape(value), "\"}") : Quoted(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    json += value ? "true" : "false";
  } else {
    AppendNumber(static_cast<std::conditional_t<Half<T>, float, T>>(value), json);
  }
}

}  // namespace

bool IsUtf8(std::string_view text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  for (unsigned letter = 0; stream.Tell() < text.size();) {
    if (!rapidjson::UTF8<>::Decode(stream, &letter)) return false;
  }
  return true;
}

std::string Quoted(std::string_view text) {
  const std::string valid = IsUtf8(text) ? std::string(text) : Printable(text);
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer>(buffer).String(valid.data(), valid.size());
  return {buffer.GetString(), buffer.GetSize()};
}

void AppendReal(float value, std::string& json) { AppendNumber(value, json); }

absl::Status AppendArrays(const Tensor& tensor, std::span<const int64_t> sizes, int64_t first, bool as_base64,
                          std::string& json) {
  // An empty tensor takes no memory, however many empty arrays it has.
  constexpr double kMostEmptyArrays = 1 << 24;
  double arrays = 1;
  for (const int64_t size : tensor.shape()) arrays *= static_cast<double>(std::max<int64_t>(size, 1));
  if (tensor.size() == 0 && arrays > kMostEmptyArrays)
    return Exhausted(tensor.shape(), " has too many empty arrays for JSON");
  return WithElementType(tensor.dtype(), [&]<class T>() -> absl::Status {
    if constexpr (Complex<T>) {
      return Invalid("JSON has no form for ", tensor.dtype());
    } else {
      const T* next = tensor.data<T>() + first;
      AppendElements(next, sizes, as_base64, json);
      return absl::OkStatus();
    }
  });
}

}  // namespace runnel::server
