#include "formats/jax_export.h"

#include "formats/flat_buffer.h"

namespace runnel {

std::optional<JaxExport> ParseJaxExport(std::string_view bytes) {
  constexpr std::string_view kBytecodeMagic = "ML\xefR";
  constexpr int kPlatformsField = 9, kModuleField = 13;
  constexpr size_t kMostPlatforms = 16;
  if (bytes.starts_with(kBytecodeMagic)) return JaxExport{std::string(bytes)};
  const FlatTable exported = FlatTable::Root(bytes);
  const std::string_view module = exported.Bytes(kModuleField);
  const size_t platforms = exported.StringCount(kPlatformsField);
  if (!module.starts_with(kBytecodeMagic) || platforms > kMostPlatforms) return std::nullopt;
  JaxExport parsed{std::string(module)};
  for (size_t i = 0; i < platforms; ++i) parsed.platforms.emplace_back(exported.StringAt(kPlatformsField, i));
  return parsed;
}

}  // namespace runnel
