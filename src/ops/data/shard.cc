// Dividing a pipeline among workers, as tf.distribute does.
#include <algorithm>

#include "graph/define.h"
#include "ops/data/graph_def.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

// As a number of shards, it marks the place for AutoShardDataset to fill in.
constexpr int64_t kShardHint = -1;

bool IsKind(const Dataset& dataset, std::initializer_list<std::string_view> kinds) {
  return std::find(kinds.begin(), kinds.end(), dataset.stage()->kind()) != kinds.end();
}

// The value of one of a dataset's integer arguments.
int64_t IntArgument(const Dataset& dataset, std::string_view name) {
  const std::vector<InputGroup>& groups = dataset.stage()->groups;
  const auto group =
      std::find_if(groups.begin(), groups.end(), [&](const auto& found) { return found.name == name; });
  return IntAt(dataset.arguments()[group->start], 0);
}

class Shard final : public Dataset {
 public:
  explicit Shard(Arguments& args)
      : Dataset(args),
        shards_(args.Int("num_shards")),
        index_(args.Int("index")),
        require_non_empty_(args.attrs().Bool("require_non_empty")) {
    Require(shards_ == kShardHint || (index_ >= 0 && index_ < shards_), "there is no shard ", index_, " of ",
            shards_);
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    if (shards_ == kShardHint) return Cardinality::kUnknown;
    return input().Size(context).Then(
        [&](int64_t size) { return size / shards_ + (index_ < size % shards_ ? 1 : 0); });
  }

  // Known when all that comes before the last element taken is alike.
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    const int64_t last = AddDims(MultiplyDims(count - 1, shards_), index_);
    if (shards_ == kShardHint || last == INT64_MAX) return std::nullopt;
    const std::optional<RowCounts> before = input().Rows(survey, last);
    std::optional<RowCounts> rows = input().Rows(survey, last + 1);
    if (rows && rows->Uniform()) return RowCounts(*rows->Uniform(), count);
    if (!rows || !before || (count > 1 && !before->Uniform())) return Dataset::CountRows(survey, count);
    rows->Add(*before, -1);
    rows->Add(before->Uniform().value_or(0), count - 1);
    return rows;
  }

  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    return input().At(context, index_ + index * shards_);
  }

  class Pass final : public Cursor<Shard> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      if (stage().shards_ == kShardHint) {
        return FailedPrecondition("SHARD_HINT needs an AutoShardDataset with the HINT policy after it");
      }
      RETURN_IF_ERROR(input_->Discard(pull, gap_));
      if (!first_.empty()) return GiveFirst(out);
      ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
      if (!more) return false;
      gap_ = stage().shards_ - 1;
      if (std::exchange(started_, true) || !stage().require_non_empty_) return true;
      // The first element waits until the later shards are known to have one too.
      first_ = std::move(out);
      gap_ -= stage().index_;
      return Advance(pull, out);
    }

    absl::StatusOr<bool> GiveFirst(Element& out) {
      out = std::exchange(first_, {});
      const int64_t lacking = std::exchange(gap_, stage().index_);
      if (lacking == 0) return true;
      return Invalid("there are only ", stage().shards_ - lacking, " elements, such as files, for ",
                     stage().shards_, " shards; shard by DATA instead, or turn sharding off");
    }

    void Fields(Archive& archive) override {
      archive.Field("gap", gap_, 0, INT64_MAX);
      archive.Field("started", started_);
      archive.Field("first", first_);
      input_->Checkpoint(archive);
    }

    int64_t gap_ = std::max<int64_t>(stage().index_, 0);  // Elements to pass over before the next.
    bool started_ = false;
    Element first_;
    const IteratorPtr input_ = stage().input().Begin();
  };

  const int64_t shards_;
  const int64_t index_;
  const bool require_non_empty_;
};

// Rebuilds its input with a Shard in the place that TensorFlow's rewrite chooses.
class AutoShard final : public Composite {
 public:
  explicit AutoShard(Arguments& args)
      : Composite(args),
        workers_(args.Int("num_workers", 1)),
        index_(args.Int("index", 0)),
        replicas_(args.attrs().GetOr<int64_t>("num_replicas", 0)) {
    enum Policy { kOff = -1, kAuto, kFile, kData, kHint };
    Require(index_ < workers_, "there is no worker ", index_, " of ", workers_);
    const int64_t policy = args.attrs().Int("auto_shard_policy");
    Require(policy >= kOff && policy <= kHint, "auto_shard_policy cannot be ", policy);
    Context& context = args.context();
    if (policy == kOff || (policy == kFile && workers_ == 1)) {
      built_ = input().shared_from_this();
    } else if (policy == kHint) {
      built_ = ByHint(context, input());
    } else if (policy != kData) {
      built_ = ByFile(context, input());
    }
    if (built_ == nullptr && policy == kFile) {
      Throw(NotFound(
          "the pipeline does not read from a dataset of files; shard by DATA instead, or turn sharding off"));
    }
    if (built_ == nullptr) built_ = ByData(context, input());
  }

 private:
  static DatasetPtr WithInput(Context& context, const Dataset& dataset, const DatasetPtr& input) {
    if (input == nullptr) return nullptr;
    Element arguments = dataset.arguments();
    arguments[0] = DatasetTensor(input);
    return MakeDataset(context, dataset.stage(), std::move(arguments));
  }

  // The same stage on `rewrite` of each dataset among its arguments. Null if any of those is.
  static DatasetPtr WithInputs(Context& context, const Dataset& dataset,
                               FunctionRef<DatasetPtr(const Dataset&)> rewrite) {
    OrThrow(context.CheckInterrupt());
    Element arguments = dataset.arguments();
    bool changed = false;
    for (Tensor& argument : arguments) {
      if (argument.dtype() != DType::kVariant || argument.rank() > 0) continue;
      const absl::StatusOr<DatasetPtr> given = DatasetOf(argument);
      if (!given.ok()) continue;
      const DatasetPtr rewritten = rewrite(**given);
      if (rewritten == nullptr) return nullptr;
      changed |= rewritten != *given;
      argument = DatasetTensor(rewritten);
    }
    return changed ? MakeDataset(context, dataset.stage(), std::move(arguments)) : dataset.shared_from_this();
  }

  DatasetPtr Sharded(Context& context, const DatasetPtr& whole) const {
    return MakeDataset(context, "ShardDataset", stage()->name,
                       {DatasetTensor(whole), Tensor::Scalar(workers_), Tensor::Scalar(index_)},
                       TypeAttrs(whole->types()).With("require_non_empty", true));
  }

  DatasetPtr ByHint(Context& context, const Dataset& dataset) const {
    DatasetPtr rewritten =
        WithInputs(context, dataset, [&](const Dataset& input) { return ByHint(context, input); });
    if (!IsKind(dataset, {"Shard"}) || IntArgument(dataset, "num_shards") != kShardHint) return rewritten;
    return Sharded(context, rewritten->input().shared_from_this());
  }

  DatasetPtr ByData(Context& context, const Dataset& dataset) const {
    if (IsKind(dataset, {"Prefetch", "Options", "Finalize"})) {
      return WithInput(context, dataset, ByData(context, dataset.input()));
    }
    if (dataset.stage()->op != "RebatchDatasetV2") return Sharded(context, dataset.shared_from_this());
    // Each worker must get its own part of every batch, which only the legacy rebatch promises.
    std::vector<TensorType> types = dataset.types();
    for (TensorType& type : types) {
      if (type.shape.rank() > 0) type.shape[0] = Shape::kUnknown;
    }
    return Sharded(context,
                   MakeDataset(context, "RebatchDataset", dataset.stage()->name,
                               {dataset.arguments()[0], Tensor::Scalar(replicas_)}, TypeAttrs(types)));
  }

  // Null when there are no files to divide.
  DatasetPtr ByFile(Context& context, const Dataset& dataset) const {
    if (IsKind(dataset, {"AssertCardinality"})) return ByFile(context, dataset.input());
    if (IsKind(dataset, {"Concatenate", "Zip"})) {
      return WithInputs(context, dataset, [&](const Dataset& input) { return ByFile(context, input); });
    }
    if (!IsKind(dataset, {"AssertNext",
                          "Batch",
                          "Cache",
                          "Filter",
                          "Finalize",
                          "FlatMap",
                          "Interleave",
                          "LegacyParallelInterleave",
                          "Map",
                          "MapAndBatch",
                          "MaxIntraOpParallelism",
                          "Model",
                          "Optimize",
                          "Options",
                          "PaddedBatch",
                          "ParallelBatch",
                          "ParallelInterleave",
                          "ParallelMap",
                          "ParseExample",
                          "Prefetch",
                          "PrivateThreadPool",
                          "Rebatch",
                          "Repeat",
                          "Shard",
                          "Shuffle",
                          "ShuffleAndRepeat",
                          "Skip",
                          "Take",
                          "Window"})) {
      return nullptr;
    }
    if (!ReadsFiles(dataset)) return WithInput(context, dataset, ByFile(context, dataset.input()));
    // Workers must agree on the order of the files, so a shuffle of them moves after the shard.
    const Dataset* shuffle = nullptr;
    DatasetPtr files = Sharded(context, WithoutShuffles(context, dataset.input(), shuffle));
    if (shuffle != nullptr) files = WithInput(context, *shuffle, files);
    return WithInput(context, dataset, files);
  }

  static bool ReadsFiles(const Dataset& dataset) {
    const auto* function = dataset.stage()->attrs.Get<SourceFunction>("f");
    return function != nullptr && FunctionUses(*function, [](std::string_view op) {
             return op.starts_with("TFRecordDataset") || op.starts_with("TextLineDataset") ||
                    op.starts_with("FixedLengthRecordDataset");
           });
  }

  static DatasetPtr WithoutShuffles(Context& context, const Dataset& dataset, const Dataset*& shuffle) {
    if (IsKind(dataset, {"Shuffle"})) {
      shuffle = &dataset;
      return WithoutShuffles(context, dataset.input(), shuffle);
    }
    return WithInputs(context, dataset,
                      [&](const Dataset& input) { return WithoutShuffles(context, input, shuffle); });
  }

  const int64_t workers_;
  const int64_t index_;
  const int64_t replicas_;
};

// The size of the batches if one stage sets it and those after keep it, as TensorFlow tells; or else -1.
int64_t BatchSizeOf(const Dataset& dataset) {
  if (IsKind(dataset, {"Batch", "PaddedBatch", "MapAndBatch"})) return IntArgument(dataset, "batch_size");
  if (IsKind(dataset, {"Concatenate", "Zip"})) {
    const int64_t size = BatchSizeOf(*dataset.nested()[0]);
    const auto agrees = [&](const DatasetPtr& input) { return BatchSizeOf(*input) == size; };
    return std::all_of(dataset.nested().begin() + 1, dataset.nested().end(), agrees) ? size : -1;
  }
  const bool keeps = IsKind(dataset, {"AssertCardinality", "Cache", "Filter", "Finalize", "Model", "Optimize",
                                      "Options", "ParseExample", "Prefetch", "Repeat", "Shard", "Shuffle",
                                      "ShuffleAndRepeat", "Skip", "Take"});
  return keeps ? BatchSizeOf(dataset.input()) : -1;
}

struct ComputeBatchSize {
  static absl::StatusOr<Shape> Infer(const Shape& /*handle*/) { return Shape(); }
  static absl::Status Run(Context& /*context*/, const Tensor& handle, Tensor& size) {
    ASSIGN_OR_RETURN(const DatasetPtr dataset, DatasetOf(handle));
    *size.mutable_data<int64_t>() = BatchSizeOf(*dataset);
    return absl::OkStatus();
  }
};

}  // namespace

void AddShardStages(StageTable& stages) {
  stages.Add<Shard>({"ShardDataset"});
  stages.Add<AutoShard>({"AutoShardDataset"});
}

void RegisterShardOps(OpRegistry& ops) { ops.Host<ComputeBatchSize>("ComputeBatchSize"); }

}  // namespace runnel::data
