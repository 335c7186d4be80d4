// Datasets of ranges, and of tensors that are in memory.
#include <algorithm>

#include "core/dtypes.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

// The base of a dataset that can compute any of its elements from its position.
class Indexed : public Dataset {
 public:
  using Dataset::Dataset;
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 protected:
  // Gives the elements from `start` on: one, or a block of up to `want.rows`, which all exist.
  virtual absl::StatusOr<int64_t> Fetch(Context& context, int64_t start, Want want, Element& out) const = 0;
  virtual bool has_blocks() const { return true; }

  Cardinality Count(Context& /*context*/) const override { return count_; }
  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    Element element;
    RETURN_IF_ERROR(Fetch(context, index, {}, element).status());
    return element;
  }

  int64_t count_ = 0;

 private:
  class Pass final : public BlockCursor<Indexed> {
    using BlockCursor::BlockCursor;

    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
      if (next_ == stage().count_) return 0;
      want = want.AtMost(stage().count_ - next_);
      if (want.block && !stage().has_blocks()) return Gather(pull, want.rows, out);
      ASSIGN_OR_RETURN(const int64_t count, stage().Fetch(pull, next_, want, out));
      next_ += count;
      return count;
    }
    void Fields(Archive& archive) override { archive.Field("next", next_, 0, stage().count_); }

    int64_t next_ = 0;
  };
};

class Range final : public Indexed {
 public:
  explicit Range(Arguments& args) : Indexed(args), start_(args.Int("start")), step_(args.Int("step")) {
    Require(step_ != 0, "step must not be 0");
    Require((kReal | kHalves).contains(dtype()), "a range cannot have dtype ", dtype());
    const __int128 span = __int128{args.Int("stop")} - start_;
    const __int128 count = (span + step_ - (step_ > 0 ? 1 : -1)) / step_;
    // No pass gets further than this, but the size must not claim it.
    too_long_ = count > INT64_MAX;
    count_ = static_cast<int64_t>(std::clamp<__int128>(count, 0, INT64_MAX));
  }

 private:
  DType dtype() const { return types()[0].dtype; }
  Cardinality Count(Context& /*context*/) const override {
    return too_long_ ? Cardinality::kUnknown : count_;
  }

  absl::StatusOr<int64_t> Fetch(Context& context, int64_t start, Want want, Element& out) const override {
    constexpr int64_t kMaxRows = int64_t{1} << 16;
    const int64_t count = std::min(want.rows, kMaxRows);
    out.resize(1);
    ASSIGN_OR_RETURN(out[0], context.Allocate(dtype(), want.ShapeOf(count)));
    RETURN_IF_ERROR(Dispatch<kReal | kHalves>(dtype(), [&]<class T>() {
      using Wide = std::conditional_t<kIsHalf<T>, float, T>;
      uint64_t value = start_ + static_cast<uint64_t>(start) * step_;
      for (T& number : out[0].mutable_values<T>()) {
        number = T(static_cast<Wide>(static_cast<int64_t>(value)));
        value += step_;
      }
    }));
    return count;
  }

  const int64_t start_;
  const int64_t step_;
  bool too_long_ = false;
};

class Slices final : public Indexed {
 public:
  explicit Slices(Arguments& args) : Indexed(args) { count_ = OrThrow(data::CountRows(arguments())); }

 private:
  absl::StatusOr<int64_t> Fetch(Context& /*context*/, int64_t start, Want want, Element& out) const override {
    want.block ? RowsOf(arguments(), start, start + want.rows, out) : RowOf(arguments(), start, out);
    return want.rows;
  }

  std::optional<RowCounts> CountRows(RowSurvey& /*survey*/, int64_t count) const override {
    Element first;
    RowOf(arguments(), 0, first);
    const absl::StatusOr<int64_t> rows = data::CountRows(first);
    return rows.ok() ? std::optional(RowCounts(*rows, count)) : std::nullopt;
  }
};

// ListDataset, and TensorDataset as a list of one.
class List final : public Indexed {
 public:
  explicit List(Arguments& args) : Indexed(args), width_(types().size()) {
    Require(arguments().size() % width_ == 0, arguments().size(), " tensors do not make elements of ", width_,
            " components");
    count_ = static_cast<int64_t>(arguments().size() / width_);
  }

 private:
  std::span<const Tensor> Item(int64_t index) const {
    return std::span(arguments()).subspan(index * width_, width_);
  }

  // As many as have the first one's types, copied once.
  absl::StatusOr<int64_t> Fetch(Context& context, int64_t start, Want want, Element& out) const override {
    const std::span<const Tensor> first = Item(start);
    if (!want.block) {
      out.assign(first.begin(), first.end());
      return 1;
    }
    int64_t count = 1;
    while (count < want.rows && SameTypes(first, Item(start + count))) ++count;
    out.resize(width_);
    for (size_t i = 0; i < width_; ++i) {
      ASSIGN_OR_RETURN(out[i], context.Allocate(first[i].dtype(), Concatenate({count}, first[i].shape())));
      const int64_t size = first[i].size();
      for (int64_t row = 0; row < count; ++row)
        CopyElements(Item(start + row)[i], 0, out[i], row * size, size);
    }
    return count;
  }

  std::optional<RowCounts> CountRows(RowSurvey& /*survey*/, int64_t count) const override {
    RowCounts counts;
    for (int64_t i = 0; i < count; ++i) {
      const absl::StatusOr<int64_t> rows = data::CountRows(Item(i));
      if (!rows.ok()) return std::nullopt;
      counts.Add(*rows, 1);
    }
    return counts;
  }

  const size_t width_;
};

class SparseSlices final : public Indexed {
 public:
  explicit SparseSlices(Arguments& args)
      : Indexed(args),
        indices_(args.Get("indices")),
        values_(args.Get("values")),
        shape_(args.Get("dense_shape")) {
    Require(indices_.rank() == 2 && values_.rank() == 1 && shape_.rank() == 1 && shape_.size() > 0 &&
                indices_.dim(0) == values_.size() && indices_.dim(1) == shape_.size(),
            "indices ", indices_.shape(), ", values ", values_.shape(), " and dense_shape ", shape_.shape(),
            " do not make a sparse tensor");
    for (int64_t size : IntsOf(shape_))
      Require(size >= 0, "dense_shape ", IntsOf(shape_), " has a negative size");
    count_ = IntAt(shape_, 0);
    for (int64_t i = 0; i < values_.size(); ++i) rows_.push_back(IntAt(indices_, i * shape_.size()));
    if (!std::is_sorted(rows_.begin(), rows_.end())) {
      Throw(Unimplemented("the sparse tensor must be ordered along its first axis"));
    }
  }

 private:
  bool has_blocks() const override { return false; }

  absl::StatusOr<int64_t> Fetch(Context& context, int64_t row, Want /*want*/, Element& out) const override {
    const auto [first, last] = std::equal_range(rows_.begin(), rows_.end(), row);
    const int64_t begin = first - rows_.begin(), count = last - first, rank = shape_.size() - 1;
    ASSIGN_OR_RETURN(Tensor indices, context.Allocate(DType::kInt64, {count, rank}));
    for (int64_t i = 0; i < count; ++i)
      CopyElements(indices_, (begin + i) * (rank + 1) + 1, indices, i * rank, rank);
    out = {indices, values_.View({count}, begin), shape_.View({rank}, 1)};
    return 1;
  }

  const Tensor indices_;
  const Tensor values_;
  const Tensor shape_;
  std::vector<int64_t> rows_;
};

}  // namespace

absl::StatusOr<DatasetPtr> ListMaker::Make(Context& context, Element values) {
  return Catching([&]() -> absl::StatusOr<DatasetPtr> {
    if (stage_ == nullptr || stage_->groups[0].count != std::ssize(values)) {
      stage_ = MakeStage("ListDataset", name_, values, TypeAttrs(types_));
    }
    return MakeDataset(context, stage_, std::move(values));
  });
}

void AddSourceStages(StageTable& stages) {
  stages.Add<Range>({"RangeDataset"});
  stages.Add<Slices>({"TensorSliceDataset"});
  stages.Add<List>({"TensorDataset", "ListDataset"});
  stages.Add<SparseSlices>({"SparseTensorSliceDataset"});
}

}  // namespace runnel::data
