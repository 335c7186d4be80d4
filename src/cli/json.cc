#include "cli/json.h"

namespace runnel::cli {

std::string JsonText(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

Json ShapeJson(const Shape& shape) {
  if (!shape.has_rank()) return nullptr;
  Json sizes = Json::array();
  for (const int64_t size : shape) sizes.push_back(size < 0 ? Json() : Json(size));
  return sizes;
}

}  // namespace runnel::cli
