// NumPy's arrays, whose first axis counts the rows.
#include <algorithm>

#include "core/elements.h"
#include "core/status.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "rows/formats.h"

namespace runnel::rows {
namespace {

class ArrayReader final : public Reader {
 public:
  ArrayReader(Source source, Allocator& allocator) : source_(std::move(source)), allocator_(allocator) {
    traits_ = {.unit = "row", .is_typed = true};
  }

  absl::Status Start() {
    ASSIGN_OR_RETURN(const std::string_view start, source_.stream().Peek(kZipMagic.size()));
    columns_ = {""};
    if (!start.starts_with(kZipMagic)) return absl::OkStatus();
    archive_ = &source_.file();
    if (!source_.is_plain_file()) {
      // An archive's directory is at its end.
      ASSIGN_OR_RETURN(const std::string_view whole, source_.stream().Peek(INT64_MAX));
      archive_ = (held_ = InputFile::InMemory(source_.file().path(), whole, nullptr)).get();
    }
    ASSIGN_OR_RETURN(columns_, ListNpz(*archive_));
    return absl::OkStatus();
  }

  absl::Status Select(const std::vector<int>& used, const std::vector<int>& /*numeric*/) override {
    for (const int column : used) {
      const absl::Status status = Open(arrays_.emplace_back(Array{column}));
      RETURN_IF_ERROR(archive_ != nullptr ? Within(Cat("array ", columns_[column]), status) : status);
      const int64_t rows = arrays_.back().layout.shape[0];
      if (column != used[0] && rows != rows_)
        return Invalid("array ", columns_[used[0]], " has ", rows_, " rows, but ", columns_[column], " has ",
                       rows);
      rows_ = rows;
      row_bytes_ = AddDims(row_bytes_, arrays_.back().row_bytes);
    }
    return absl::OkStatus();
  }

  absl::Status Read(ReadLimits limits, std::vector<Record>& records) override {
    first_ = done_;
    const int64_t count =
        std::min({limits.records, CeilDiv(limits.bytes, std::max<int64_t>(row_bytes_, 1)), rows_ - done_});
    records.clear();
    if (count == 0) return source_.file().CheckUnchanged();
    for (Array& array : arrays_) {
      ASSIGN_OR_RETURN(array.rows, array.whole.has_value() ? RowsOf(array.whole, done_, done_ + count)
                                                           : ReadRows(array, count));
    }
    while (std::ssize(records) < count) records.push_back({.place = ++done_});
    return absl::OkStatus();
  }

  absl::Status Split(const Record& record, Cells& out) const override {
    out.cells.resize(columns_.size());
    for (const Array& array : arrays_)
      out.cells[array.column] = {Cell::Kind::kArray, {}, &array.rows, record.place - 1 - first_};
    return absl::OkStatus();
  }

  double share() const override {
    return static_cast<double>(done_) / static_cast<double>(std::max<int64_t>(rows_, 1));
  }

 private:
  struct Array {
    int column;
    std::unique_ptr<InputStream> member = {};
    NpyLayout layout = {};
    int64_t row_bytes = 0;
    Tensor whole = {};  // In Fortran's order the rows do not follow each other.
    Tensor rows = {};
  };

  InputStream& StreamOf(const Array& array) const { return array.member ? *array.member : source_.stream(); }

  absl::Status Open(Array& array) {
    constexpr size_t kLongestHeader = 1 << 16;
    if (archive_ != nullptr) {
      ASSIGN_OR_RETURN(std::unique_ptr<InputFile> member, OpenNpzArray(*archive_, array.column));
      array.member =
          std::make_unique<InputStream>(std::move(member), Compression::kNone, source_.max_buffer());
    }
    ASSIGN_OR_RETURN(const std::string_view start, StreamOf(array).Peek(kLongestHeader));
    ByteReader header(start);
    ASSIGN_OR_RETURN(array.layout, NpyLayout::Read(header));
    StreamOf(array).Consume(start.size() - header.rest().size());
    const Shape& shape = array.layout.shape;
    if (shape.rank() == 0) return Invalid("it is a single value, and has no rows");
    array.row_bytes = MultiplyDims(SubShape(shape, 1).num_elements(), array.layout.item_size);
    if (array.row_bytes == 0 && shape[0] > 0) return Invalid("its rows are empty: its shape is ", shape);
    if (!array.layout.fortran_order) return absl::OkStatus();
    ASSIGN_OR_RETURN(array.whole, ReadRows(array, shape[0]));
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor> ReadRows(const Array& array, int64_t count) const {
    NpyLayout layout = array.layout;
    layout.shape[0] = count;
    const size_t size = MultiplyDims(count, array.row_bytes);
    ASSIGN_OR_RETURN(const std::string_view bytes, StreamOf(array).Peek(size));
    if (bytes.size() < size)
      return DataLoss("the file is cut short: it should hold ", array.layout.dtype, array.layout.shape);
    StreamOf(array).Consume(size);
    return TensorFromNpy(layout, bytes, allocator_);
  }

  Source source_;
  Allocator& allocator_;
  std::unique_ptr<InputFile> held_;
  const InputFile* archive_ = nullptr;
  std::vector<Array> arrays_;
  int64_t rows_ = 0, row_bytes_ = 0;
  int64_t first_ = 0, done_ = 0;  // The rows at hand.
};

}  // namespace

ReaderOr OpenArrays(Source source, Allocator& allocator) {
  auto reader = std::make_unique<ArrayReader>(std::move(source), allocator);
  RETURN_IF_ERROR(reader->Start());
  return std::unique_ptr<Reader>(std::move(reader));
}

}  // namespace runnel::rows
