// Stages that pass on some or all of their input's elements, unchanged and in order.
#include <chrono>
#include <set>
#include <thread>

#include "core/dtypes.h"
#include "core/environment.h"
#include "ops/data/lookahead.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

class Take final : public Dataset {
 public:
  explicit Take(Arguments& args) : Dataset(args), count_(args.Int("count")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    return Min(input().Size(context), count_ < 0 ? Cardinality::kInfinite : count_);
  }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return input().Rows(survey, count);
  }
  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    return input().At(context, index);
  }

  class Pass final : public BlockCursor<Take> {
    using BlockCursor::BlockCursor;

    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
      if (left_ == 0 || input_ == nullptr) {
        input_.reset();  // Stops its work ahead.
        return 0;
      }
      ASSIGN_OR_RETURN(const int64_t count, input_->Get(pull, want.AtMost(left_), out));
      left_ -= count;
      return count;
    }
    void Fields(Archive& archive) override {
      archive.Field("left", left_, 0, limit());
      archive.Child("input", input_, stage().input());
    }
    int64_t limit() const { return stage().count_ < 0 ? INT64_MAX : stage().count_; }

    int64_t left_ = limit();
    IteratorPtr input_ = left_ > 0 ? stage().input().Begin() : nullptr;
  };

  const int64_t count_;  // Negative takes everything.
};

class Skip final : public Dataset {
 public:
  explicit Skip(Arguments& args) : Dataset(args), count_(args.Int("count")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    if (count_ < 0) return 0;
    return input().Size(context).Then([&](int64_t size) { return std::max<int64_t>(size - count_, 0); });
  }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    std::optional<RowCounts> rows = input().Rows(survey, AddDims(count_, count));
    if (rows && rows->Uniform()) return RowCounts(*rows->Uniform(), count);
    const std::optional<RowCounts> skipped = input().Rows(survey, count_);
    if (!rows || !skipped || AddDims(count_, count) == INT64_MAX) return std::nullopt;
    rows->Add(*skipped, -1);
    return rows;
  }
  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    return input().At(context, index + count_);
  }

  class Pass final : public BlockCursor<Skip> {
    using BlockCursor::BlockCursor;

    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
      if (stage().count_ < 0) return 0;
      RETURN_IF_ERROR(input_->Discard(pull, left_));
      return input_->Get(pull, want, out);
    }
    void Fields(Archive& archive) override {
      archive.Field("left", left_, 0, std::max<int64_t>(stage().count_, 0));
      input_->Checkpoint(archive);
    }

    int64_t left_ = std::max<int64_t>(stage().count_, 0);
    const IteratorPtr input_ = stage().input().Begin();
  };

  const int64_t count_;  // Negative skips everything.
};

class TakeWhile final : public Dataset {
 public:
  explicit TakeWhile(Arguments& args) : Dataset(args), predicate_(args.Bind("predicate")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<TakeWhile> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
      if (!more) return false;
      const absl::StatusOr<Tensor> verdict =
          stage().predicate_.CallForScalar(pull, out, DType::kBool, "the predicate");
      if (!verdict.ok()) return input_->Retry(pull, verdict.status(), out);
      return *verdict->data<bool>();
    }
    void Fields(Archive& archive) override { input_->Checkpoint(archive); }

    const IteratorPtr input_ = stage().input().Begin();
  };

  const Closure predicate_;
};

class Unique final : public Dataset {
 public:
  explicit Unique(Arguments& args) : Dataset(args) {
    const std::vector<TensorType>& given = input().types();
    Require(given.size() == 1 && (kIndices | DType::kString).contains(given[0].dtype),
            "unique takes elements of one int32, int64 or string component");
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<Unique> {
    using Cursor::Cursor;

    static std::string KeyOf(const Tensor& value) {
      if (kPlain.contains(value.dtype())) return {value.data<char>(), value.bytes().size()};
      std::string key;
      if (value.dtype() != DType::kString) return key;
      for (const std::string& text : value.values<std::string>()) {
        AppendVarint(key, text.size());
        key += text;
      }
      return key;
    }

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (true) {
        ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
        if (!more) return false;
        ASSIGN_OR_RETURN(const bool is_new, Remember(pull, KeyOf(out[0])));
        if (is_new) return true;
        RETURN_IF_ERROR(pull.Poll());
      }
    }

    absl::StatusOr<bool> Remember(Context& context, const std::string& key) {
      constexpr size_t kNodeBytes = 96;  // With what malloc adds.
      const auto place = seen_.lower_bound(key);
      if (place != seen_.end() && *place == key) return false;
      RETURN_IF_ERROR(memory_.Add(context.environment().allocator(), kNodeBytes + key.size()));
      seen_.insert(place, key);
      return true;
    }

    void Fields(Archive& archive) override {
      std::vector<std::string> keys(seen_.begin(), seen_.end());
      archive.Field("seen", keys);
      for (const std::string& key : keys) OrThrow(Remember(archive.pull(), key).status());
      input_->Checkpoint(archive);
    }

    std::set<std::string> seen_;
    Reservation memory_;
    const IteratorPtr input_ = stage().input().Begin();
  };
};

class IgnoreErrors final : public Dataset {
 public:
  using Dataset::Dataset;
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<IgnoreErrors> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (true) {
        absl::StatusOr<bool> more = input_->Next(pull, out);
        if (more.ok() || pull.Interrupted(more.status())) return more;
        RETURN_IF_ERROR(pull.Poll());
      }
    }
    void Fields(Archive& archive) override { input_->Checkpoint(archive); }

    const IteratorPtr input_ = stage().input().Begin();
  };
};

class AssertCardinality final : public Alias {
 public:
  explicit AssertCardinality(Arguments& args)
      : Alias(args), expected_(args.Int("cardinality", Cardinality::kUnknown)) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& /*context*/) const override { return expected_; }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    const bool exist = Min(input().Size(survey.context), count) == count;
    return exist ? input().Rows(survey, count)
                 : Dataset::CountRows(survey, count);  // NOLINT(bugprone-parent-virtual-call)
  }

  class Pass final : public Cursor<AssertCardinality> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      const Cardinality expected = stage().expected_;
      ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
      seen_ += more ? 1 : 0;
      if (more ? !expected.finite() || seen_ <= expected.value() : expected == seen_) return more;
      return FailedPrecondition("the dataset was asserted to have ",
                                expected.infinite() ? "endless" : Cat(expected.value()),
                                " elements, but has ", more ? "at least " : "", seen_);
    }
    void Fields(Archive& archive) override {
      archive.Field("seen", seen_, 0, INT64_MAX - 1);
      input_->Checkpoint(archive);
    }

    int64_t seen_ = 0;
    const IteratorPtr input_ = stage().input().Begin();
  };

  const Cardinality expected_;
};

class Sleep final : public Alias {
 public:
  explicit Sleep(Arguments& args) : Alias(args), microseconds_(args.Int("sleep_microseconds", 0)) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<Sleep> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      constexpr int64_t kNap = 5000;
      for (int64_t left = stage().microseconds_; left > 0; left -= kNap) {
        std::this_thread::sleep_for(std::chrono::microseconds(std::min(left, kNap)));
        RETURN_IF_ERROR(pull.CheckInterrupt());
      }
      return input_->Next(pull, out);
    }
    void Fields(Archive& archive) override { input_->Checkpoint(archive); }

    const IteratorPtr input_ = stage().input().Begin();
  };

  const int64_t microseconds_;
};

class Prefetch final : public Alias {
 public:
  explicit Prefetch(Arguments& args) : Alias(args), depth_(args.Int("buffer_size", kAutotune)) {}
  IteratorPtr Begin() const override {
    return depth_ == 0 ? input().Begin() : std::make_unique<Prefetcher>(*this, input().Begin(), depth_);
  }

 private:
  const int64_t depth_;
};

// Its inputs have the same elements.
class ChooseFastest final : public Alias {
 public:
  explicit ChooseFastest(Arguments& args) : Alias(args), first_(args.Inputs("input_datasets")[0]) {}

 private:
  const Dataset& target() const override { return *first_; }
  const DatasetPtr first_;
};

}  // namespace

void AddSelectingStages(StageTable& stages) {
  stages.Add<Take>({"TakeDataset"});
  stages.Add<Skip>({"SkipDataset"});
  stages.Add<TakeWhile>({"TakeWhileDataset"});
  stages.Add<Unique>({"UniqueDataset"});
  stages.Add<IgnoreErrors>({"IgnoreErrorsDataset"});
  stages.Add<AssertCardinality>({"AssertCardinalityDataset"});
  stages.Add<Sleep>({"SleepDataset"});
  stages.Add<Prefetch>({"PrefetchDataset"});
  stages.Add<ChooseFastest>({"ChooseFastestDataset"});
  // These steer TensorFlow's optimiser, threads and statistics, and change no element.
  stages.Add<Alias>({"AssertNextDataset", "AssertPrevDataset", "BytesProducedStatsDataset", "FinalizeDataset",
                     "LatencyStatsDataset", "MaxIntraOpParallelismDataset", "ModelDataset",
                     "NonSerializableDataset", "OptimizeDataset", "OptimizeDatasetV2", "OptionsDataset",
                     "PrivateThreadPoolDataset", "RewriteDataset", "ThreadPoolDataset"});
}

}  // namespace runnel::data
