// Datasets of the records in files, and of files' names.
#include <algorithm>

#include "core/environment.h"
#include "formats/record_file.h"
#include "ops/data/file_sequence.h"
#include "ops/data/stages.h"
#include "ops/text/numbers.h"

namespace runnel::data {
namespace {

Compression ParseCompression(const Arguments& args) {
  const std::string name = args.Has("compression_type") ? args.Text("compression_type") : "";
  const std::optional<Compression> compression = CompressionNamed(name);
  Require(compression.has_value(), "compression_type must be '', 'ZLIB' or 'GZIP', but is '", name, "'");
  return *compression;
}

// The base of a dataset whose components are scalars, which it reads straight into the rows of a block.
class FileDataset : public Dataset {
 public:
  explicit FileDataset(Arguments& args)
      : Dataset(args), paths_(args.Texts("filenames")), compression_(ParseCompression(args)) {
    args.Int("buffer_size", kAutotune);  // Only checked: one size suits all files.
  }

 protected:
  class Pass : public BlockCursor<FileDataset> {
   public:
    using BlockCursor::BlockCursor;

   protected:
    virtual absl::Status Start(InputStream& /*stream*/, int64_t /*file*/) { return absl::OkStatus(); }
    virtual absl::StatusOr<bool> ReadRow(InputStream& stream, Element& block, int64_t row) = 0;

   private:
    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) final {
      constexpr int64_t kMaxRows = 4096;
      want = want.AtMost(kMaxRows);
      const std::vector<TensorType>& types = stage().types();
      out.resize(types.size());
      for (size_t i = 0; i < types.size(); ++i) {
        // A single value may take the place of the one before.
        if (!want.block && out[i].is_exclusive() && out[i].rank() == 0 && out[i].dtype() == types[i].dtype)
          continue;
        ASSIGN_OR_RETURN(out[i], pull.Allocate(types[i].dtype, want.ShapeOf(want.rows)));
      }
      int64_t count = 0;
      const auto start = [&](InputStream& stream) { return Start(stream, files_.file_index()); };
      const auto read = [&](InputStream& stream) { return ReadRow(stream, out, count); };
      for (; count < want.rows; ++count) {
        const absl::StatusOr<bool> found = files_.Next(pull, start, read);
        if (found.ok() && *found) continue;
        if (count > 0) RowsOf(out, 0, count, out);
        return EndBlock(pull, count, found.status());
      }
      return count;
    }
    void Fields(Archive& archive) final { files_.Checkpoint(archive); }

    FileSequence files_{stage().paths_, stage().compression_};
  };

  // A pass for a stage with the methods Start and ReadRecord, whose elements are single strings.
  template <class Records>
  class RecordPass final : public Pass {
    using Pass::Pass;
    const Records& records() const { return static_cast<const Records&>(stage()); }

    absl::Status Start(InputStream& stream, int64_t file) override { return records().Start(stream, file); }
    absl::StatusOr<bool> ReadRow(InputStream& stream, Element& block, int64_t row) override {
      return records().ReadRecord(stream, block[0].mutable_data<std::string>()[row]);
    }
  };

  const std::span<const std::string> paths_;
  const Compression compression_;
};

class TfRecords final : public FileDataset {
 public:
  explicit TfRecords(Arguments& args) : FileDataset(args) {
    if (args.Has("byte_offsets")) offsets_ = args.Get("byte_offsets").values<int64_t>();
    Require(offsets_.empty() || offsets_.size() == paths_.size(), "there are ", paths_.size(), " files, but ",
            offsets_.size(), " byte offsets");
    for (int64_t offset : offsets_)
      Require(offset >= 0, "byte_offsets must not be negative, but is ", offsets_);
  }
  IteratorPtr Begin() const override { return std::make_unique<RecordPass<TfRecords>>(*this); }

  absl::Status Start(InputStream& stream, int64_t file) const {
    return stream.Skip(offsets_.empty() ? 0 : offsets_[file]);
  }
  static absl::StatusOr<bool> ReadRecord(InputStream& stream, std::string& out) {
    std::string_view record;
    absl::StatusOr<bool> found = ReadTfRecord(stream, record);
    out = record;
    return found;
  }

 private:
  std::span<const int64_t> offsets_;
};

class TextLines final : public FileDataset {
 public:
  using FileDataset::FileDataset;
  IteratorPtr Begin() const override { return std::make_unique<RecordPass<TextLines>>(*this); }

  static absl::Status Start(InputStream& /*stream*/, int64_t /*file*/) { return absl::OkStatus(); }
  static absl::StatusOr<bool> ReadRecord(InputStream& stream, std::string& out) {
    std::string_view line;
    absl::StatusOr<bool> found = ReadLine(stream, line);
    out = line;
    // TensorFlow drops carriage returns wherever they are.
    if (line.find('\r') != std::string_view::npos) std::erase(out, '\r');
    return found;
  }
};

class FixedLengthRecords final : public FileDataset {
 public:
  explicit FixedLengthRecords(Arguments& args)
      : FileDataset(args),
        header_(args.Int("header_bytes", 0)),
        length_(args.Int("record_bytes", 1)),
        footer_(args.Int("footer_bytes", 0)) {}
  IteratorPtr Begin() const override { return std::make_unique<RecordPass<FixedLengthRecords>>(*this); }

  absl::Status Start(InputStream& stream, int64_t /*file*/) const {
    const int64_t body = stream.file().size() - AddDims(header_, footer_);
    if (compression_ == Compression::kNone && (body < 0 || body % length_ != 0))
      return Invalid(Misfit(stream));
    return stream.Skip(header_);
  }

  absl::StatusOr<bool> ReadRecord(InputStream& stream, std::string& out) const {
    const uint64_t wanted = static_cast<uint64_t>(length_) + footer_;
    ASSIGN_OR_RETURN(const std::string_view bytes, stream.Peek(wanted));
    if (std::ssize(bytes) <= footer_) return false;
    if (bytes.size() < wanted) return DataLoss(Misfit(stream));
    out = bytes.substr(0, length_);
    stream.Consume(length_);
    return true;
  }

 private:
  std::string Misfit(const InputStream& stream) const {
    return Cat(stream.file().path(), " is not a header of ", header_, " bytes, whole records of ", length_,
               " and a footer of ", footer_);
  }

  const int64_t header_;
  const int64_t length_;
  const int64_t footer_;
};

class Csv final : public FileDataset {
 public:
  explicit Csv(Arguments& args)
      : FileDataset(args),
        has_header_(args.Flag("header")),
        use_quotes_(args.Flag("use_quote_delim")),
        delimiter_(args.Text("field_delim")),
        missing_(args.Text("na_value")),
        defaults_(args.List("record_defaults")),
        selected_(Columns(args, "select_cols")),
        excluded_(Columns(args, "exclude_cols")) {
    Require(delimiter_.size() == 1, "field_delim must be one character, but is '", delimiter_, "'");
    Require(selected_.empty() || excluded_.empty(), "select_cols and exclude_cols cannot both be given");
    Require(selected_.empty() || selected_.size() == defaults_.size(), "there are ", selected_.size(),
            " selected columns, but ", defaults_.size(), " defaults");
    for (const Tensor& value : defaults_) {
      Require(value.rank() <= 1 && value.size() <= 1,
              "a default must have one value or none, but its shape is ", value.shape());
      Require((kParsable | DType::kString).contains(value.dtype()), "a column cannot have dtype ",
              value.dtype());
    }
  }
  IteratorPtr Begin() const override { return std::make_unique<RowPass>(*this); }

 private:
  static std::span<const int64_t> Columns(const Arguments& args, std::string_view name) {
    if (!args.Has(name)) return {};
    const std::span<const int64_t> columns = args.Get(name).values<int64_t>();
    Require(std::adjacent_find(columns.begin(), columns.end(), std::greater_equal()) == columns.end() &&
                (columns.empty() || columns[0] >= 0),
            name, " must be increasing and not negative, but is ", columns);
    return columns;
  }

  bool Includes(int64_t column) const {
    if (!selected_.empty()) return std::binary_search(selected_.begin(), selected_.end(), column);
    return !std::binary_search(excluded_.begin(), excluded_.end(), column);
  }

  absl::Status Store(std::span<const std::string_view> fields, Element& block, int64_t row) const {
    size_t count = 0;
    for (int64_t column = 0; column < std::ssize(fields); ++column) {
      if (!Includes(column) || count++ >= block.size()) continue;
      const std::string_view field = fields[column];
      Tensor& values = block[count - 1];
      if (!field.empty() && field != missing_) {
        if (ParseElement(field, values, row)) continue;
        return Invalid("has '", field, "' in column ", column, ", which is not a valid ", values.dtype());
      }
      if (defaults_[count - 1].size() == 0) return Invalid("lacks column ", column, ", which has no default");
      CopyElements(defaults_[count - 1], 0, values, row, 1);
    }
    return count == block.size() ? absl::OkStatus()
                                 : Invalid("has ", count, " fields instead of ", block.size());
  }

  class RowPass final : public Pass {
    using Pass::Pass;
    const Csv& csv() const { return static_cast<const Csv&>(stage()); }

    absl::Status Start(InputStream& stream, int64_t /*file*/) override {
      if (!csv().has_header_) return absl::OkStatus();
      ASSIGN_OR_RETURN(const bool found, reader_.Read(stream));
      return found ? absl::OkStatus() : Invalid(stream.file().path(), " is empty, so it has no header");
    }

    absl::StatusOr<bool> ReadRow(InputStream& stream, Element& block, int64_t row) override {
      const int64_t offset = stream.offset();
      ASSIGN_OR_RETURN(const bool found, reader_.Read(stream));
      if (!found) return false;
      const absl::Status status = csv().Store(reader_.fields(), block, row);
      if (status.ok()) return true;
      return Invalid(stream.file().path(), ": the row at offset ", offset, ' ', status.message());
    }

    CsvReader reader_{csv().delimiter_[0], csv().use_quotes_};
  };

  const bool has_header_;
  const bool use_quotes_;
  const std::string delimiter_;
  const std::string missing_;
  const std::span<const Tensor> defaults_;
  const std::span<const int64_t> selected_;
  const std::span<const int64_t> excluded_;
};

class MatchingFiles final : public Dataset {
 public:
  explicit MatchingFiles(Arguments& args)
      : Dataset(args), patterns_(args.Get("patterns").values<std::string>()) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<MatchingFiles> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      const FileSystem& files = pull.environment().files();
      while (paths_.empty() && pattern_ < std::ssize(stage().patterns_)) {
        RETURN_IF_ERROR(pull.CheckInterrupt());
        ASSIGN_OR_RETURN(paths_, files.Match(stage().patterns_[pattern_++]));
        std::erase_if(paths_, [&](const std::string& path) { return files.IsFolder(path); });
        std::reverse(paths_.begin(), paths_.end());
      }
      if (!std::exchange(answered_, true) && paths_.empty()) {
        return NotFound("no file matches ", Summarize(stage().arguments()[0], 5));
      }
      if (paths_.empty()) return false;
      out = {Tensor::Scalar(std::move(paths_.back()))};
      paths_.pop_back();
      return true;
    }
    void Fields(Archive& archive) override {
      archive.Field("pattern", pattern_, 0, std::ssize(stage().patterns_));
      archive.Field("paths", paths_);
      archive.Field("answered", answered_);
    }

    int64_t pattern_ = 0;
    std::vector<std::string> paths_;  // The next last.
    bool answered_ = false;
  };

  const std::span<const std::string> patterns_;
};

}  // namespace

void AddFileStages(StageTable& stages) {
  stages.Add<TfRecords>({"TFRecordDataset", "TFRecordDatasetV2"});
  stages.Add<TextLines>({"TextLineDataset"});
  stages.Add<FixedLengthRecords>({"FixedLengthRecordDataset", "FixedLengthRecordDatasetV2"});
  stages.Add<Csv>({"CSVDataset", "CSVDatasetV2"});
  stages.Add<MatchingFiles>({"MatchingFilesDataset"});
}

}  // namespace runnel::data
