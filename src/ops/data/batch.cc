// Stages that stack consecutive elements.
#include <algorithm>
#include <numeric>

#include "core/dtypes.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

class Batching : public Dataset {
 public:
  explicit Batching(Arguments& args)
      : Dataset(args), size_(args.Int("batch_size", 1)), drop_remainder_(args.Flag("drop_remainder")) {
    if (args.Has("num_parallel_calls")) args.PositiveOrAutotune("num_parallel_calls");
  }

 protected:
  // What is batched.
  virtual const Dataset& rows() const { return input(); }

  Cardinality Count(Context& context) const override {
    return rows().Size(context).Then(
        [&](int64_t size) { return drop_remainder_ ? size / size_ : CeilDiv(size, size_); });
  }

  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    const Cardinality available = rows().Size(survey.context);
    if (drop_remainder_ || available.infinite()) return RowCounts(size_, count);
    if (!available.finite()) return std::nullopt;
    RowCounts counts(size_, count - 1);
    counts.Add(std::min(size_, available.value() - (count - 1) * size_), 1);
    return counts;
  }

  const int64_t size_;
  const bool drop_remainder_;
};

class Batch : public Batching {
 public:
  using Batching::Batching;
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  // Whether an error also uses up the rest of its batch.
  virtual bool fails_whole() const { return false; }

  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    std::vector<Element> blocks;
    const int64_t begin = index * size_, end = std::min(AddDims(begin, size_), rows().Size(context).value());
    for (int64_t row = begin; row < end; ++row) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      ASSIGN_OR_RETURN(Element element, rows().At(context, row));
      for (Tensor& component : element) component = component.View(Concatenate({1}, component.shape()));
      blocks.push_back(std::move(element));
    }
    Element batch;
    RETURN_IF_ERROR(JoinBlocks(context, blocks, absl::StatusCode::kInvalidArgument, batch));
    return batch;
  }

  class Pass final : public Cursor<Batch> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (read_ < stage().size_) {
        RETURN_IF_ERROR(pull.CheckRoomToHold(blocks_.size(), stage()));
        Element block;
        const absl::StatusOr<int64_t> count = input_->Get(pull, Want::Block(stage().size_ - read_), block);
        if (pull.Interrupted(count.status())) return count.status();
        error_.Update(count.status());
        if (count.ok() ? *count == 0 : !stage().fails_whole()) break;
        read_ += count.value_or(1);
        if (count.ok()) blocks_.push_back(std::move(block));
        if (read_ < stage().size_) RETURN_IF_ERROR(pull.CheckInterrupt());
      }
      const bool whole = std::exchange(read_, 0) == stage().size_;
      std::vector<Element> blocks = std::exchange(blocks_, {});
      RETURN_IF_ERROR(std::exchange(error_, absl::OkStatus()));
      if (blocks.empty() || (stage().drop_remainder_ && !whole)) return false;
      RETURN_IF_ERROR(JoinBlocks(pull, blocks, absl::StatusCode::kInvalidArgument, out));
      return true;
    }
    void Fields(Archive& archive) override {
      archive.Field("read", read_, 0, stage().size_ - 1);
      archive.Field("blocks", blocks_);
      archive.Field("error", error_);
      input_->Checkpoint(archive);
    }

    int64_t read_ = 0;
    std::vector<Element> blocks_;
    absl::Status error_;
    const IteratorPtr input_ = stage().rows().Begin();
  };
};

class MapAndBatch final : public Batch {
 public:
  explicit MapAndBatch(Arguments& args) : Batch(args) {
    Element arguments = {args.Get("input_dataset")};
    for (const Tensor& captured : args.List("other_arguments")) arguments.push_back(captured);
    arguments.push_back(args.Get("num_parallel_calls"));
    std::vector<TensorType> mapped = types();
    for (TensorType& type : mapped)
      type.shape = type.shape.rank() > 0 ? SubShape(type.shape, 1) : Shape::UnknownRank();
    const Attrs attrs =
        TypeAttrs(mapped).With("preserve_cardinality", args.attrs().Bool("preserve_cardinality"));
    map_ = MakeDataset(args.context(), "ParallelMapDatasetV2", stage()->name, std::move(arguments), attrs,
                       stage()->functions);
  }

 private:
  const Dataset& rows() const override { return *map_; }
  bool fails_whole() const override { return true; }

  DatasetPtr map_;
};

// A batch of elements whose shapes differ, which are all seen before they are stacked.
class UnevenBatch : public Batching {
 public:
  using Batching::Batching;
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 protected:
  virtual absl::Status Stack(Context& context, std::vector<Element>& elements, Element& out) const = 0;

  // `limits` with each unknown size the largest that component `index` has.
  static absl::StatusOr<Shape> Bounds(const std::vector<Element>& elements, size_t index, DType dtype,
                                      const Shape& limits) {
    Shape bounds = limits;
    for (const Element& element : elements) {
      const Tensor& item = element[index];
      if (item.rank() != limits.rank() || item.dtype() != dtype) {
        return Invalid("component ", index, " is ", item.dtype(), item.shape(), ", and cannot be padded to ",
                       dtype, limits);
      }
      for (int axis = 0; axis < limits.rank(); ++axis) {
        if (Known(limits[axis]) && item.dim(axis) > limits[axis]) {
          return DataLoss("component ", index, " has shape ", item.shape(), ", which is larger than ",
                          limits);
        }
        bounds[axis] = std::max(bounds[axis], item.dim(axis));
      }
    }
    return bounds;
  }

  static Shape Limits(const Tensor& sizes, std::string_view what) {
    Require(sizes.rank() == 1, what, " must be a vector, but its shape is ", sizes.shape());
    for (int64_t size : IntsOf(sizes)) Require(size >= Shape::kUnknown, what, " has the size ", size);
    return Shape(sizes.values<int64_t>());
  }

 private:
  class Pass final : public Cursor<UnevenBatch> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (std::ssize(elements_) < stage().size_) {
        // Said again after the first element, which shows whether a map before this may run in parallel.
        if (elements_.size() < 2) input_->Expect(stage().size_ - std::ssize(elements_));
        RETURN_IF_ERROR(pull.CheckInterrupt());
        RETURN_IF_ERROR(pull.CheckRoomToHold(elements_.size(), stage()));
        Element element;
        const absl::StatusOr<bool> more = input_->Next(pull, element);
        if (!more.ok() && !pull.Interrupted(more.status())) elements_.clear();
        RETURN_IF_ERROR(more.status());
        if (!*more) break;
        elements_.push_back(std::move(element));
      }
      std::vector<Element> elements = std::exchange(elements_, {});
      if (elements.empty() || (stage().drop_remainder_ && std::ssize(elements) < stage().size_)) return false;
      for (const Element& element : elements) {
        if (element.size() == stage().types().size()) continue;
        return Invalid("expected ", stage().types().size(), " components, but got ", element.size());
      }
      RETURN_IF_ERROR(stage().Stack(pull, elements, out));
      return true;
    }
    void Fields(Archive& archive) override {
      archive.Field("elements", elements_);
      input_->Checkpoint(archive);
    }

    std::vector<Element> elements_;
    const IteratorPtr input_ = stage().input().Begin();
  };
};

// Calls `visit` with the position of each run along the last axis of a non-empty shape.
void ForEachRun(const Shape& shape, FunctionRef<void(const Dims& position, int64_t offset)> visit) {
  Dims position(shape.rank(), 0);
  const int64_t length = shape.rank() > 0 ? shape.back() : 1, size = shape.num_elements();
  for (int64_t offset = 0; offset < size; offset += length) {
    visit(position, offset);
    for (int axis = shape.rank() - 2; axis >= 0 && ++position[axis] == shape[axis]; --axis)
      position[axis] = 0;
  }
}

class PaddedBatch final : public UnevenBatch {
 public:
  explicit PaddedBatch(Arguments& args) : UnevenBatch(args), padding_(args.List("padding_values")) {
    for (const Tensor& sizes : args.List("padded_shapes")) limits_.push_back(Limits(sizes, "a padded shape"));
    Require(limits_.size() == types().size() && padding_.size() == types().size(), "there are ",
            types().size(), " components, but ", limits_.size(), " padded shapes and ", padding_.size(),
            " padding values");
    for (const Tensor& value : padding_) OrThrow(WithRank(value.shape(), 0, "a padding value"));
  }

 private:
  absl::Status Stack(Context& context, std::vector<Element>& elements, Element& out) const override {
    out.resize(limits_.size());
    for (size_t i = 0; i < out.size(); ++i) {
      ASSIGN_OR_RETURN(const Shape bounds, Bounds(elements, i, padding_[i].dtype(), limits_[i]));
      ASSIGN_OR_RETURN(out[i],
                       context.Allocate(padding_[i].dtype(), Concatenate({std::ssize(elements)}, bounds)));
      FillElements(padding_[i], out[i], 0, out[i].size());
      const Dims strides = RowMajorStrides(bounds);
      const int64_t size = bounds.num_elements();
      int64_t start = 0;
      for (Element& element : elements) {
        Tensor& item = element[i];
        if (item.rank() < 2 || item.size() == size) {
          MoveElements(item, out[i], start);
        } else {
          ForEachRun(item.shape(), [&](const Dims& position, int64_t offset) {
            const int64_t target =
                std::inner_product(position.begin(), position.end(), strides.begin(), start);
            CopyElements(item, offset, out[i], target, item.shape().back());
          });
        }
        start += size;
      }
    }
    return absl::OkStatus();
  }

  const std::span<const Tensor> padding_;
  std::vector<Shape> limits_;
};

class DenseToSparseBatch final : public UnevenBatch {
 public:
  explicit DenseToSparseBatch(Arguments& args)
      : UnevenBatch(args), limits_(Limits(args.Get("row_shape"), "row_shape")) {
    Require(input().types().size() == 1 && types().size() == 1, "the elements must have one component");
  }

 private:
  std::optional<RowCounts> CountRows(RowSurvey& /*survey*/, int64_t /*count*/) const override {
    return std::nullopt;
  }

  absl::Status Stack(Context& context, std::vector<Element>& elements, Element& out) const override {
    const DType dtype = elements[0][0].dtype();
    ASSIGN_OR_RETURN(const Shape bounds, Bounds(elements, 0, dtype, limits_));
    int64_t count = 0;
    for (const Element& element : elements) count += element[0].size();
    ASSIGN_OR_RETURN(Tensor indices, context.Allocate(DType::kInt64, {count, bounds.rank() + 1}));
    ASSIGN_OR_RETURN(Tensor values, context.Allocate(dtype, {count}));
    auto* index = indices.mutable_data<int64_t>();
    for (int64_t row = 0, start = 0; row < std::ssize(elements); start += elements[row++][0].size()) {
      Tensor& item = elements[row][0];
      MoveElements(item, values, start);
      ForEachRun(item.shape(), [&](const Dims& position, int64_t /*offset*/) {
        for (int64_t last = 0; last < (item.rank() > 0 ? item.shape().back() : 1); ++last) {
          *index++ = row;
          index = std::copy(position.begin(), position.end(), index);
          if (item.rank() > 0) index[-1] = last;
        }
      });
    }
    const Element parts = {indices, values,
                           IntVector(DType::kInt64, Concatenate({std::ssize(elements)}, bounds).dims())};
    return pack_.Call(context, parts, {}, out);
  }

  const Shape limits_;
  const Function pack_{PackSparseRecipe()};
};

}  // namespace

void AddBatchStages(StageTable& stages) {
  stages.Add<Batch>({"BatchDataset", "BatchDatasetV2", "ParallelBatchDataset"});
  stages.Add<MapAndBatch>({"MapAndBatchDataset"});
  stages.Add<PaddedBatch>({"PaddedBatchDataset", "PaddedBatchDatasetV2"});
  stages.Add<DenseToSparseBatch>({"DenseToSparseBatchDataset"});
}

}  // namespace runnel::data
