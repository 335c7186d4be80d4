#include "formats/feed.h"

#include <cstring>
#include <filesystem>
#include <random>

#include "absl/strings/ascii.h"
#include "core/dtypes.h"
#include "core/files.h"
#include "core/shapes.h"
#include "core/storage.h"
#include "formats/csv_feed.h"
#include "formats/json_tensor.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/numbers.h"
#include "formats/sniff.h"

namespace runnel {
namespace {

bool LooksLikeJson(std::string_view text) {
  const size_t start = text.find_first_not_of(" \t\r\n");
  return start != std::string_view::npos &&
         std::string_view("[{\"").find(text[start]) != std::string_view::npos;
}

// One string, with as many axes as the input has.
Tensor OneString(std::string text, const TensorInfo& input) {
  const Dims ones(std::max(input.shape.rank(), 0), 1);
  return Tensor::Scalar(std::move(text)).View(Shape(ones));
}

// Gives a table the input's rank, where it is plain how: a row is an item of the batch, or else the table is.
Tensor FitTable(const Tensor& table, const Shape& declared) {
  const int64_t rows = table.dim(0);
  const int64_t columns = table.dim(1);
  if (declared.rank() == 0 && table.size() == 1) return table.View({});
  if (declared.rank() == 1 && (rows == 1 || columns == 1)) return table.View({table.size()});
  if (declared.rank() <= 2) return table;
  const Shape item = SubShape(declared, 1);
  if (item.num_elements() == columns) return table.View(Concatenate({rows}, item));
  if (Compatible(item[0], rows) && SubShape(item, 1).num_elements() == columns) {
    return table.View(Concatenate({1, rows}, SubShape(item, 1)));
  }
  return table;
}

absl::StatusOr<Tensor> FromRawElements(std::string_view bytes, const TensorInfo& input) {
  const auto misfit = [&] {
    return Invalid(bytes.size(), " raw bytes do not make one ", input.dtype, input.shape,
                   "; a .npy file has its shape");
  };
  if (!kPlain.contains(input.dtype)) return misfit();
  const auto width = static_cast<int64_t>(ElementSize(input.dtype));
  Shape shape = input.shape;
  if (const auto* open = std::find(shape.begin(), shape.end(), Shape::kUnknown); open != shape.end()) {
    const int axis = static_cast<int>(open - shape.begin());
    shape[axis] = 1;
    if (shape.num_elements() > 0) shape[axis] = std::ssize(bytes) / width / shape.num_elements();
  }
  if (MultiplyDims(shape.num_elements(), width) != std::ssize(bytes)) return misfit();
  ASSIGN_OR_RETURN(Tensor tensor,
                   Tensor::Zeros(input.dtype == DType::kBool ? DType::kUInt8 : input.dtype, shape));
  std::memcpy(tensor.mutable_bytes().data(), bytes.data(), bytes.size());
  return tensor;
}

// `part` is what followed the path after a colon: an array of an archive, or a column of a table.
absl::StatusOr<Tensor> FromFile(std::string bytes, const std::string& suffix, std::string_view part,
                                const TensorInfo& input, Allocator& allocator) {
  const bool is_table = suffix == ".csv" || suffix == ".tsv";
  const bool is_known = is_table || suffix == ".json" || suffix == ".npy" || suffix == ".npz";
  const std::string_view name = part.empty() ? input.name : part;
  if (!is_known && input.dtype == DType::kString && !bytes.starts_with(kNpyMagic))
    return OneString(std::move(bytes), input);
  if (bytes.starts_with(kNpyMagic)) return TensorFromNpy(bytes, allocator);
  if (suffix == ".bin" || suffix == ".raw") return FromRawElements(bytes, input);
  if (bytes.starts_with(kZipMagic)) return TensorFromNpz(bytes, name, /*or_only=*/part.empty(), allocator);
  if (const std::optional<std::string_view> other = DescribeForeignFile(bytes)) {
    return Invalid("the model expects ", input.dtype, input.shape, ", but the file is ", *other);
  }
  if (suffix == ".npy" || suffix == ".npz") return Invalid("not a ", suffix, " file");
  if (std::optional<std::string> decoded = DecodeMarkedText(bytes)) bytes = *std::move(decoded);
  if (!LooksLikeText(bytes))
    return Invalid("not .npy, .npz, or JSON or CSV in UTF-8; raw elements need the suffix .bin");
  if (suffix == ".json" || (!is_table && LooksLikeJson(bytes))) return TensorFromJson(bytes, input.dtype);
  ASSIGN_OR_RETURN(const Tensor table, TensorFromCsv(bytes, input.dtype, name, /*required=*/!part.empty()));
  return FitTable(table, input.shape);
}

absl::StatusOr<Tensor> FromPath(std::string path, const TensorInfo& input, Allocator& allocator) {
  const FileSystem files;
  std::string part;
  for (const std::string_view suffix : {".npz:", ".csv:", ".tsv:"}) {
    const size_t found = path.find(suffix);
    if (found == std::string::npos || files.Exists(path)) continue;
    part = path.substr(found + suffix.size());
    path.resize(found + suffix.size() - 1);
  }
  ASSIGN_OR_RETURN(std::string bytes, files.Read(path));
  const std::string suffix = absl::AsciiStrToLower(std::filesystem::path(path).extension().native());
  absl::StatusOr<Tensor> tensor = FromFile(std::move(bytes), suffix, part, input, allocator);
  return tensor.ok() ? tensor : Within(path, tensor.status());
}

absl::StatusOr<Tensor> FromArgument(std::string_view text, const TensorInfo& input) {
  if (input.dtype == DType::kString && !LooksLikeJson(text)) return OneString(std::string(text), input);
  absl::StatusOr<Tensor> tensor = TensorFromJson(text, input.dtype);
  if (!tensor.ok() && FileSystem().Exists(std::string(text)))
    return Invalid("to read that file, write @", text);
  return tensor;
}

}  // namespace

FeedReader::FeedReader(int64_t max_memory) : allocator_(Allocator::Create(max_memory)) {}
FeedReader::~FeedReader() = default;

absl::StatusOr<Tensor> FeedReader::Read(std::string_view value, const TensorInfo& input) const {
  // Where the graph does not say, a file that has a dtype keeps it and plain numbers are float32.
  TensorInfo typed = input;
  if (input.dtype == DType::kInvalid) typed.dtype = DType::kFloat32;
  ASSIGN_OR_RETURN(const Tensor tensor, value.starts_with('@')
                                            ? FromPath(std::string(value.substr(1)), typed, *allocator_)
                                            : FromArgument(value, typed));
  return input.dtype == DType::kInvalid ? tensor : ConvertTensor(tensor, input.dtype, allocator_.get());
}

absl::StatusOr<Tensor> FeedReader::Random(const TensorInfo& input) const {
  if (!input.shape.has_rank() || kHandles.contains(input.dtype)) {
    return Invalid("the model says only that it is ", input.dtype, input.shape, ", so it needs a --feed");
  }
  Shape shape;
  for (const int64_t size : input.shape) shape.push_back(Known(size) ? size : 1);
  ASSIGN_OR_RETURN(Tensor tensor, TensorStorage::Zeros(allocator_.get(), input.dtype, shape));
  std::mt19937 random;
  std::uniform_real_distribution<float> unit;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (input.dtype == DType::kString) {
      tensor.mutable_data<std::string>()[i] = Cat("word", random() % 100);
    } else if (kDifferentiable.contains(input.dtype)) {
      RETURN_IF_ERROR(StoreNumber(tensor, i, unit(random)));
    } else {
      RETURN_IF_ERROR(StoreNumber(tensor, i, random() % 2));
    }
  }
  return tensor;
}

}  // namespace runnel
