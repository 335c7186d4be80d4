// Writing the two tiny protocol buffers that the TPU needs. A PJRT library holds a Protobuf of its own, so
// the plugin links none.
#pragma once

#include <cstdint>
#include <string>

namespace runnel::tpu {

inline std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

inline std::string IntField(int number, uint64_t value) { return Varint(number << 3) + Varint(value); }

inline std::string BytesField(int number, const std::string& bytes) {
  return Varint(number << 3 | 2) + Varint(bytes.size()) + bytes;
}

}  // namespace runnel::tpu
