// Dataset.save, Dataset.load and Dataset.snapshot, in TensorFlow's format: FOLDER/snapshot.metadata names a
// run, whose elements are in FOLDER/RUN/NNNNNNNN.shard/NNNNNNNN.snapshot.
#include <chrono>
#include <mutex>

#include "core/environment.h"
#include "core/object.h"
#include "graph/define.h"
#include "ops/data/file_sequence.h"
#include "ops/data/graph_def.h"
#include "ops/data/pipeline.h"
#include "ops/data/stages.h"
#include "ops/random/counter.h"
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

// Each component's key in the dictionary or named tuple that holds it, or "". The parser bounds the depth.
void AddComponentNames(const proto::ElementSpec& spec, const std::string& key,
                       std::vector<std::string>& names) {
  if (spec.has_dict_value()) {
    std::map<std::string, const proto::ElementSpec*> sorted;
    for (const auto& field : spec.dict_value().fields()) sorted[field.key()] = &field.value();
    for (const auto& [name, value] : sorted) AddComponentNames(*value, name, names);
  } else if (spec.has_named_tuple_value()) {
    for (const auto& field : spec.named_tuple_value().values())
      AddComponentNames(field.value(), field.key(), names);
  } else if (spec.has_list_value() || spec.has_tuple_value()) {
    for (const auto& item : (spec.has_list_value() ? spec.list_value() : spec.tuple_value()).values())
      AddComponentNames(item, "", names);
  } else {
    names.push_back(key);
  }
}

// The metadata counts only a whole run's elements, so they are checked once every shard has been read
// through.
class RunTally final : public Object {
 public:
  static constexpr std::string_view kKind = "a tally of a snapshot";
  RunTally(int64_t elements, size_t shards) : elements_(elements), shards_(shards) {}
  std::string_view kind() const override { return kKind; }

  absl::Status Report(const std::string& run, const std::string& shard, int64_t count) {
    const std::lock_guard lock(mutex_);
    total_ += count - std::exchange(counts_[shard], count);
    if (counts_.size() < shards_ || total_ == elements_) return absl::OkStatus();
    return DataLoss(run, " should have ", elements_, " elements, but its shards hold ", total_);
  }

 private:
  const int64_t elements_;
  const size_t shards_;
  std::mutex mutex_;
  std::map<std::string, int64_t> counts_;
  int64_t total_ = 0;
};

// The elements of one shard's folder.
class ShardReader final : public Dataset {
 public:
  explicit ShardReader(Arguments& args)
      : Dataset(args),
        folder_(args.Text("shard_dir")),
        start_(args.Int("start_index", 0)),
        compression_(SnapshotCompression(args.attrs())) {
    for (const std::string& name : OrThrow(args.context().environment().files().List(folder_))) {
      if (name.ends_with(".snapshot")) paths_.push_back(Cat(folder_, '/', name));
    }
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<ShardReader> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      for (;; --unwanted_) {
        ASSIGN_OR_RETURN(const bool more, ReadElement(pull, files_, stage().types(), out));
        if (!more) RETURN_IF_ERROR(ReportCount(pull));
        if (read_ != kUncounted) ++read_;
        if (!more || unwanted_ == 0) return more;
      }
    }
    absl::Status ReportCount(Context& context) {
      const std::string run = stage().folder_.substr(0, stage().folder_.rfind('/'));
      const std::shared_ptr<RunTally> tally = context.environment().state().Find<RunTally>(run);
      const int64_t count = std::exchange(read_, kUncounted);
      return tally == nullptr || count == kUncounted ? absl::OkStatus()
                                                     : tally->Report(run, stage().folder_, count);
    }
    void Fields(Archive& archive) override {
      archive.Field("unwanted", unwanted_, 0, stage().start_);
      if (archive.version() < 2) read_ = kUncounted;
      if (archive.version() >= 2) archive.Field("read", read_, kUncounted, INT64_MAX / PartWriter::kMaxParts);
      files_.Checkpoint(archive);
    }

    int64_t read_ = 0;
    int64_t unwanted_ = stage().start_;
    FileSequence files_{stage().paths_, stage().compression_};
  };

  const std::string folder_;
  const int64_t start_;
  const Compression compression_;
  std::vector<std::string> paths_;
};

// What the function `reader` makes of the dataset of a finished run's shards. Throws StatusError.
DatasetPtr OpenSnapshot(Context& context, const Dataset& owner, const std::string& folder,
                        const Closure& reader) {
  const proto::SnapshotMetadataRecord metadata = OrThrow(ReadMetadata(context, folder));
  const std::string run = Cat(folder, '/', metadata.run_id());
  if (!metadata.dtype().empty() && metadata.dtype_size() != std::ssize(owner.types()))
    Throw(FailedPrecondition(folder, " has elements of ", metadata.dtype_size(), " components, not ",
                             owner.types().size()));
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
  // TensorFlow's snapshot op leaves the count at zero.
  if (metadata.num_elements() > 0) {
    if (shards.empty())
      Throw(DataLoss(run, " should have ", metadata.num_elements(), " elements, but has no shards"));
    context.environment().state().FindOrCreate<RunTally>(
        run, [&] { return std::make_shared<RunTally>(metadata.num_elements(), shards.size()); });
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
    bool writes = true;
  };

  SnapshotWriter(const Dataset& input, const Settings& settings)
      : types_(input.types()), settings_(settings), input_(input.Begin()), failed_(!settings.writes) {}

  absl::StatusOr<bool> Next(PullContext& pull, Element& out) {
    if (std::exchange(is_resumed_, false) && !failed_) RETURN_IF_ERROR(BeginOwnRun(pull));
    ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
    if (failed_) return more;
    const absl::Status status = more ? input_->Retry(pull, Append(pull, out), out) : Finish(pull);
    // A run that lacks an element is never finished.
    failed_ = !status.ok() && !pull.Interrupted(status);
    RETURN_IF_ERROR(status);
    return more;
  }

  void Checkpoint(Archive& archive) {
    archive.Field("run", run_);
    archive.Field("elements", elements_, 0, INT64_MAX - 1);
    archive.Field("failed", failed_);
    archive.Map("shards", shards_, [&](PartWriter& shard) { shard.Checkpoint(archive); });
    input_->Checkpoint(archive);
    is_resumed_ |= archive.restoring();
  }

 private:
  std::string PrefixOf(const std::string& run, int64_t shard) const {
    return Cat(settings_.folder, '/', run, '/', EightDigits(shard), ".shard/");
  }

  absl::Status BeginOwnRun(Context& context) {
    failed_ = true;
    const std::string earlier = std::exchange(run_, NewRunId());
    for (const auto& [index, shard] : shards_)
      RETURN_IF_ERROR(shard.LinkParts(context, PrefixOf(earlier, index), PrefixOf(run_, index)));
    failed_ = false;
    return absl::OkStatus();
  }

  absl::Status Append(Context& context, const Element& element) {
    int64_t shard = 0;
    if (settings_.shard) {
      ASSIGN_OR_RETURN(const Tensor index,
                       settings_.shard->CallForScalar(context, element, DType::kInt64, "shard_func"));
      shard = IntAt(index, 0);
    }
    ++elements_;
    return shards_[shard].Append(context, PrefixOf(run_, shard), settings_.compression, element);
  }

  absl::Status Finish(Context& context) {
    for (auto& [index, shard] : shards_) RETURN_IF_ERROR(shard.EndPart());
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
  bool failed_;  // It goes on without writing.
  bool is_resumed_ = false;
  std::map<int64_t, PartWriter> shards_;
};

class Load final : public Composite {
 public:
  explicit Load(Arguments& args) : Composite(args) {
    const std::string folder = args.Text("path");
    size_ = std::max(OrThrow(ReadMetadata(args.context(), folder)).num_elements(), Cardinality::kUnknown);
    built_ = OpenSnapshot(args.context(), *this, folder, args.Bind("reader_func", "reader_func_other_args"));
    const absl::StatusOr<std::string> bytes =
        args.context().environment().files().Read(folder + "/dataset_spec.pb");
    if (proto::ElementSpec spec; bytes.ok() && spec.ParseFromString(*bytes))
      AddComponentNames(spec, "", names_);
  }
  std::vector<std::string> ComponentNames() const override { return names_; }

 private:
  Cardinality Count(Context& /*context*/) const override { return size_; }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return Dataset::CountRows(survey,
                              count);  // NOLINT(bugprone-parent-virtual-call): the shapes are declared here.
  }

  int64_t size_ = 0;
  std::vector<std::string> names_;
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
    const uint64_t hash =
        attrs.Bool("hash_valid") ? attrs.Int("hash") : FingerprintWithState(args.context(), *this);
    const auto under = [&](const std::string& prefix) {
      return Cat(prefix, prefix.empty() ? "" : "/", args.Text("path"), '/', hash);
    };
    reading_folder_ = under(attrs.String("reader_prefix"));
    writing_.folder = under(attrs.String("writer_prefix"));
    // Its shards come back in another order than they were written in, and ranks could be doing either.
    writing_.writes = !args.stage().name.starts_with(kAgreedPrefix);
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return RepeatedRows(input(), survey, count, true);  // Shards may come back in another order.
  }

  class Pass final : public Cursor<Snapshot> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      if (!writer_ && reader_ == nullptr) {
        const auto metadata = stage().reader_ && stage().writing_.writes
                                  ? ReadMetadata(pull, stage().reading_folder_)
                                  : NotFound("unread");
        RETURN_IF_ERROR(Catching([&] {
          Start(pull, metadata.ok() && metadata->finalized());
          return absl::OkStatus();
        }));
      }
      return writer_ ? writer_->Next(pull, out) : absl::StatusOr<bool>(reader_->Next(pull, out));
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
      if (archive.restoring()) Start(archive.pull(), reading);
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
