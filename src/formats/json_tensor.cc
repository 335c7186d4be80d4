#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "core/dtypes.h"
#include "core/status.h"
#include "formats/utf8.h"
#include "runnel/tensor_io.h"

namespace runnel {
namespace {

using Json = nlohmann::json;

template <class T>
void AppendNumber(T value, std::string& json) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!std::isfinite(value)) {
      json += std::isnan(value) ? "\"NaN\"" : value > 0 ? "\"Infinity\"" : "\"-Infinity\"";
      return;
    }
    // Parsers read "-0" as the integer zero.
    if (value == 0 && std::signbit(value)) {
      json += "-0.0";
      return;
    }
  }
  std::array<char, 32> digits{};
  json.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
}

std::string JsonQuote(std::string_view text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace

void AppendJsonElement(const Tensor& tensor, int64_t index, std::string& json) {
  const absl::Status written = Dispatch<kPlain | DType::kString>(tensor.dtype(), [&]<class T>() {
    const T& value = tensor.data<T>()[index];
    if constexpr (std::is_same_v<T, std::string>) {
      json += IsUtf8(value) ? JsonQuote(value) : Cat(R"({"b64": ")", absl::Base64Escape(value), "\"}");
    } else if constexpr (std::is_same_v<T, bool>) {
      json += value ? "true" : "false";
    } else if constexpr (kIsComplex<T>) {
      json += '[';
      AppendNumber(value.real(), json);
      json += ", ";
      AppendNumber(value.imag(), json);
      json += ']';
    } else if constexpr (kIsHalf<T>) {
      AppendNumber(static_cast<float>(value), json);
    } else {
      AppendNumber(value, json);
    }
  });
  if (!written.ok()) json += "null";
}

absl::Status AppendJson(const Tensor& tensor, std::string& json) {
  if (kHandles.contains(tensor.dtype())) return Invalid("a ", tensor.dtype(), " has no values to print");
  json += Cat(R"({"dtype": ")", tensor.dtype(), R"(", "shape": [)");
  for (int axis = 0; axis < tensor.rank(); ++axis) json += Cat(axis > 0 ? ", " : "", tensor.dim(axis));
  json += R"(], "values": [)";
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (i > 0) json += ", ";
    AppendJsonElement(tensor, i, json);
  }
  json += "]}";
  return absl::OkStatus();
}

}  // namespace runnel
