// What --json prints. Tensors apart, which runnel/tensor_io.h writes in one pass.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "runnel/shape.h"

namespace runnel::cli {

using Json = nlohmann::ordered_json;

// On one line. Bytes that are not UTF-8 become U+FFFD.
std::string JsonText(const Json& json);
// Null for what is unknown.
Json ShapeJson(const Shape& shape);

}  // namespace runnel::cli
