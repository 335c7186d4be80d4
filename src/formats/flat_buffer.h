// Reads FlatBuffers that nothing vouches for.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace runnel {

// Fields are numbered from 0, in the schema's order. One that is absent, or that lies outside the buffer, is
// empty.
class FlatTable {
 public:
  static FlatTable Root(std::string_view buffer);

  // A string, or the bytes of a vector whose elements have that width.
  std::string_view Bytes(int field, size_t width = 1) const;
  std::vector<std::string_view> Strings(int field) const;

 private:
  static constexpr size_t kNowhere = SIZE_MAX;

  FlatTable(std::string_view buffer, size_t position) : buffer_(buffer), position_(position) {}

  template <class T>
  T At(size_t position) const;  // Zero outside the buffer.
  size_t PositionOf(int field) const;
  size_t Follow(size_t position) const;
  std::string_view VectorAt(size_t position, size_t width) const;

  std::string_view buffer_;
  size_t position_;
};

}  // namespace runnel
