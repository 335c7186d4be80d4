#include "ops/text/example_wire.h"

#include <algorithm>
#include <cstring>

#include "core/status.h"

namespace runnel {
namespace {

constexpr int64_t kMalformed = -1;
constexpr uint64_t kDelimitedValue = WireReader::Tag(1, WireReader::kDelimited);

[[gnu::always_inline]] inline bool ReadVarint(const char*& at, const char* end, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && at != end; shift += 7) {
    const auto byte = static_cast<uint8_t>(*at++);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// Each of these takes one field of a list, which for numbers may pack many, and returns how many it holds.

int64_t DecodeField(uint64_t tag, std::string_view bytes, std::string* out, int64_t room) {
  if (tag != kDelimitedValue) return kMalformed;
  if (room > 0) *out = bytes;
  return 1;
}

int64_t DecodeField(uint64_t tag, std::string_view bytes, float* out, int64_t room) {
  if (tag != kDelimitedValue && tag != WireReader::Tag(1, WireReader::kFixed32)) return kMalformed;
  if (bytes.size() % sizeof(float) != 0) return kMalformed;
  const auto count = static_cast<int64_t>(bytes.size() / sizeof(float));
  if (room > 0) std::memcpy(out, bytes.data(), std::min(count, room) * sizeof(float));
  return count;
}

int64_t DecodeField(uint64_t tag, std::string_view bytes, int64_t* out, int64_t room) {
  if (tag != kDelimitedValue && tag != WireReader::Tag(1, WireReader::kVarint)) return kMalformed;
  const auto is_last_byte = [](char byte) { return (byte & 0x80) == 0; };
  if (!bytes.empty() && !is_last_byte(bytes.back())) return kMalformed;
  const char* at = bytes.data();
  const char* end = at + bytes.size();
  int64_t count = 0;
  for (uint64_t value = 0; count < room && at != end; ++count) {
    if (!ReadVarint(at, end, value)) return kMalformed;
    out[count] = static_cast<int64_t>(value);
  }
  return count + std::count_if(at, end, is_last_byte);
}

template <class T>
int64_t DecodeList(std::string_view list, void* out, int64_t room) {
  WireReader fields(list);
  uint64_t tag = 0;
  std::string_view bytes;
  int64_t count = 0;
  while (fields.Next(tag, bytes)) {
    const int64_t stored = std::min(count, room);
    const int64_t more = DecodeField(tag, bytes, static_cast<T*>(out) + stored, room - stored);
    if (more == kMalformed) return kMalformed;
    count += more;
  }
  return fields.failed() ? kMalformed : count;
}

DType ListType(uint64_t tag) {
  switch (tag) {
    case WireReader::Tag(1, WireReader::kDelimited):
      return DType::kString;
    case WireReader::Tag(2, WireReader::kDelimited):
      return DType::kFloat32;
    case WireReader::Tag(3, WireReader::kDelimited):
      return DType::kInt64;
    default:
      return DType::kInvalid;
  }
}

absl::StatusOr<int64_t> Decode(std::string_view feature, DType dtype, void* out, int64_t room) {
  if (feature.empty()) return 0;
  uint64_t tag = 0;
  std::string_view list;
  const DType held = WireReader(feature).Next(tag, list) ? ListType(tag) : DType::kInvalid;
  if (held != dtype && held != DType::kInvalid) return Invalid("it holds ", held, ", not ", dtype);
  const int64_t count = held == DType::kInt64     ? DecodeList<int64_t>(list, out, room)
                        : held == DType::kFloat32 ? DecodeList<float>(list, out, room)
                        : held == DType::kString  ? DecodeList<std::string>(list, out, room)
                                                  : kMalformed;
  if (count == kMalformed) return Invalid("it is malformed");
  return count;
}

}  // namespace

bool WireReader::NextOfAnyForm(uint64_t& tag, std::string_view& value) {
  failed_ = true;
  if (!ReadVarint(at_, end_, tag)) return false;
  uint64_t size = 0;
  switch (tag & 7) {
    case kVarint: {
      const char* after = at_;
      if (!ReadVarint(after, end_, size)) return false;
      size = after - at_;
      break;
    }
    case kDelimited:
      if (!ReadVarint(at_, end_, size)) return false;
      break;
    case kFixed32:
      size = sizeof(uint32_t);
      break;
    case kFixed64:
      size = sizeof(uint64_t);
      break;
    default:
      return false;
  }
  if (size > static_cast<uint64_t>(end_ - at_)) return false;
  value = {at_, size};
  at_ += size;
  failed_ = false;
  return true;
}

absl::StatusOr<int64_t> DecodeFeature(std::string_view feature, Tensor& out, int64_t offset, int64_t room) {
  const DType dtype = out.dtype();
  void* first = dtype == DType::kInt64     ? static_cast<void*>(out.mutable_data<int64_t>() + offset)
                : dtype == DType::kFloat32 ? static_cast<void*>(out.mutable_data<float>() + offset)
                                           : out.mutable_data<std::string>() + offset;
  return Decode(feature, dtype, first, room);
}

absl::StatusOr<int64_t> CountFeature(std::string_view feature, DType dtype) {
  return Decode(feature, dtype, nullptr, 0);
}

}  // namespace runnel
