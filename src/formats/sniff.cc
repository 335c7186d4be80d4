#include "formats/sniff.h"

#include <unicode/ucnv.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <array>

#include "core/allocator.h"
#include "core/files.h"
#include "core/status.h"

namespace runnel {
namespace {

using namespace std::string_view_literals;

struct Magic {
  size_t offset;
  std::string_view bytes;
  std::string_view description;
};

constexpr std::string_view kWebPage = "a web page; the download probably failed";
constexpr std::array kMagics = {
    Magic{0, "version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the real file"},
    Magic{0, "\x89HDF\r\n", "an HDF5 file; load it in Keras and call model.export() for a SavedModel"},
    Magic{0, "PK\x03\x04", "a zip archive; unpack it, or for a .keras file call model.export() in Keras"},
    Magic{0, "\x1f\x8b", "a gzip archive; unpack it first"},
    Magic{257, "ustar", "a tar archive; unpack it first"},
    Magic{4, "TFL3", "a TensorFlow Lite model; use the SavedModel that it was converted from"},
    Magic{0, "\x93NUMPY", "a NumPy array"},
    Magic{0, "\x89PNG", "a PNG image"},
    Magic{0, "\xff\xd8\xff", "a JPEG image"},
    Magic{0, "<!DOCTYPE", kWebPage},
    Magic{0, "<!doctype", kWebPage},
    Magic{0, "<html", kWebPage},
    Magic{0, "model_checkpoint_path:", "a list of checkpoints; give the .meta file of one"},
};

}  // namespace

absl::Status DecodeMarkedText(std::string& bytes, const Allocator* budget) {
  const auto size = static_cast<int32_t>(std::min<size_t>(bytes.size(), INT32_MAX));
  UErrorCode error = U_ZERO_ERROR;
  int32_t mark = 0;
  const char* encoding = ucnv_detectUnicodeSignature(bytes.data(), size, &mark, &error);
  bytes.erase(0, mark);
  if (encoding == nullptr || encoding == "UTF-8"sv) return absl::OkStatus();
  if (size == INT32_MAX) return Exhausted("text in ", encoding, " must be under 2 GB; save it as UTF-8");
  if (budget != nullptr) RETURN_IF_ERROR(budget->CheckRoom(2 * bytes.size()));
  const icu::UnicodeString text(bytes.data(), size - mark, encoding);
  if (text.isBogus() != 0) return Exhausted("there is no memory to decode its ", encoding);
  bytes.clear();
  text.toUTF8String(bytes);
  return absl::OkStatus();
}

bool LooksLikeText(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 4096);
  return std::none_of(start.begin(), start.end(),
                      [](unsigned char letter) { return letter < '\t' || (letter > '\r' && letter < ' '); });
}

std::optional<std::string_view> DescribeForeignFile(std::string_view bytes) {
  if (bytes.empty()) return "empty";
  for (const Magic& magic : kMagics) {
    if (bytes.size() > magic.offset && bytes.substr(magic.offset).starts_with(magic.bytes)) {
      return magic.description;
    }
  }
  if (bytes.ends_with("\x57\xfb\x80\x8b\x24\x75\x47\xdb"sv)) {
    return "a checkpoint, which holds weights but no graph; give the SavedModel or .meta file";
  }
  return std::nullopt;
}

std::optional<std::string_view> DescribeForeignFile(const InputFile& file) {
  std::array<char, 512> start{};
  const absl::StatusOr<size_t> count = file.Read(0, start);
  return count.ok() ? DescribeForeignFile(std::string_view(start.data(), *count)) : std::nullopt;
}

}  // namespace runnel
