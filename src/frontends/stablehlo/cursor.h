// The integers and lists that MLIR bytecode is made of.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "core/status.h"
#include "formats/byte_reader.h"

namespace runnel::stablehlo {

[[noreturn]] inline void ThrowDamaged(std::string_view what) {
  Throw(DataLoss("the StableHLO module is cut short or damaged: ", what));
}

// Its methods throw rather than read past the end.
class Cursor {
 public:
  // Some integers carry a flag in their lowest bit.
  struct Flagged {
    uint64_t value;
    bool flag;
  };

  explicit Cursor(std::string_view bytes = {}) : reader_(bytes) {}

  bool empty() const { return reader_.empty(); }
  std::string_view rest() const { return reader_.rest(); }

  std::string_view Bytes(uint64_t count) {
    const std::string_view bytes = reader_.Bytes(count);
    if (!reader_.ok()) ThrowDamaged("a part is shorter than it says");
    return bytes;
  }
  uint8_t Byte() { return Bytes(1)[0]; }

  // The first byte's trailing zeros count the bytes that follow it.
  uint64_t Unsigned() {
    const uint8_t first = Byte();
    const int more = std::countr_zero(first);
    uint64_t high = 0;
    std::memcpy(&high, Bytes(more).data(), more);
    return more == 8 ? high : (high << 8 | first) >> (more + 1);
  }
  int64_t Signed() {
    const auto [magnitude, is_negative] = WithFlag();
    return static_cast<int64_t>(is_negative ? ~magnitude : magnitude);
  }
  Flagged WithFlag() {
    const uint64_t both = Unsigned();
    return {both >> 1, (both & 1) != 0};
  }

  // The length of a list. Each item takes a byte at least, which bounds what a small file can ask for.
  int Count() { return Position(Unsigned(), rest().size() + 1); }
  // A position in a table of that size.
  int Index(size_t size) { return Position(Unsigned(), size); }
  static int Position(uint64_t position, size_t size) {
    if (position >= size) ThrowDamaged("a count or an index is out of range");
    return static_cast<int>(position);
  }

 private:
  ByteReader reader_;
};

}  // namespace runnel::stablehlo
