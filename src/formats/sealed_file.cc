#include "formats/sealed_file.h"

#include "core/status.h"
#include "formats/byte_reader.h"
#include "formats/crc32c.h"

namespace runnel {

std::string SealedFormat::Seal(std::string_view payload) const {
  std::string bytes(magic);
  AppendFixed(bytes, version);
  bytes += payload;
  AppendFixed(bytes, Crc32c(bytes));
  return bytes;
}

absl::StatusOr<Unsealed> SealedFormat::Unseal(std::string_view bytes) const {
  ByteReader reader(bytes);
  if (reader.Bytes(magic.size()) != magic) return DataLoss("this is not ", what);
  const auto found = reader.Fixed<uint32_t>();
  const std::string_view payload = reader.Bytes(reader.rest().size() - sizeof(uint32_t));
  const auto checksum = reader.Fixed<uint32_t>();
  if (!reader.ok() || checksum != Crc32c(bytes.substr(0, bytes.size() - sizeof(checksum)))) {
    return DataLoss(what, " is damaged: it fails its checksum");
  }
  if (found > version) {
    return Unimplemented(what, " has version ", found, ", and this release reads up to version ", version);
  }
  return Unsealed{found, payload};
}

}  // namespace runnel
