#include "formats/json_tensor.h"

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>
#include <vector>

#include "absl/strings/escaping.h"
#include "core/dtypes.h"
#include "core/limits.h"
#include "core/status.h"
#include "formats/numbers.h"
#include "formats/utf8.h"

namespace runnel {
namespace {

using Json = nlohmann::json;

// For a message. Lists and objects are not spelled out: they may be nested deeper than the stack allows.
std::string Mention(const Json& value) {
  constexpr size_t kMaxLength = 40;
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() > kMaxLength ? text.substr(0, kMaxLength) + "..." : text;
}

absl::StatusOr<WideNumber> NumberOf(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number_float()) return value.get<double>();
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  if (const auto* word = value.get_ptr<const std::string*>()) {
    if (*word == "NaN") return NAN;
    if (*word == "Infinity") return INFINITY;
    if (*word == "-Infinity") return -INFINITY;
  }
  return Invalid("expected a number, but got ", Mention(value));
}

absl::Status StoreString(const Json& value, std::string& element) {
  if (const auto* text = value.get_ptr<const std::string*>()) {
    element = *text;
    return absl::OkStatus();
  }
  const auto encoded = value.find("b64");
  if (encoded == value.end() || !encoded->is_string()) {
    return Invalid(R"(expected a string or {"b64": "..."}, but got )", Mention(value));
  }
  const auto& text = encoded->get_ref<const std::string&>();
  if (absl::Base64Unescape(text, &element) || absl::WebSafeBase64Unescape(text, &element)) {
    return absl::OkStatus();
  }
  return Invalid(Mention(*encoded), " is not base64");
}

bool IsPair(const Json& value) { return value.is_array() && value.size() == 2 && !value[0].is_array(); }

absl::Status Store(const Json& value, Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kString) return StoreString(value, tensor.mutable_data<std::string>()[index]);
  const bool is_pair = kComplex.contains(tensor.dtype()) && IsPair(value);
  ASSIGN_OR_RETURN(const WideNumber real, NumberOf(is_pair ? value[0] : value));
  ASSIGN_OR_RETURN(const WideNumber imaginary, is_pair ? NumberOf(value[1]) : 0);
  return StoreNumber(tensor, index, real, imaginary);
}

absl::StatusOr<Tensor> FromElements(const std::vector<const Json*>& elements, DType dtype,
                                    const Shape& shape) {
  if (kHandles.contains(dtype)) return Invalid("a ", dtype, " cannot be written as JSON");
  if (shape.num_elements() != static_cast<int64_t>(elements.size())) {
    return Invalid(elements.size(), " values do not fill shape ", shape);
  }
  ASSIGN_OR_RETURN(Tensor tensor, Tensor::Zeros(dtype, shape));
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const absl::Status stored = Store(*elements[i], tensor, i);
    if (!stored.ok()) return tensor.rank() == 0 ? stored : Within(Cat("value ", i), stored);
  }
  return tensor;
}

// Peels one level of lists at a time, and returns the leaves.
absl::StatusOr<std::vector<const Json*>> Flatten(const Json& root, DType dtype, Shape& shape) {
  std::vector<const Json*> level = {&root};
  while (!level.empty() && level[0]->is_array() && !(kComplex.contains(dtype) && IsPair(*level[0]))) {
    if (shape.rank() == kMaxRank) return Exhausted("the lists are nested more than ", kMaxRank, " deep");
    const size_t size = level[0]->size();
    std::vector<const Json*> next;
    for (const Json* list : level) {
      if (!list->is_array() || list->size() != size) {
        return Invalid("the lists are ragged: along axis ", shape.rank(), ", a list of ", size,
                       " is followed by ", list->is_array() ? Cat("one of ", list->size()) : Mention(*list));
      }
      for (const Json& item : *list) next.push_back(&item);
    }
    shape.push_back(static_cast<int64_t>(size));
    level = std::move(next);
  }
  return level;
}

absl::StatusOr<Tensor> FromObject(const Json& object) {
  for (const char* key : {"dtype", "shape", "values"}) {
    if (!object.contains(key))
      return Invalid(R"(a tensor needs "dtype", "shape" and "values"; ")", key, "\" is missing");
  }
  const auto* name = object["dtype"].get_ptr<const std::string*>();
  const std::optional<DType> dtype = name == nullptr ? std::nullopt : DTypeFromName(*name);
  if (!dtype) return Invalid(Mention(object["dtype"]), " is not a dtype");
  if (!object["shape"].is_array() || !object["values"].is_array()) {
    return Invalid(R"("shape" and "values" must be lists)");
  }
  Shape shape;
  for (const Json& size : object["shape"]) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0)
      return Invalid(Mention(size), " is not a size");
    shape.push_back(size.get<int64_t>());
  }
  std::vector<const Json*> elements;
  for (const Json& value : object["values"]) elements.push_back(&value);
  return FromElements(elements, *dtype, shape);
}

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

}  // namespace

absl::StatusOr<Tensor> TensorFromJson(std::string_view text, DType dtype) {
  Json root;
  try {
    root = Json::parse(text.begin(), text.end());
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();  // "[json.exception.parse_error.101] parse error at ...".
    return Invalid("not JSON: ", what.substr(what.find(' ') + 1, 200));
  }
  if (root.is_object() && !root.contains("b64")) return FromObject(root);
  Shape shape;
  ASSIGN_OR_RETURN(const std::vector<const Json*> elements, Flatten(root, dtype, shape));
  return FromElements(elements, dtype, shape);
}

std::string JsonQuote(std::string_view text) {
  return Json(text).dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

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
