// Reading the wire format of tf.train.Example and SequenceExample, without building messages.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "runnel/tensor.h"

namespace runnel {

// Walks the fields of a Protobuf message.
class WireReader {
 public:
  enum Type : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  static constexpr uint64_t Tag(int field, Type type) { return uint64_t(field) << 3 | type; }

  explicit WireReader(std::string_view message) : at_(message.data()), end_(at_ + message.size()) {}

  // Reads a field's tag and the bytes of its value. False at the end, and when the message is malformed.
  [[gnu::always_inline]] bool Next(uint64_t& tag, std::string_view& value) {
    // Nearly every field has a tag and a length of one byte each.
    if (end_ - at_ >= 2 && (at_[0] & 0x87) == kDelimited && (at_[1] & 0x80) == 0 &&
        at_[1] <= end_ - at_ - 2) {
      tag = static_cast<uint8_t>(at_[0]);
      value = {at_ + 2, static_cast<size_t>(at_[1])};
      at_ += 2 + value.size();
      return true;
    }
    return at_ != end_ && NextOfAnyForm(tag, value);
  }
  bool failed() const { return failed_; }

 private:
  bool NextOfAnyForm(uint64_t& tag, std::string_view& value);

  const char* at_;
  const char* const end_;
  bool failed_ = false;
};

// The fields of an Example or a SequenceExample that hold maps.
enum class FeatureMap : uint8_t { kFeatures = 1, kFeatureLists = 2 };

// Calls visit(key, value) on each entry of a map, in order. False when the message is malformed.
template <class Visit>
bool ForEachEntry(std::string_view message, FeatureMap map, const Visit& visit) {
  constexpr uint64_t kFirst = WireReader::Tag(1, WireReader::kDelimited);
  constexpr uint64_t kSecond = WireReader::Tag(2, WireReader::kDelimited);
  uint64_t tag = 0;
  std::string_view bytes;
  WireReader example(message);
  while (example.Next(tag, bytes)) {
    if (tag != WireReader::Tag(static_cast<int>(map), WireReader::kDelimited)) continue;
    WireReader entries(bytes);
    while (entries.Next(tag, bytes)) {
      if (tag != kFirst) return false;
      std::string_view key = bytes.substr(0, 0);
      std::string_view value = key;
      WireReader entry(bytes);
      while (entry.Next(tag, bytes)) {
        if (tag == kFirst) key = bytes;
        if (tag == kSecond) value = bytes;
      }
      if (entry.failed()) return false;
      visit(key, value);
    }
    if (entries.failed()) return false;
  }
  return !example.failed();
}

// Decodes a serialized Feature into `out`, which is string, float32 or int64. It stores at most `room` values
// from `offset` on, and returns how many the feature holds. One that has no list holds none.
absl::StatusOr<int64_t> DecodeFeature(std::string_view feature, Tensor& out, int64_t offset, int64_t room);
// The same count, without storing anything.
absl::StatusOr<int64_t> CountFeature(std::string_view feature, DType dtype);

}  // namespace runnel
