#include "formats/flat_buffer.h"

#include "formats/byte_reader.h"

namespace runnel {

template <class T>
T FlatTable::At(size_t position) const {
  return position < buffer_.size() ? ByteReader(buffer_.substr(position)).Fixed<T>() : 0;
}

FlatTable FlatTable::Root(std::string_view buffer) { return {buffer, FlatTable(buffer, 0).Follow(0)}; }

// A table starts with the distance back to its list of fields. That has its own size and the table's, and
// then each field's offset within the table, all in 16 bits.
size_t FlatTable::PositionOf(int field) const {
  if (position_ >= buffer_.size()) return kNowhere;
  const size_t list = position_ - At<int32_t>(position_), entry = sizeof(uint16_t) * (2 + field);
  const size_t offset = entry < At<uint16_t>(list) ? At<uint16_t>(list + entry) : 0;
  return offset == 0 ? kNowhere : position_ + offset;
}

// An offset counts from where it is stored.
size_t FlatTable::Follow(size_t position) const {
  const auto offset = At<uint32_t>(position);
  return offset == 0 ? kNowhere : position + offset;
}

std::string_view FlatTable::VectorAt(size_t position, size_t width) const {
  if (position >= buffer_.size()) return {};
  ByteReader reader(buffer_.substr(position));
  return reader.Bytes(width * reader.Fixed<uint32_t>());
}

std::string_view FlatTable::Bytes(int field, size_t width) const {
  return VectorAt(Follow(PositionOf(field)), width);
}

std::string_view FlatTable::StringAt(int field, size_t index) const {
  const std::string_view offsets = Bytes(field, sizeof(uint32_t));
  if (index >= offsets.size() / sizeof(uint32_t)) return {};
  return VectorAt(Follow(offsets.data() - buffer_.data() + index * sizeof(uint32_t)), 1);
}

}  // namespace runnel
