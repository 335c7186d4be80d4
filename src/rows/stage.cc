#include "rows/stage.h"

#include "absl/strings/str_join.h"
#include "core/elements.h"
#include "core/files.h"
#include "ops/data/file_sequence.h"
#include "rows/text.h"

namespace runnel::rows {
namespace {

struct HeldSpec final : Object {
  static constexpr std::string_view kKind = "a source of rows";
  explicit HeldSpec(RowSpec given) : spec(std::move(given)) {}
  std::string_view kind() const override { return kKind; }

  const RowSpec spec;
};

// All that decides the elements, for the pipeline's fingerprint.
std::vector<std::string> Describe(const RowSpec& spec) {
  const RowOptions& options = spec.options;
  const MediaOptions& media = options.media;
  std::vector<std::string> facts = {Cat(
      options.format, ' ', options.batch_size, ' ', media.height, ' ', media.width, ' ', media.resize_method,
      ' ', absl::StrJoin(media.scale, ","), ' ', absl::StrJoin(media.offset, ","), ' ', media.sample_rate)};
  for (const Input& file : spec.files)
    facts.push_back(
        Cat(file.path, ':', file.column, file.has_header.value_or(false), absl::StrJoin(file.files, "\n")));
  for (const TensorInfo& input : spec.inputs) {
    facts.push_back(input.ToString());
    for (const TensorInfo& feature : input.features) facts.push_back(feature.ToString());
  }
  for (const auto& [input, columns] : options.bindings)
    facts.push_back(Cat(input, '=', absl::StrJoin(columns, ",")));
  for (const auto& [column, meaning] : options.empty) facts.push_back(Cat(column, "?", meaning));
  facts.insert(facts.end(), options.keep.begin(), options.keep.end());
  return facts;
}

class RowDataset final : public data::Dataset {
 public:
  explicit RowDataset(data::Arguments& args)
      : Dataset(args), spec_(OrThrow(ObjectOf<const HeldSpec>(arguments()[0]))->spec) {}

  data::IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }
  std::vector<std::string> ComponentNames() const override {
    std::vector<std::string> names;
    for (const TensorInfo& input : spec_.inputs) names.push_back(input.name);
    names.insert(names.end(), spec_.options.keep.begin(), spec_.options.keep.end());
    return names;
  }

 private:
  class Pass final : public data::Cursor<RowDataset> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(data::PullContext& pull, data::Element& out) override {
      while (!is_decoded_ || given_ >= std::ssize(ready_)) {
        if (is_decoded_) {
          ASSIGN_OR_RETURN(const bool more, stream_.Advance(pull));
          if (!more) return false;
          given_ = 0;
          is_decoded_ = false;
        }
        const absl::Status status = Decode(pull);
        is_decoded_ = !pull.Interrupted(status);
        RETURN_IF_ERROR(status);
      }
      ASSIGN_OR_RETURN(out, std::move(ready_[given_++]));
      return true;
    }

    absl::Status Decode(Context& context) {
      ready_.clear();
      std::vector<Batch> batches;
      std::vector<BadRow> bad;
      RETURN_IF_ERROR(stream_.Decode(context, batches, bad));
      for (const BadRow& row : bad) ready_.emplace_back(stream_.ErrorOf(row));
      for (Batch& batch : batches) {
        for (Tensor& kept : batch.kept) {
          for (std::string& text : kept.mutable_values<std::string>())
            text = stream_.reader().traits().is_typed ? PlainText(text) : text;
          batch.inputs.push_back(kept);
        }
        const int64_t rows = std::ssize(batch.records), asked = stage().spec_.options.batch_size,
                      size = asked > 0 ? asked : rows;
        for (int64_t first = 0; first < rows; first += size) {
          data::Element element;
          for (const Tensor& all : batch.inputs)
            element.push_back(RowsOf(all, first, std::min(first + size, rows)));
          ready_.emplace_back(std::move(element));
        }
      }
      return absl::OkStatus();
    }

    // Restoring reads the file again up to the saved chunk, which works whatever its compression or encoding.
    void Fields(data::Archive& archive) override {
      const std::vector<Input>& files = stage().spec_.files;
      auto [file, chunks] = stream_.position();
      archive.Field("file", file, 0, std::ssize(files));
      archive.Field("chunks", chunks, 0, INT64_MAX);
      archive.Field("given", given_, 0, INT64_MAX);
      if (chunks == 0 && file == 0) return;
      archive.Check(chunks == 0 || file < std::ssize(files), "it has a position in no file");
      if (chunks > 0 && files[file].files.empty()) {
        const std::string& path = files[file].path;
        if (path == "-") Throw(FailedPrecondition("a position in the standard input cannot be saved"));
        const std::string now = OrThrow(data::DigestOf(*OrThrow(FileSystem().Open(path)), 0));
        std::string digest = now;
        archive.Field("digest", digest);
        if (digest != now) Throw(FailedPrecondition(path, " has changed since the state was saved"));
      }
      if (!archive.restoring()) return;
      OrThrow(stream_.Seek(archive.pull(), file, chunks));
      is_decoded_ = chunks == 0;
    }

    RowStream stream_{stage().spec_};
    std::vector<absl::StatusOr<data::Element>> ready_;  // The present chunk's.
    int64_t given_ = 0;
    bool is_decoded_ = true;
  };

  const RowSpec& spec_;
};

}  // namespace

data::DatasetPtr MakeRowDataset(Context& context, RowSpec spec) {
  auto stage = std::make_shared<data::Stage>();
  stage->op = "RowsDataset";
  stage->maker = [](data::Arguments& args) -> std::shared_ptr<data::Dataset> {
    return std::make_shared<RowDataset>(args);
  };
  // Only the rows show whether an input takes a batch of them.
  for (const TensorInfo& input : spec.inputs)
    stage->types.push_back({input.dtype == DType::kInvalid ? DType::kFloat32 : input.dtype});
  stage->types.resize(stage->types.size() + spec.options.keep.size(), {DType::kString, Shape::OfRank(1)});
  const Tensor facts = Tensor::Vector(Describe(spec));
  return data::MakeDataset(context, std::move(stage),
                           {VariantTensor(std::make_shared<HeldSpec>(std::move(spec))), facts});
}

}  // namespace runnel::rows
