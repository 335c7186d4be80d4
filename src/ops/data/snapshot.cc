// Dataset.save, Dataset.load and Dataset.snapshot, in TensorFlow's format: FOLDER/snapshot.metadata names a
// run, whose elements are in FOLDER/RUN/NNNNNNNN.shard/NNNNNNNN.snapshot.
#include <chrono>

#include "core/environment.h"
#include "graph/define.h"
#include "ops/data/file_sequence.h"
#include "ops/data/graph_def.h"
#include "ops/data/pipeline.h"
#include "ops/data/stages.h"
#include "runnel/proto/snapshot.pb.h"

namespace runnel::data {
namespace {

constexpr int64_t kFormatVersion = 2;

std::string MetadataPath(const std::string& folder) { return folder + "/snapshot.metadata"; }

absl::StatusOr<proto::SnapshotMetadataRecord> ReadMetadata(Context& context, const std::string& folder) {
  ASSIGN_OR_RETURN(const std::string bytes, context.environment().files().Read(MetadataPath(folder)));
  proto::SnapshotMetadataRecord metadata;
  if (!metadata.ParseFromString(bytes))
    return DataLoss(MetadataPath(folder), " is not a snapshot's metadata");
  if (metadata.version() == kFormatVersion) return metadata;
  return Unimplemented(MetadataPath(folder), " has version ", metadata.version(), ", not ", kFormatVersion);
}

Compression SnapshotCompression(const AttrReader& attrs) {
  const std::string& name = attrs.String("compression");
  return name == "AUTO" ? Compression::kSnappy : CompressionNamed(name).value_or(Compression::kNone);
}

// The elements of one shard's folder.
class ShardReader final : public Dataset {
 public:
  explicit ShardReader(Arguments& args)
      : Dataset(args), start_(args.Int("start_index", 0)), compression_(SnapshotCompression(args.attrs())) {
    const std::string folder = args.Text("shard_dir");
    for (const std::string& name : OrThrow(args.context().environment().files().List(folder))) {
      if (name.ends_with(".snapshot")) paths_.push_back(Cat(folder, '/', name));
    }
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<ShardReader> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(Turn& turn, Element& out) override {
      for (;; --unwanted_) {
        ASSIGN_OR_RETURN(const bool more, ReadElement(turn, files_, stage().types().size(), out));
        if (!more || unwanted_ == 0) return more;
      }
    }
    void Fields(Archive& archive) override {
      archive.Field("unwanted", unwanted_, 0, stage().start_);
      files_.Checkpoint(archive);
    }

    int64_t unwanted_ = stage().start_;
    FileSequence files_{stage().paths_, stage().compression_};
  };

  const int64_t start_;
  const Compression compression_;
  std::vector<std::string> paths_;
};

// What the function `reader` makes of the dataset of a finished run's shards. Throws BuildError.
DatasetPtr OpenSnapshot(Context& context, const Dataset& owner, const std::string& folder,
                        const Closure& reader) {
  const std::string run = Cat(folder, '/', OrThrow(ReadMetadata(context, folder)).run_id());
  const Stage& stage = *owner.stage();
  const Attrs attrs =
      TypeAttrs(owner.types()).With("compression", AttrReader(stage.attrs).String("compression"));
  const FileSystem& files = context.environment().files();
  Element shards;
  for (const std::string& name : files.Exists(run) ? OrThrow(files.List(run)) : std::vector<std::string>()) {
    if (!name.ends_with(".shard")) continue;
    const Element args = {Tensor::Scalar(Cat(run, '/', name)), Tensor::Scalar<int64_t>(0)};
    shards.push_back(DatasetTensor(MakeDataset(context, "SnapshotDatasetReader", stage.name, args, attrs)));
  }
  const DatasetPtr list =
      OrThrow(ListMaker(stage.name, {{DType::kVariant, Shape()}}).Make(context, std::move(shards)));
  return OrThrow(DatasetOf(
      OrThrow(reader.CallForScalar(context, Element{DatasetTensor(list)}, DType::kVariant, "reader_func"))));
}

// Passes its input's elements on, and writes them to a new run.
class SnapshotWriter {
 public:
  struct Settings {
    std::string folder;
    Compression compression;
    std::optional<Closure> shard;  // Without it, all goes to one shard.
  };

  SnapshotWriter(const Dataset& input, const Settings& settings)
      : types_(input.types()), settings_(settings), input_(input.Begin()) {}

  absl::StatusOr<bool> Next(Turn& turn, Element& out) {
    ASSIGN_OR_RETURN(const bool more, input_->Next(turn, out));
    if (failed_) return more;
    const absl::Status status = more ? input_->Retry(turn, Append(turn, out), out) : Finish(turn);
    // A run that lacks an element is never finished.
    failed_ = !status.ok() && !turn.Interrupted(status);
    RETURN_IF_ERROR(status);
    return more;
  }

  void Checkpoint(Archive& archive) {
    archive.Field("run", run_);
    archive.Field("elements", elements_, 0, INT64_MAX - 1);
    archive.Field("failed", failed_);
    archive.Map("shards", shards_, [&](PartWriter& shard) { shard.Checkpoint(archive); });
    input_->Checkpoint(archive);
  }

 private:
  std::string PrefixOf(int64_t shard) const {
    return Cat(settings_.folder, '/', run_, '/', EightDigits(shard), ".shard/");
  }

  absl::Status Append(Context& context, const Element& element) {
    int64_t shard = 0;
    if (settings_.shard) {
      ASSIGN_OR_RETURN(const Tensor index,
                       settings_.shard->CallForScalar(context, element, DType::kInt64, "shard_func"));
      shard = IntAt(index, 0);
    }
    ++elements_;
    return shards_[shard].Append(context, PrefixOf(shard), settings_.compression, element);
  }

  absl::Status Finish(Context& context) {
    for (auto& [index, shard] : shards_) RETURN_IF_ERROR(shard.Finish(context, PrefixOf(index)));
    proto::SnapshotMetadataRecord metadata;
    metadata.set_run_id(run_);
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    metadata.set_creation_timestamp(std::chrono::duration_cast<std::chrono::microseconds>(now).count());
    metadata.set_version(kFormatVersion);
    for (const TensorType& type : types_) metadata.add_dtype(static_cast<proto::DataType>(type.dtype));
    metadata.set_num_elements(elements_);
    metadata.set_finalized(true);
    return context.environment().files().Write(MetadataPath(settings_.folder), metadata.SerializeAsString());
  }

  const std::vector<TensorType>& types_;
  const Settings& settings_;
  const IteratorPtr input_;
  std::string run_ = NewRunId();
  int64_t elements_ = 0;
  bool failed_ = false;
  std::map<int64_t, PartWriter> shards_;
};

class Load final : public Composite {
 public:
  explicit Load(Arguments& args) : Composite(args) {
    const std::string folder = args.Text("path");
    size_ = std::max(OrThrow(ReadMetadata(args.context(), folder)).num_elements(), Cardinality::kUnknown);
    built_ = OpenSnapshot(args.context(), *this, folder, args.Bind("reader_func", "reader_func_other_args"));
  }

 private:
  Cardinality Count(Context& /*context*/) const override { return size_; }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return Dataset::CountRows(survey,
                              count);  // NOLINT(bugprone-parent-virtual-call): the shapes are declared here.
  }

  int64_t size_ = 0;
};

// SaveDatasetV2 always writes. SnapshotDatasetV2 reads instead, once a run has finished.
class Snapshot final : public Alias {
 public:
  explicit Snapshot(Arguments& args)
      : Alias(args), writing_{args.Text("path"), SnapshotCompression(args.attrs()), {}} {
    const AttrReader& attrs = args.attrs();
    if (attrs.GetOr("use_shard_func", true))
      writing_.shard = args.Bind("shard_func", "shard_func_other_args");
    if (!attrs.Has("reader_func")) return;
    reader_ = args.Bind("reader_func", "reader_func_other_args");
    const uint64_t hash = attrs.Bool("hash_valid") ? attrs.Int("hash") : Fingerprint(*this);
    const auto under = [&](const std::string& prefix) {
      return Cat(prefix, prefix.empty() ? "" : "/", args.Text("path"), '/', hash);
    };
    reading_folder_ = under(attrs.String("reader_prefix"));
    writing_.folder = under(attrs.String("writer_prefix"));
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return RepeatedRows(input(), survey, count, true);  // Shards may come back in another order.
  }

  class Pass final : public Cursor<Snapshot> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(Turn& turn, Element& out) override {
      if (!writer_ && reader_ == nullptr) {
        const auto metadata =
            stage().reader_ ? ReadMetadata(turn, stage().reading_folder_) : NotFound("unread");
        RETURN_IF_ERROR(Catching([&] {
          Start(turn, metadata.ok() && metadata->finalized());
          return absl::OkStatus();
        }));
      }
      return writer_ ? writer_->Next(turn, out) : absl::StatusOr<bool>(reader_->Next(turn, out));
    }

    void Start(Context& context, bool reading) {
      if (!reading) {
        writer_.emplace(stage().input(), stage().writing_);
        return;
      }
      saved_ = OpenSnapshot(context, stage(), stage().reading_folder_, *stage().reader_);
      reader_ = saved_->Begin();
    }

    void Fields(Archive& archive) override {
      if (!archive.Flag("started", writer_ || reader_)) return;
      const bool reading = archive.Flag("reading", !writer_);
      archive.Check(!reading || stage().reader_, "a stage that only writes was reading");
      if (archive.restoring()) Start(archive.turn(), reading);
      if (!reading) return writer_->Checkpoint(archive);
      reader_->Checkpoint(archive);
      archive.Include(*saved_);
    }

    std::optional<SnapshotWriter> writer_;
    DatasetPtr saved_;
    IteratorPtr reader_;
  };

  SnapshotWriter::Settings writing_;
  std::optional<Closure> reader_;
  std::string reading_folder_;
};

// The op that writes it all at once.
struct Save {
  std::string name;
  Attrs attrs;

  static Save Parse(NodeSpec& node) { return {std::string(node.name()), node.attrs()}; }

  absl::Status Run(Context& context, Inputs args) const {
    return Catching([&] {
      std::vector<Attrs::Entry> entries = TypeAttrs(OrThrow(DatasetOf(args[0]))->types()).entries();
      entries.insert(entries.end(), attrs.entries().begin(), attrs.entries().end());
      const DatasetPtr saving =
          MakeDataset(context, "SaveDatasetV2", name, {args.begin(), args.end()}, Attrs(std::move(entries)));
      return ForEachElement(context, saving, [](Element& /*element*/) { return absl::OkStatus(); });
    });
  }
};

}  // namespace

void AddSnapshotStages(StageTable& stages) {
  stages.Add<ShardReader>({"SnapshotDatasetReader"});
  stages.Add<Load>({"LoadDataset"});
  stages.Add<Snapshot>({"SaveDatasetV2", "SnapshotDatasetV2"});
}

void RegisterSnapshotOps(OpRegistry& ops) { ops.Host<Save>("SaveDataset", {Effect::kWrites}); }

}  // namespace runnel::data
