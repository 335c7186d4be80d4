#include "formats/npy.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/dtypes.h"
#include "core/files.h"
#include "core/limits.h"
#include "core/shapes.h"
#include "core/storage.h"
#include "formats/byte_reader.h"
#include "formats/numbers.h"
#include "formats/utf8.h"

namespace runnel {
namespace {

struct Kind {
  char letter;
  DType dtype;
};
constexpr std::array<Kind, 14> kKinds = {{{'b', DType::kBool},
                                          {'i', DType::kInt8},
                                          {'i', DType::kInt16},
                                          {'i', DType::kInt32},
                                          {'i', DType::kInt64},
                                          {'u', DType::kUInt8},
                                          {'u', DType::kUInt16},
                                          {'u', DType::kUInt32},
                                          {'u', DType::kUInt64},
                                          {'f', DType::kFloat16},
                                          {'f', DType::kFloat32},
                                          {'f', DType::kFloat64},
                                          {'c', DType::kComplex64},
                                          {'c', DType::kComplex128}}};

absl::Status ParseType(const std::string& text, NpyLayout& header) {
  char order = 0;
  char letter = 0;
  std::string width;
  if (!RE2::PartialMatch(text, R"(['"]descr['"]\s*:\s*['"]([<>|=])(\w)(\d{0,9}))", &order, &letter, &width)) {
    return Invalid("the array has named fields, or a damaged header; save one plain array");
  }
  if (letter == 'O') return Invalid("the array holds pickled Python objects; save it as array.astype(str)");
  if (!absl::SimpleAtoi(width, &header.item_size)) return DataLoss("the header's dtype is damaged");
  header.big_endian = order == '>';
  header.is_utf32 = letter == 'U';
  if (letter == 'S' || letter == 'U') header.dtype = DType::kString;
  // What NumPy writes for the bfloat16 of the ml_dtypes package.
  if (letter == 'V' && header.item_size == 2) header.dtype = DType::kBFloat16;
  for (const Kind& kind : kKinds) {
    if (kind.letter == letter && ElementSize(kind.dtype) == header.item_size) header.dtype = kind.dtype;
  }
  if (header.dtype == DType::kInvalid) return Invalid("no tensor has NumPy's dtype '", letter, width, "'");
  if (header.is_utf32) header.item_size *= sizeof(uint32_t);
  return absl::OkStatus();
}

std::string FromFortranOrder(std::string_view data, const NpyLayout& header) {
  const Shape& shape = header.shape;
  const Dims strides = RowMajorStrides(shape);
  std::string reordered(data.size(), '\0');
  Dims index(shape.rank(), 0);
  int64_t target = 0;
  for (size_t offset = 0; offset < data.size(); offset += header.item_size) {
    data.copy(&reordered[target * header.item_size], header.item_size, offset);
    for (int axis = 0; axis < shape.rank(); ++axis) {
      target += strides[axis];
      if (++index[axis] < shape[axis]) break;
      target -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
  return reordered;
}

std::string WithBytesReversed(std::string_view data, size_t width) {
  std::string swapped(data);
  for (size_t offset = 0; offset < data.size(); offset += width) {
    std::reverse(&swapped[offset], &swapped[offset] + width);
  }
  return swapped;
}

absl::StatusOr<std::string> Utf8FromUtf32(std::string_view item) {
  std::string text(item.size(), '\0');
  size_t length = 0;
  for (ByteReader reader(item); !reader.empty();) {
    const auto letter = reader.Fixed<uint32_t>();
    if (letter > 0x10ffff) return DataLoss(letter, " is not a Unicode code point");
    U8_APPEND_UNSAFE(text.data(), length, letter);
  }
  text.resize(length);
  return text;
}

absl::Status ReadStrings(std::string_view data, const NpyLayout& header, Tensor& tensor) {
  ByteReader reader(data);
  for (std::string& text : tensor.mutable_values<std::string>()) {
    const std::string_view item = reader.Bytes(header.item_size);
    ASSIGN_OR_RETURN(text, header.is_utf32 ? Utf8FromUtf32(item) : std::string(item));
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return TensorStorage::CountCharacters(tensor);
}

std::string HeaderFor(const std::string& type, const Shape& shape) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kPrefixSize = kNpyMagic.size() + 4;
  std::string text = Cat("{'descr': '", type, "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : shape) text += Cat(size, ", ");
  text += "), }";
  // The header's length depends on neither the first size nor the type, so it can be rewritten in place.
  constexpr size_t kMostDigits = 20;
  text.append(2 * kMostDigits - type.size() - (shape.rank() > 0 ? Cat(shape[0]).size() : 0), ' ');
  text.append(kAlignment - 1 - (kPrefixSize + text.size()) % kAlignment, ' ');
  text += '\n';
  std::string header(kNpyMagic);
  AppendFixed<uint16_t>(header, 1);  // Version 1.0.
  AppendFixed<uint16_t>(header, text.size());
  return header + text;
}

}  // namespace

absl::StatusOr<NpyLayout> NpyLayout::Read(ByteReader& reader) {
  if (reader.Bytes(kNpyMagic.size()) != kNpyMagic) return Invalid("not a .npy file");
  const int version = reader.Fixed<uint16_t>() & 0xff;
  const std::string text(reader.Bytes(version == 1 ? reader.Fixed<uint16_t>() : reader.Fixed<uint32_t>()));
  if (!reader.ok()) return DataLoss("the file is cut short within its header");

  NpyLayout header;
  RETURN_IF_ERROR(ParseType(text, header));
  header.fortran_order = RE2::PartialMatch(text, R"(['"]fortran_order['"]\s*:\s*True)");
  std::string sizes;
  if (!RE2::PartialMatch(text, R"(['"]shape['"]\s*:\s*\(([^)]*)\))", &sizes)) {
    return DataLoss("the header has no shape");
  }
  // Python 2 wrote "3L".
  for (const absl::string_view word : absl::StrSplit(sizes, absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    int64_t size = 0;
    if (!absl::SimpleAtoi(word, &size) || size < 0 || header.shape.rank() == kMaxRank) {
      return DataLoss("the header's shape is damaged");
    }
    header.shape.push_back(size);
  }
  return header;
}

absl::StatusOr<size_t> NpyTextWidth(const Tensor& tensor) {
  size_t width = 1;
  for (int64_t i = 0; tensor.dtype() == DType::kString && i < tensor.size(); ++i) {
    const std::string& text = tensor.data<std::string>()[i];
    if (text.ends_with('\0'))
      return Invalid("string ", i,
                     " ends in a zero byte, which a .npy file cannot hold; print it as JSON instead");
    width = std::max(width, text.size());
  }
  return width;
}

absl::Status AppendNpyElements(const Tensor& tensor, size_t text_width, OutputFile& file) {
  if (tensor.dtype() != DType::kString) {
    return file.Append({reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()});
  }
  for (std::string text : tensor.values<std::string>()) {
    text.resize(text_width);
    RETURN_IF_ERROR(file.Append(text));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> NpyHeader(DType dtype, const Shape& shape, size_t text_width) {
  if (dtype == DType::kString) return HeaderFor(Cat("|S", text_width), shape);
  for (const Kind& kind : kKinds) {
    if (kind.dtype != dtype) continue;
    const size_t width = ElementSize(dtype);
    return HeaderFor(Cat(width == 1 ? '|' : '<', kind.letter, width), shape);
  }
  return Invalid("a ", dtype, " has no values to write");
}

absl::StatusOr<Tensor> TensorFromNpy(std::string_view bytes, Allocator& allocator) {
  ByteReader reader(bytes);
  ASSIGN_OR_RETURN(const NpyLayout header, NpyLayout::Read(reader));
  return TensorFromNpy(header, reader.rest(), allocator);
}

absl::StatusOr<Tensor> TensorFromNpy(const NpyLayout& header, std::string_view elements,
                                     Allocator& allocator) {
  ByteReader reader(elements);
  const int64_t size = MultiplyDims(header.shape.num_elements(), header.item_size);
  if (size > reader.rest().size()) {
    return DataLoss("the file is cut short: ", header.dtype, header.shape, " takes ", size, " bytes, but ",
                    reader.rest().size(), " follow the header");
  }
  ASSIGN_OR_RETURN(Tensor tensor, TensorStorage::Allocate(&allocator, header.dtype, header.shape));
  std::string_view data = reader.Bytes(size);
  if (data.empty()) return tensor;

  std::string mended;
  if (header.fortran_order) data = mended = FromFortranOrder(data, header);
  const bool is_text = header.dtype == DType::kString;
  if (header.big_endian && (header.is_utf32 || !is_text)) {
    data = mended =
        WithBytesReversed(data, is_text ? sizeof(uint32_t) : ElementSize(RealPartOf(header.dtype)));
  }
  if (is_text) {
    RETURN_IF_ERROR(ReadStrings(data, header, tensor));
  } else if (header.dtype == DType::kBool) {
    std::transform(data.begin(), data.end(), tensor.mutable_data<bool>(),
                   [](char byte) { return byte != 0; });
  } else {
    std::memcpy(tensor.mutable_bytes().data(), data.data(), data.size());
  }
  return tensor;
}

absl::StatusOr<std::unique_ptr<OutputFile>> DraftNpy(const std::string& path, const Tensor& tensor) {
  ASSIGN_OR_RETURN(const Tensor array, ConvertTensor(tensor, NpyDTypeFor(tensor.dtype())));
  ASSIGN_OR_RETURN(const size_t width, NpyTextWidth(array));
  ASSIGN_OR_RETURN(const std::string header, NpyHeader(array.dtype(), array.shape(), width));
  ASSIGN_OR_RETURN(std::unique_ptr<OutputFile> file, FileSystem().Create(path));
  RETURN_IF_ERROR(file->Append(header));
  RETURN_IF_ERROR(AppendNpyElements(array, width, *file));
  RETURN_IF_ERROR(file->Close());
  return file;
}

}  // namespace runnel
