// The file of jax.export's serialize(): a FlatBuffer around a StableHLO module.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace runnel {

struct JaxExport {
  std::string module;
  std::vector<std::string> platforms;
};

// A bare module counts as one that names no platform. None for any other file.
std::optional<JaxExport> ParseJaxExport(std::string_view bytes);

}  // namespace runnel
