#include "runnel/feeds.h"

#include <cstring>
#include <filesystem>
#include <map>
#include <random>

#include "absl/strings/ascii.h"
#include "api/examples.h"
#include "core/allocator.h"
#include "core/dtypes.h"
#include "core/files.h"
#include "core/shapes.h"
#include "core/status.h"
#include "core/storage.h"
#include "formats/csv_feed.h"
#include "formats/json_feed.h"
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

// How many values each row of a table must have for an input of that shape.
int64_t RowWidthOf(const Shape& declared) {
  if (!declared.has_rank()) return Shape::kUnknown;
  return declared.rank() <= 1 ? 1 : SubShape(declared, 1).num_elements();
}

absl::StatusOr<Tensor> FromRawElements(std::string_view bytes, const TensorInfo& input,
                                       Allocator& allocator) {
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
  ASSIGN_OR_RETURN(
      Tensor tensor,
      TensorStorage::Allocate(&allocator, input.dtype == DType::kBool ? DType::kUInt8 : input.dtype, shape));
  std::memcpy(tensor.mutable_bytes().data(), bytes.data(), bytes.size());
  return tensor;
}

// What "@PATH:PART" asks for. The part is an array of an archive, a column of a table, or "header=yes|no".
struct FileFeed {
  static FileFeed Parse(std::string_view value, const TensorInfo& input) {
    FileFeed feed{.path = std::string(value.substr(1)), .input = input};
    const std::string lower = absl::AsciiStrToLower(feed.path);
    for (const std::string_view suffix : {".npz:", ".csv:", ".tsv:", ".txt:", ":header="}) {
      const size_t found = lower.find(suffix);
      if (found == std::string::npos || FileSystem().Exists(feed.path)) continue;
      const size_t colon = found + suffix.find(':');
      feed.part = feed.path.substr(colon + 1);
      feed.path.resize(colon);
      break;
    }
    if (feed.part == "header=yes" || feed.part == "header=no")
      feed.has_header = std::exchange(feed.part, "") == "header=yes";
    return feed;
  }

  const std::string& name() const { return part.empty() ? input.name : part; }

  std::string path;
  std::string part = {};
  std::optional<bool> has_header = {};
  TensorInfo input;
  size_t position = 0;  // Among all the feeds.
};

// One file, and the feeds that read it. They agree on `has_header`.
class FeedFile {
 public:
  FeedFile(const std::vector<FileFeed>& feeds, Allocator& allocator)
      : feeds_(feeds),
        allocator_(allocator),
        path_(feeds[0].path),
        suffix_(absl::AsciiStrToLower(std::filesystem::path(path_).extension().native())) {}

  // Sets each feed's place in `tensors`.
  absl::Status Read(std::vector<Tensor>& tensors) {
    std::error_code no_size;
    const uintmax_t size = std::filesystem::file_size(path_, no_size);
    RETURN_IF_ERROR(Within(path_, allocator_.CheckRoom(no_size ? 0 : size)));
    ASSIGN_OR_RETURN(bytes_, FileSystem().Read(path_));
    return Within(path_, Parse(tensors));
  }

 private:
  bool is_table(const FileFeed& feed) const {
    return suffix_ == ".csv" || suffix_ == ".tsv" || feed.has_header ||
           (suffix_ == ".txt" && !feed.part.empty());
  }

  absl::Status Parse(std::vector<Tensor>& tensors) {
    std::vector<const FileFeed*> of_text;
    for (const FileFeed& feed : feeds_) {
      ASSIGN_OR_RETURN(tensors[feed.position], FromBinary(feed));
      if (!tensors[feed.position].has_value()) of_text.push_back(&feed);
    }
    if (of_text.empty()) return absl::OkStatus();
    Reservation text;
    RETURN_IF_ERROR(text.Add(allocator_, bytes_.size()));
    RETURN_IF_ERROR(DecodeMarkedText(bytes_, &allocator_));
    if (!LooksLikeText(bytes_))
      return Invalid("not .npy, .npz, or JSON or CSV in UTF-8; raw elements need the suffix .bin");
    // R starts a table with a quote, which would be the JSON of no numbers.
    const bool is_json =
        suffix_ == ".json" || (!is_table(*of_text[0]) && LooksLikeJson(bytes_) && !bytes_.starts_with('"'));
    return is_json ? ParseJson(of_text, tensors) : ParseTable(of_text, tensors);
  }

  // No value if the file is to be parsed as text.
  absl::StatusOr<Tensor> FromBinary(const FileFeed& feed) {
    const TensorInfo& input = feed.input;
    const bool is_numpy = suffix_ == ".npy" || suffix_ == ".npz";
    if (bytes_.starts_with(kNpyMagic)) return TensorFromNpy(bytes_, allocator_);
    if (input.dtype == DType::kString && !is_table(feed) && !is_numpy && suffix_ != ".json")
      return OneString(feeds_.size() == 1 ? std::move(bytes_) : bytes_, input);
    if (suffix_ == ".bin" || suffix_ == ".raw") return FromRawElements(bytes_, input, allocator_);
    if (bytes_.starts_with(kZipMagic))
      return TensorFromNpz(bytes_, feed.name(), /*or_only=*/feed.part.empty(), allocator_);
    if (const std::optional<std::string_view> other = DescribeForeignFile(bytes_)) {
      return Invalid("the model expects ", input.dtype, input.shape, ", but the file is ", *other);
    }
    if (is_numpy) return Invalid("not a ", suffix_, " file");
    return Tensor();
  }

  absl::Status ParseJson(const std::vector<const FileFeed*>& feeds, std::vector<Tensor>& tensors) {
    std::map<DType, Tensor> parsed;
    for (const FileFeed* feed : feeds) {
      Tensor& tensor = parsed[feed->input.dtype];
      if (!tensor.has_value()) {
        ASSIGN_OR_RETURN(tensor, TensorFromJson(bytes_, feed->input.dtype, &allocator_));
      }
      tensors[feed->position] = tensor;
    }
    return absl::OkStatus();
  }

  absl::Status ParseTable(const std::vector<const FileFeed*>& feeds, std::vector<Tensor>& tensors) {
    std::vector<CsvInput> inputs;
    inputs.reserve(feeds.size());
    for (const FileFeed* feed : feeds) {
      const Shape& shape = feed->input.shape;
      inputs.push_back({feed->name(), feed->input.dtype, RowWidthOf(shape), !feed->part.empty(),
                        shape.rank() == 1 ? shape[0] : Shape::kUnknown});
    }
    const CsvOptions options{suffix_ == ".tsv" ? '\t' : ',', feeds[0]->has_header};
    ASSIGN_OR_RETURN(const std::vector<Tensor> tables, TensorsFromCsv(bytes_, options, inputs, allocator_));
    for (size_t i = 0; i < feeds.size(); ++i)
      tensors[feeds[i]->position] = FitTable(tables[i], feeds[i]->input.shape);
    return absl::OkStatus();
  }

  const std::vector<FileFeed>& feeds_;
  Allocator& allocator_;
  const std::string& path_;
  const std::string suffix_;
  std::string bytes_;
};

absl::StatusOr<Tensor> FromArgument(std::string_view text, const TensorInfo& input) {
  if (input.dtype == DType::kString && !LooksLikeJson(text)) return OneString(std::string(text), input);
  absl::StatusOr<Tensor> tensor = TensorFromJson(text, input.dtype);
  if (!tensor.ok() && FileSystem().Exists(std::string(text)))
    return Invalid("to read that file, write @", text);
  return tensor;
}

absl::StatusOr<std::vector<Tensor>> ReadFeeds(std::span<const Feed> feeds, Allocator& allocator) {
  const auto of_input = [](const TensorInfo& input, const absl::Status& status) {
    return Within(Cat("input ", input.name), status);
  };
  std::vector<Tensor> tensors(feeds.size());
  std::map<std::pair<std::string, std::optional<bool>>, std::vector<FileFeed>> by_file;
  for (size_t i = 0; i < feeds.size(); ++i) {
    // Where the graph does not say, a file that has a dtype keeps it and plain numbers are float32.
    TensorInfo typed = feeds[i].input;
    if (typed.dtype == DType::kInvalid) typed.dtype = DType::kFloat32;
    const absl::StatusOr<std::optional<Tensor>> examples =
        ReadExampleFeed(feeds[i].value, typed, allocator.budget());
    RETURN_IF_ERROR(of_input(typed, examples.status()));
    if (*examples) {
      tensors[i] = **examples;
    } else if (feeds[i].value.starts_with('@')) {
      FileFeed feed = FileFeed::Parse(feeds[i].value, typed);
      feed.position = i;
      by_file[{feed.path, feed.has_header}].push_back(feed);
    } else {
      absl::StatusOr<Tensor> tensor = FromArgument(feeds[i].value, typed);
      RETURN_IF_ERROR(of_input(typed, tensor.status()));
      tensors[i] = *std::move(tensor);
    }
  }
  for (const auto& [file, readers] : by_file) {
    const absl::Status status = FeedFile(readers, allocator).Read(tensors);
    RETURN_IF_ERROR(readers.size() == 1 ? of_input(readers[0].input, status) : status);
  }
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].input.dtype == DType::kInvalid) continue;
    absl::StatusOr<Tensor> converted = ConvertTensor(tensors[i], feeds[i].input.dtype, &allocator);
    RETURN_IF_ERROR(of_input(feeds[i].input, converted.status()));
    tensors[i] = *std::move(converted);
  }
  return tensors;
}

}  // namespace

FeedReader::FeedReader(int64_t max_memory) : allocator_(Allocator::Create(max_memory)) {}
FeedReader::~FeedReader() = default;

absl::StatusOr<Tensor> FeedReader::Read(std::string_view value, const TensorInfo& input) const {
  ASSIGN_OR_RETURN(const std::vector<Tensor> tensors, ReadAll(std::array{Feed{value, input}}));
  return tensors[0];
}

absl::StatusOr<std::vector<Tensor>> FeedReader::ReadAll(std::span<const Feed> feeds) const {
  return Catching([&] { return ReadFeeds(feeds, *allocator_); });
}

absl::StatusOr<Tensor> FeedReader::Random(const TensorInfo& input) const {
  if (!input.shape.has_rank() || kHandles.contains(input.dtype)) {
    return Invalid("the model says only that it is ", input.dtype, input.shape, ", so it must be fed");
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
