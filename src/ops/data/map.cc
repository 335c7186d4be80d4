// Stages that call a function on each element: map, filter and scan.
#include <algorithm>

#include "core/environment.h"
#include "ops/data/lookahead.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

// A function's OUT_OF_RANGE ends the dataset, unless the stage has promised to keep its input's size.
absl::Status NotTheEnd(const absl::Status& error) {
  return absl::IsOutOfRange(error) ? Invalid("the function was out of range: ", error.message()) : error;
}

// Keeps the rows of `block` that `verdicts` marks, and returns how many.
absl::StatusOr<int64_t> KeepRows(Context& context, const Tensor& verdicts, Element& block) {
  const std::span<const bool> keep = verdicts.values<bool>();
  const int64_t count = std::count(keep.begin(), keep.end(), true);
  if (count == 0 || count == verdicts.size()) return count;
  for (Tensor& component : block) {
    Shape shape = component.shape();
    shape[0] = count;
    ASSIGN_OR_RETURN(Tensor kept, context.Allocate(component.dtype(), std::move(shape)));
    const int64_t width = component.size() / verdicts.size();
    auto end = keep.begin();
    for (int64_t done = 0; done < count;) {
      const auto begin = std::find(end, keep.end(), true);
      end = std::find(begin, keep.end(), false);
      CopyElements(component, (begin - keep.begin()) * width, kept, done * width, (end - begin) * width);
      done += end - begin;
    }
    component = std::move(kept);
  }
  return count;
}

// A map or a filter, of any parallelism.
class Transform final : public Dataset {
 public:
  explicit Transform(Arguments& args)
      : Dataset(args),
        is_filter_(args.stage().functions.contains("predicate")),
        keeps_size_(is_filter_ || args.Has("dense_defaults") ||
                    args.attrs().GetOr("preserve_cardinality", false)),
        calls_(args.Has("num_parallel_calls") ? args.PositiveOrAutotune("num_parallel_calls") : 0),
        own_(args.Has("dense_defaults") ? ParseExampleClosure(args)
                                        : args.Bind(is_filter_ ? "predicate" : "f")),
        optimize_(args.context().environment().options().optimize) {
    if (optimize_) Fuse();
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

  std::vector<std::string> ComponentNames() const override {
    const Attrs& attrs = stage()->attrs;
    if (attrs.Find("dense_keys") == nullptr) return Dataset::ComponentNames();
    std::vector<std::string> names;
    for (const char* kind : {"dense_keys", "sparse_keys", "ragged_keys"}) {
      if (const auto* keys = attrs.Get<std::vector<std::string>>(kind))
        names.insert(names.end(), keys->begin(), keys->end());
    }
    std::sort(names.begin(), names.end());
    return names;
  }

 private:
  static Closure ParseExampleClosure(const Arguments& args) {
    const std::span<const Tensor> defaults = args.List("dense_defaults");
    return {std::make_shared<Function>(ParseExampleRecipe(args.stage().attrs)),
            {defaults.begin(), defaults.end()}};
  }

  // Joins the function to those of the maps just before it.
  void Fuse() {
    constexpr int kMaxFused = 32;
    const auto* earlier = dynamic_cast<const Transform*>(&input());
    if (earlier == nullptr || earlier->is_filter_ || !earlier->keeps_size_ || !keeps_size_ ||
        (earlier->calls_ == 0) != (calls_ == 0) || earlier->fused_stages_ == kMaxFused) {
      return;
    }
    const Closure& first = earlier->fused_stages_ > 0 ? earlier->fused_ : earlier->own_;
    fused_.function = own_.function->After(first.function, own_.captured.size(), is_filter_);
    if (fused_.function == nullptr) return;
    fused_.captured = first.captured;
    fused_.captured.insert(fused_.captured.end(), own_.captured.begin(), own_.captured.end());
    fused_stages_ = earlier->fused_stages_ + 1;
  }

  Cardinality Count(Context& context) const override {
    const Cardinality size = input().Size(context);
    return size == 0 || (keeps_size_ && !is_filter_) ? size : Cardinality::kUnknown;
  }

  // Asks the function's graph what each number of rows becomes.
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    constexpr size_t kMaxSizes = 64;
    const std::optional<RowCounts> given = is_filter_ ? std::nullopt : input().Rows(survey, count);
    if (!given || given->counts().size() > kMaxSizes) return Dataset::CountRows(survey, count);
    RowCounts rows;
    for (const auto& [size, elements] : given->counts()) {
      const std::optional<int64_t> mapped = RowsFor(survey.context, size);
      if (!mapped) return Dataset::CountRows(survey, count);
      rows.Add(*mapped, elements);
    }
    return rows;
  }

  std::optional<int64_t> RowsFor(Context& context, int64_t rows) const {
    std::vector<TensorType> given = input().types();
    for (TensorType& type : given) {
      if (type.shape.rank() < 1) return std::nullopt;
      type.shape[0] = rows;
    }
    const absl::StatusOr<std::vector<TensorType>> results =
        own_.function->ResultTypes(context, given, own_.captured);
    if (!results.ok() || results->empty()) return std::nullopt;
    const int64_t first = DimOrUnknown(results->front().shape, 0);
    const auto agrees = [&](const TensorType& type) { return DimOrUnknown(type.shape, 0) == first; };
    return Known(first) && std::all_of(results->begin(), results->end(), agrees) ? std::optional(first)
                                                                                 : std::nullopt;
  }

  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    ASSIGN_OR_RETURN(Element element, input().At(context, index));
    RETURN_IF_ERROR(Apply(context, own_, element).status());
    return element;
  }

  // A Lookahead's work.
  absl::StatusOr<bool> Apply(Context& context, const Closure& function, Element& element) const {
    Element results;
    if (absl::Status status = function.Call(context, element, results); !status.ok()) {
      if (keeps_size_ || !absl::IsOutOfRange(status)) return is_filter_ ? status : NotTheEnd(status);
      element.clear();
      return true;
    }
    if (results.empty()) return Invalid("the function must give at least one value");
    bool keep = true;
    if (is_filter_) {
      const size_t verdicts = &function == &fused_ ? 1 : results.size();
      RETURN_IF_ERROR(RequireScalarResult(std::span(results).last(verdicts), DType::kBool, "the predicate"));
      keep = *results.back().data<bool>();
      results.pop_back();
    }
    if (!results.empty()) element = std::move(results);
    return keep;
  }

  class Pass final : public Cursor<Transform> {
    using Cursor::Cursor;

    // The passes of fused maps stay in place, unused, so that the saved state is that of the stages as
    // written. One that was restored with elements in hand is used, and nothing is fused.
    void Prepare() {
      if (lookahead_) return;
      source_ = input_.get();
      function_ = &stage().own_;
      Iterator* source = source_;
      int passed = 0;
      for (; passed < stage().fused_stages_ && source->undisturbed(); ++passed) {
        source = static_cast<Pass*>(source)->input_.get();
      }
      if (passed > 0 && passed == stage().fused_stages_) {
        source_ = source;
        function_ = &stage().fused_;
      }
      const auto work = [this](Context& context, Element& element) {
        return stage().Apply(context, *function_, element);
      };
      const int64_t width = function_->function->is_sequential() ? 1
                            : stage().calls_ == 0                ? kAutotune
                                                                 : stage().calls_;
      lookahead_.emplace(*source_, work, stage().calls_, width);
    }

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      Prepare();
      return lookahead_->Next(pull, out);
    }

    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
      Prepare();
      while (want.block && stage().optimize_ && function_->function->may_take_blocks() &&
             lookahead_->idle()) {
        // One element shows whether the function can take blocks, before many are gathered for it.
        ASSIGN_OR_RETURN(
            const int64_t rows,
            source_->Get(pull, function_->function->has_taken_block() ? want : Want::Block(1), out));
        if (rows == 0) return 0;
        const std::optional<int64_t> kept = ApplyToBlock(pull, out);
        if (kept > 0) return *kept;
        if (!kept) {
          // One by one, each element meets its own error in its own place.
          source_->PutBackRows(out, rows);
          break;
        }
        RETURN_IF_ERROR(pull.Poll());
      }
      return Cursor::Read(pull, want, out);
    }

    std::optional<int64_t> ApplyToBlock(Context& context, Element& block) const {
      Element results;
      if (!function_->function->CallOnBlock(context, block, function_->captured, results) ||
          results.empty()) {
        return std::nullopt;
      }
      absl::StatusOr<int64_t> kept = block[0].dim(0);
      if (stage().is_filter_) {
        const Tensor verdicts = std::move(results.back());
        results.pop_back();
        const bool fused = function_ == &stage().fused_;
        if (verdicts.dtype() != DType::kBool || verdicts.rank() != 1 || results.empty() == fused)
          return std::nullopt;
        if (!fused) results = block;
        kept = KeepRows(context, verdicts, results);
      }
      if (!kept.ok()) return std::nullopt;
      block = std::move(results);
      return *kept;
    }

    // A function that was not asked to run in parallel still may, on elements that will surely be needed.
    void Anticipate(int64_t count) override {
      Prepare();
      if (stage().calls_ != 0 || (stage().optimize_ && function_->function->known_pure()))
        lookahead_->Expect(count);
    }

    absl::StatusOr<std::vector<Outcome>> Settle(PullContext& pull) override {
      return lookahead_ ? lookahead_->Settle(pull) : std::vector<Outcome>();
    }
    void Fields(Archive& archive) override { input_->Checkpoint(archive); }

    const IteratorPtr input_ = stage().input().Begin();
    Iterator* source_ = nullptr;
    const Closure* function_ = nullptr;
    std::optional<Lookahead> lookahead_;
  };

  const bool is_filter_;
  const bool keeps_size_;
  const int64_t calls_;  // 0 unless it was asked to run in parallel.
  const Closure own_;
  const bool optimize_;
  Closure fused_;
  int fused_stages_ = 0;  // Before this one.
};

class Scan final : public Dataset {
 public:
  explicit Scan(Arguments& args)
      : Dataset(args),
        initial_(args.List("initial_state")),
        function_(args.Bind("f")),
        keeps_size_(args.attrs().Bool("preserve_cardinality")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    return keeps_size_ ? input().Size(context) : Cardinality::kUnknown;
  }

  class Pass final : public Cursor<Scan> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      ASSIGN_OR_RETURN(const bool more, input_->Next(pull, element_));
      if (!more) return false;
      const auto width = std::ssize(state_);
      state_.insert(state_.end(), element_.begin(), element_.end());
      const absl::Status status = stage().function_.Call(pull, state_, out);
      state_.resize(width);
      if (absl::IsOutOfRange(status) && !stage().keeps_size_) return false;
      if (!status.ok()) return input_->Retry(pull, NotTheEnd(status), element_);
      if (std::ssize(out) <= width) {
        return Invalid("the function must give ", width, " values of state and then an element, but gives ",
                       out.size());
      }
      std::move(out.begin(), out.begin() + width, state_.begin());
      out.erase(out.begin(), out.begin() + width);
      return true;
    }
    void Fields(Archive& archive) override {
      archive.Field("state", state_);
      input_->Checkpoint(archive);
    }

    Element state_{stage().initial_.begin(), stage().initial_.end()};
    Element element_;
    const IteratorPtr input_ = stage().input().Begin();
  };

  const std::span<const Tensor> initial_;
  const Closure function_;
  const bool keeps_size_;
};

}  // namespace

void AddMapStages(StageTable& stages) {
  stages.Add<Transform>({"MapDataset", "ParallelMapDataset", "ParallelMapDatasetV2", "FilterDataset",
                         "ParallelFilterDataset", "ParseExampleDataset", "ParseExampleDatasetV2"});
  stages.Add<Scan>({"ScanDataset"});
}

}  // namespace runnel::data
