// Stages that cut batches up, or join them again.
#include <algorithm>

#include "ops/data/stages.h"

namespace runnel::data {
namespace {

// The rows of a dataset's batches, as one sequence.
class RowStream {
 public:
  explicit RowStream(const Dataset& batches) : input_(batches.Begin()) {}

  // Views of the next rows, which lie within one batch. Returns how many, which is 0 for an empty batch, or
  // nothing at the end.
  absl::StatusOr<std::optional<int64_t>> Read(PullContext& pull, Want want, Element& out) {
    if (next_ == rows_) {
      next_ = rows_ = 0;
      ASSIGN_OR_RETURN(const bool more, input_->Next(pull, batch_));
      if (!more) return std::nullopt;
      ASSIGN_OR_RETURN(rows_, CountRows(batch_));
    }
    const int64_t count = std::min(want.rows, rows_ - next_);
    if (want.block) {
      RowsOf(batch_, next_, next_ + count, out);
    } else if (count > 0) {
      RowOf(batch_, next_, out);
    }
    next_ += count;
    if (next_ == rows_) batch_.clear();
    return count;
  }

  // Only the rows that are left are saved.
  void Checkpoint(Archive& archive) {
    Element rest;
    if (next_ < rows_) RowsOf(batch_, next_, rows_, rest);
    archive.Field("rest", rest);
    const absl::StatusOr<int64_t> rows = CountRows(rest);
    archive.Check(rows.ok(), "a batch has no rows");
    batch_ = std::move(rest);
    rows_ = *rows;
    next_ = 0;
    input_->Checkpoint(archive);
  }

 private:
  const IteratorPtr input_;
  Element batch_;
  int64_t rows_ = 0;
  int64_t next_ = 0;
};

class Unbatch final : public Dataset {
 public:
  using Dataset::Dataset;
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override { return input().TotalRows(context); }

  class Pass final : public BlockCursor<Unbatch> {
    using BlockCursor::BlockCursor;

    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
      while (true) {
        ASSIGN_OR_RETURN(const std::optional<int64_t> count, rows_.Read(pull, want, out));
        if (count != 0) return count.value_or(0);
        RETURN_IF_ERROR(pull.Poll());
      }
    }
    void Fields(Archive& archive) override { rows_.Checkpoint(archive); }

    RowStream rows_{stage().input()};
  };
};

// Gives batches of each of the sizes in turn, over and over.
class Rebatch final : public Dataset {
 public:
  explicit Rebatch(Arguments& args)
      : Dataset(args),
        sizes_(args.Get("batch_sizes").values<int64_t>()),
        drop_remainder_(args.Flag("drop_remainder")) {
    const Shape& shape = args.Get("batch_sizes").shape();
    Require(shape.rank() <= 1, "batch_sizes must be a scalar or a vector, but its shape is ", shape);
    Require(!sizes_.empty(), "batch_sizes must not be empty");
    for (int64_t size : sizes_) {
      Require(size >= 0, "batch_sizes must not be negative, but is ", sizes_);
      cycle_rows_ += size;
    }
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  // Where the sizes stand when `rows` run out.
  struct Ending {
    Cardinality whole_batches = 0;
    int64_t rows_left = 0;  // Too few for the next size.
  };

  Ending EndingOf(int64_t rows) const {
    auto left = static_cast<int64_t>(rows % cycle_rows_);
    int64_t next = 0;
    for (; sizes_[next] <= left; ++next) left -= sizes_[next];
    return {Cardinality(static_cast<int64_t>(rows / cycle_rows_)) * std::ssize(sizes_) + next, left};
  }

  Cardinality Count(Context& context) const override {
    if (cycle_rows_ == 0) return Cardinality::kInfinite;  // It never reads its input.
    return input().TotalRows(context).Then([&](int64_t rows) {
      const Ending ending = EndingOf(rows);
      return ending.whole_batches + (ending.rows_left > 0 && !drop_remainder_ ? 1 : 0);
    });
  }

  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    RowCounts counts;
    if (!drop_remainder_ && cycle_rows_ > 0) {
      const Cardinality rows = input().TotalRows(survey.context);
      if (rows == Cardinality::kUnknown) return std::nullopt;
      if (const Ending ending = EndingOf(std::max<int64_t>(rows.value(), 0));
          rows.finite() && ending.whole_batches == count - 1) {
        counts.Add(ending.rows_left, 1);
        --count;
      }
    }
    const int64_t cycle = std::ssize(sizes_);
    for (int64_t i = 0; i < cycle; ++i) counts.Add(sizes_[i], count / cycle + (i < count % cycle ? 1 : 0));
    return counts;
  }

  // A batch of size 0 reads no input, so its other sizes are the declared ones.
  absl::Status MakeEmpty(Context& context, Element& out) const {
    out.clear();
    for (const TensorType& type : types()) {
      Shape shape = type.shape.rank() > 0 ? type.shape : Shape{0};
      for (int axis = 0; axis < shape.rank(); ++axis)
        shape[axis] = axis > 0 && Known(shape[axis]) ? shape[axis] : 0;
      ASSIGN_OR_RETURN(out.emplace_back(), context.Allocate(type.dtype, std::move(shape)));
    }
    return absl::OkStatus();
  }

  class Pass final : public Cursor<Rebatch> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      if (input_ended_) return false;
      const int64_t size = stage().sizes_[position_];
      if (absl::Status status = Fill(pull, size); !status.ok()) {
        if (!pull.Interrupted(status)) Clear();
        return status;
      }
      position_ = (position_ + 1) % std::ssize(stage().sizes_);
      if (input_ended_ && (filled_ == 0 || stage().drop_remainder_)) return false;
      const absl::Status status = size == 0
                                      ? stage().MakeEmpty(pull, out)
                                      : JoinBlocks(pull, pieces_, absl::StatusCode::kFailedPrecondition, out);
      Clear();
      RETURN_IF_ERROR(status);
      return true;
    }

    absl::Status Fill(PullContext& pull, int64_t size) {
      while (filled_ < size) {
        RETURN_IF_ERROR(pull.CheckRoomToHold(pieces_.size(), stage()));
        Element piece;
        ASSIGN_OR_RETURN(const std::optional<int64_t> count,
                         rows_.Read(pull, Want::Block(size - filled_), piece));
        input_ended_ = !count;
        if (input_ended_) break;
        filled_ += *count;
        if (*count > 0) pieces_.push_back(std::move(piece));
        if (filled_ < size) RETURN_IF_ERROR(pull.Poll());
      }
      return absl::OkStatus();
    }

    void Clear() {
      pieces_.clear();
      filled_ = 0;
    }

    void Fields(Archive& archive) override {
      archive.Field("position", position_, 0, std::ssize(stage().sizes_) - 1);
      archive.Field("input_ended", input_ended_);
      archive.Field("filled", filled_, 0, std::max<int64_t>(stage().sizes_[position_] - 1, 0));
      archive.Field("pieces", pieces_);
      archive.Check(pieces_.empty() == (filled_ == 0), "a batch's pieces do not match its size");
      rows_.Checkpoint(archive);
    }

    RowStream rows_{stage().input()};
    int64_t position_ = 0;  // Among the sizes.
    bool input_ended_ = false;
    std::vector<Element> pieces_;
    int64_t filled_ = 0;
  };

  const std::span<const int64_t> sizes_;
  const bool drop_remainder_;
  __int128 cycle_rows_ = 0;
};

// The legacy rebatch: cuts each component of each batch into a part for each replica.
class SplitBatch final : public Dataset {
 public:
  explicit SplitBatch(Arguments& args) : Dataset(args), parts_(args.Int("num_replicas", 1)) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  // Parts are as large as the first must be, so the last ones may be short or empty.
  int64_t PartStart(int64_t rows, int64_t part) const {
    return std::min(rows, MultiplyDims(CeilDiv(rows, parts_), part));
  }

  Cardinality Count(Context& context) const override { return input().Size(context) * parts_; }

  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    const std::optional<RowCounts> whole = input().Rows(survey, count / parts_);
    std::optional<RowCounts> cut = input().Rows(survey, CeilDiv(count, parts_));
    if (!whole || !cut) return std::nullopt;
    cut->Add(*whole, -1);
    RowCounts counts;
    for (const auto& [rows, batches] : whole->counts()) counts.Add(FirstParts(rows, parts_), batches);
    for (const auto& [rows, batches] : cut->counts()) counts.Add(FirstParts(rows, count % parts_), batches);
    return counts;
  }

  RowCounts FirstParts(int64_t rows, int64_t count) const {
    const int64_t size = CeilDiv(rows, parts_), full = size == 0 ? count : std::min(count, rows / size);
    RowCounts counts(size, full);
    if (full < count) {
      counts.Add(rows - full * size, 1);
      counts.Add(0, count - full - 1);
    }
    return counts;
  }

  class Pass final : public Cursor<SplitBatch> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      if (part_ == 0) {
        ASSIGN_OR_RETURN(const bool more, input_->Next(pull, batch_));
        if (!more) return false;
      }
      out.clear();
      for (const Tensor& component : batch_) {
        RETURN_IF_ERROR(RequireRankAtLeast(component.shape(), 1, "each component of a batch"));
        const int64_t rows = component.dim(0);
        out.push_back(
            runnel::RowsOf(component, stage().PartStart(rows, part_), stage().PartStart(rows, part_ + 1)));
      }
      part_ = (part_ + 1) % stage().parts_;
      return true;
    }
    void Fields(Archive& archive) override {
      archive.Field("part", part_, 0, stage().parts_ - 1);
      if (part_ > 0) archive.Field("batch", batch_);
      archive.Check(part_ == 0 || !batch_.empty(), "a batch has no components");
      input_->Checkpoint(archive);
    }

    int64_t part_ = 0;
    Element batch_;
    const IteratorPtr input_ = stage().input().Begin();
  };

  const int64_t parts_;
};

}  // namespace

void AddRebatchStages(StageTable& stages) {
  stages.Add<Unbatch>({"UnbatchDataset"});
  stages.Add<Rebatch>({"RebatchDatasetV2"});
  stages.Add<SplitBatch>({"RebatchDataset"});
}

}  // namespace runnel::data
