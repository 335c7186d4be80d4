// Reads FlatBuffers that nothing vouches for.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

namespace runnel {

// Numbers that may be misaligned. Those past the end read as zero.
template <class T>
class FlatVector {
 public:
  FlatVector() = default;
  explicit FlatVector(std::string_view bytes) : bytes_(bytes.data()), size_(bytes.size() / sizeof(T)) {}

  size_t size() const { return size_; }
  T operator[](size_t index) const {
    T number{};
    if (index < size_) std::memcpy(&number, bytes_ + index * sizeof(T), sizeof(T));
    return number;
  }

 private:
  const char* bytes_ = nullptr;
  size_t size_ = 0;
};

// Fields are numbered from 0, in the schema's order. One that is absent, or that lies outside the buffer, is
// empty.
class FlatTable {
 public:
  static FlatTable Root(std::string_view buffer);

  // A string, or the bytes of a vector whose elements have that width.
  std::string_view Bytes(int field, size_t width = 1) const;
  template <class T>
  FlatVector<T> Vector(int field) const {
    return FlatVector<T>(Bytes(field, sizeof(T)));
  }
  template <class T>
  T Scalar(int field, T absent = {}) const {
    const size_t position = PositionOf(field);
    return position < buffer_.size() ? FlatVector<T>(buffer_.substr(position))[0] : absent;
  }
  FlatTable Table(int field) const { return {buffer_, Follow(PositionOf(field))}; }
  // For a vector of strings.
  size_t StringCount(int field) const { return Vector<uint32_t>(field).size(); }
  std::string_view StringAt(int field, size_t index) const;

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
