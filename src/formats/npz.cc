#include "formats/npz.h"

#include <zlib.h>

#include <algorithm>
#include <climits>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"
#include "formats/byte_reader.h"
#include "formats/npy.h"

namespace runnel {
namespace {

struct Member {
  std::string_view name;
  int method = 0;
  uint32_t crc = 0;
  uint64_t stored_size = 0;
  uint64_t size = 0;
  uint64_t offset = 0;
};

absl::Status Damaged() { return DataLoss("the archive is cut short or damaged"); }

// A field that is too small for its value is all ones, and the value is in the Zip64 extension.
void ReadLargeFields(ByteReader extensions, Member& member) {
  constexpr uint16_t kZip64 = 1;
  while (!extensions.empty()) {
    const auto kind = extensions.Fixed<uint16_t>();
    ByteReader values(extensions.Bytes(extensions.Fixed<uint16_t>()));
    for (uint64_t* field : {&member.size, &member.stored_size, &member.offset}) {
      if (kind == kZip64 && *field == UINT32_MAX) *field = values.Fixed<uint64_t>();
    }
  }
}

absl::StatusOr<std::vector<Member>> ReadDirectory(std::string_view bytes) {
  const size_t end = bytes.rfind("PK\x05\x06");
  if (end == std::string_view::npos) return Damaged();
  ByteReader record(bytes.substr(end));
  record.Bytes(16);
  uint64_t start = record.Fixed<uint32_t>();
  if (start == UINT32_MAX) {
    record = ByteReader(bytes.substr(std::min(bytes.rfind("PK\x06\x06", end), end)));
    record.Bytes(48);
    start = record.Fixed<uint64_t>();
  }
  ByteReader reader(bytes);
  reader.Bytes(start);
  std::vector<Member> members;
  while (reader.Bytes(4) == "PK\x01\x02") {
    Member& member = members.emplace_back();
    reader.Bytes(6);  // Versions and flags.
    member.method = reader.Fixed<uint16_t>();
    reader.Bytes(4);  // The time.
    member.crc = reader.Fixed<uint32_t>();
    member.stored_size = reader.Fixed<uint32_t>();
    member.size = reader.Fixed<uint32_t>();
    const auto name_size = reader.Fixed<uint16_t>();
    const auto extensions_size = reader.Fixed<uint16_t>();
    const auto comment_size = reader.Fixed<uint16_t>();
    reader.Bytes(8);  // The disk and attributes.
    member.offset = reader.Fixed<uint32_t>();
    member.name = reader.Bytes(name_size);
    if (member.name.ends_with(".npy")) member.name.remove_suffix(4);
    ReadLargeFields(ByteReader(reader.Bytes(extensions_size)), member);
    reader.Bytes(comment_size);
  }
  if (!record.ok() || !reader.ok() || members.empty()) return Damaged();
  return members;
}

absl::StatusOr<std::string> Inflate(std::string_view stored, uint64_t size) {
  constexpr uint64_t kMaxExpansion = 1032;  // Deflate's own.
  if (size / kMaxExpansion > stored.size()) return Damaged();
  if (std::max<uint64_t>(size, stored.size()) > UINT_MAX) {
    return Exhausted("a compressed array may take 4 GB at most; save it with numpy.save");
  }
  std::string bytes(size, '\0');
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(stored.data())),
                  .avail_in = static_cast<uInt>(stored.size()),
                  .next_out = reinterpret_cast<Bytef*>(bytes.data()),
                  .avail_out = static_cast<uInt>(size)};
  const bool whole = inflateInit2(&stream, -MAX_WBITS) == Z_OK && inflate(&stream, Z_FINISH) == Z_STREAM_END;
  inflateEnd(&stream);
  if (!whole) return Damaged();
  return bytes;
}

absl::StatusOr<Tensor> ReadMember(std::string_view bytes, const Member& member, Allocator& allocator) {
  ByteReader reader(bytes);
  reader.Bytes(member.offset);
  reader.Bytes(26);  // What the directory has already said.
  const auto name_size = reader.Fixed<uint16_t>();
  reader.Bytes(name_size + reader.Fixed<uint16_t>());
  std::string_view contents = reader.Bytes(member.stored_size);
  if (!reader.ok()) return Damaged();
  const size_t inflated_size = member.method == 0 ? 0 : member.size;
  RETURN_IF_ERROR(allocator.Charge(inflated_size));
  const absl::Cleanup refund = [&] { allocator.Refund(inflated_size); };
  std::string inflated;
  if (member.method != 0) {
    ASSIGN_OR_RETURN(inflated, Inflate(contents, inflated_size));
    contents = inflated;
  }
  if (crc32_z(0, reinterpret_cast<const Bytef*>(contents.data()), contents.size()) != member.crc)
    return Damaged();
  return TensorFromNpy(contents, allocator);
}

}  // namespace

absl::StatusOr<Tensor> TensorFromNpz(std::string_view bytes, std::string_view name, bool or_only,
                                     Allocator& allocator) {
  ASSIGN_OR_RETURN(const std::vector<Member> members, ReadDirectory(bytes));
  std::string names;
  for (const Member& member : members) {
    if (member.name == name || (or_only && members.size() == 1)) return ReadMember(bytes, member, allocator);
    names += Cat(names.empty() ? "" : ", ", member.name);
  }
  return NotFound("there is no array ", name, " among ", names, "; choose one as FILE.npz:", members[0].name);
}

}  // namespace runnel
