// Stages that read several passes, or several inputs.
#include <algorithm>

#include "ops/data/stages.h"

namespace runnel::data {
namespace {

class Repeat final : public Dataset {
 public:
  explicit Repeat(Arguments& args) : Dataset(args), count_(args.Int("count")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    return input().Size(context) * (count_ < 0 ? Cardinality::kInfinite : count_);
  }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return RepeatedRows(input(), survey, count);
  }
  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    return input().At(context, index % input().Size(context).value());
  }

  class Pass final : public BlockCursor<Repeat> {
    using BlockCursor::BlockCursor;

    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
      while (epoch_ != stage().count_ && input_ != nullptr) {
        ASSIGN_OR_RETURN(const int64_t count, input_->Get(pull, want, out));
        if (count > 0) {
          yielded_ = true;
          return count;
        }
        if (stage().count_ < 0 && !yielded_) break;
        ++epoch_;
        yielded_ = false;
        // Even after the last epoch, as in TensorFlow: each pass that begins draws a shuffle's next seeds.
        input_.reset();
        input_ = stage().input().Begin();
        RETURN_IF_ERROR(pull.Poll());
      }
      return 0;
    }
    void Fields(Archive& archive) override {
      archive.Field("epoch", epoch_, 0, stage().count_ < 0 ? INT64_MAX - 1 : stage().count_);
      archive.Field("yielded", yielded_);
      archive.Child("input", input_, stage().input());
    }

    int64_t epoch_ = 0;
    bool yielded_ = false;
    IteratorPtr input_ = stage().count_ != 0 ? stage().input().Begin() : nullptr;
  };

  const int64_t count_;  // Negative repeats for ever.
};

class Concatenation final : public Dataset {
 public:
  explicit Concatenation(Arguments& args) : Dataset(args), second_(args.Input("another_dataset")) {
    const auto same = [](const TensorType& a, const TensorType& b) { return a.dtype == b.dtype; };
    const std::vector<TensorType>&first = input().types(), &second = second_->types();
    Require(std::equal(first.begin(), first.end(), second.begin(), second.end(), same),
            "the two datasets have components of different dtypes");
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    return input().Size(context) + second_->Size(context);
  }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    const Cardinality from_first = Min(input().Size(survey.context), count);
    if (!from_first.finite()) return Dataset::CountRows(survey, count);
    std::optional<RowCounts> rows = input().Rows(survey, from_first.value());
    const std::optional<RowCounts> more = second_->Rows(survey, count - from_first.value());
    if (!rows || !more) return std::nullopt;
    rows->Add(*more, 1);
    return rows;
  }
  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    const int64_t first = input().Size(context).value();
    return index < first ? input().At(context, index) : second_->At(context, index - first);
  }

  class Pass final : public BlockCursor<Concatenation> {
    using BlockCursor::BlockCursor;

    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
      if (first_ != nullptr) {
        ASSIGN_OR_RETURN(const int64_t count, first_->Get(pull, want, out));
        if (count > 0) return count;
        first_.reset();
      }
      if (second_ == nullptr) second_ = stage().second_->Begin();
      return second_->Get(pull, want, out);
    }
    void Fields(Archive& archive) override {
      archive.Child("first", first_, stage().input());
      archive.Child("second", second_, *stage().second_);
    }

    IteratorPtr first_ = stage().input().Begin();
    IteratorPtr second_;
  };

  const DatasetPtr second_;
};

std::vector<IteratorPtr> BeginAll(const std::vector<DatasetPtr>& datasets) {
  std::vector<IteratorPtr> iterators;
  iterators.reserve(datasets.size());
  for (const DatasetPtr& dataset : datasets) iterators.push_back(dataset->Begin());
  return iterators;
}

void Append(Element& element, Element& more) {
  element.insert(element.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
}

class Zip final : public Dataset {
 public:
  explicit Zip(Arguments& args) : Dataset(args), inputs_(args.Inputs("input_datasets")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

  std::vector<std::string> ComponentNames() const override {
    std::vector<std::string> names;
    for (const DatasetPtr& input : inputs_) {
      std::vector<std::string> own = input->ComponentNames();
      if (own.size() != input->types().size()) own.assign(input->types().size(), "");
      names.insert(names.end(), own.begin(), own.end());
    }
    return names;
  }

 private:
  Cardinality Count(Context& context) const override {
    Cardinality size = Cardinality::kInfinite;
    for (const DatasetPtr& input : inputs_) size = Min(size, input->Size(context));
    return size;
  }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    std::optional<RowCounts> rows = inputs_[0]->Rows(survey, count);
    const auto agrees = [&](const DatasetPtr& input) { return input->Rows(survey, count) == rows; };
    return std::all_of(inputs_.begin() + 1, inputs_.end(), agrees) ? rows : std::nullopt;
  }
  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    Element element;
    for (const DatasetPtr& input : inputs_) {
      ASSIGN_OR_RETURN(Element part, input->At(context, index));
      Append(element, part);
    }
    return element;
  }

  class Pass final : public Cursor<Zip> {
    using Cursor::Cursor;

    // Every input is read even after one fails, which keeps them in step, or ends, which completes caches.
    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      for (; next_ < std::ssize(inputs_); ++next_) {
        const absl::StatusOr<bool> more = inputs_[next_]->Next(pull, part_);
        if (pull.Interrupted(more.status())) return more.status();
        if (!ending_) partial_.status.Update(more.status());
        ending_ |= more.ok() && !*more;
        if (more.ok() && *more) Append(partial_.element, part_);
      }
      next_ = 0;
      std::swap(out, partial_.element);
      partial_.element.clear();
      RETURN_IF_ERROR(std::exchange(partial_.status, absl::OkStatus()));
      return !ending_;
    }
    void Fields(Archive& archive) override {
      archive.Field("next", next_, 0, std::ssize(inputs_) - 1);
      archive.Field("partial", partial_);
      archive.Field("ending", ending_);
      for (const IteratorPtr& input : inputs_) input->Checkpoint(archive);
    }

    const std::vector<IteratorPtr> inputs_ = BeginAll(stage().inputs_);
    int64_t next_ = 0;
    Outcome partial_;
    bool ending_ = false;
    Element part_;
  };

  const std::vector<DatasetPtr> inputs_;
};

// Takes each element from the input that a selector names.
class Choose final : public Dataset {
 public:
  explicit Choose(Arguments& args)
      : Dataset(args),
        selector_(args.Input("selector_input_dataset")),
        inputs_(args.Inputs("data_input_datasets")),
        stop_on_empty_(args.attrs().GetOr("stop_on_empty_dataset", false)) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    const auto endless = std::count_if(inputs_.begin(), inputs_.end(), [&](const DatasetPtr& input) {
      return input->Size(context).infinite();
    });
    const Cardinality choices = selector_->Size(context);
    if (endless == std::ssize(inputs_) || choices == 0) return choices;
    return choices.infinite() && endless > 0 && !stop_on_empty_ ? Cardinality::kInfinite
                                                                : Cardinality::kUnknown;
  }

  class Pass final : public Cursor<Choose> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (std::any_of(inputs_.begin(), inputs_.end(),
                         [](const IteratorPtr& input) { return input != nullptr; })) {
        ASSIGN_OR_RETURN(const bool chosen, selector_->Next(pull, choice_));
        if (!chosen) break;
        RETURN_IF_ERROR(RequireScalarResult(choice_, DType::kInt64, "the selector"));
        const int64_t index = IntAt(choice_[0], 0);
        if (index < 0 || index >= std::ssize(inputs_)) {
          return Invalid("the selector chose input ", index, " of ", inputs_.size());
        }
        if (IteratorPtr& input = inputs_[index]) {
          const absl::StatusOr<bool> more = input->Next(pull, out);
          if (!more.ok()) return selector_->Retry(pull, more.status(), choice_);
          if (*more || stage().stop_on_empty_) return *more;
          input.reset();
        }
        RETURN_IF_ERROR(pull.Poll());
      }
      return false;
    }
    void Fields(Archive& archive) override {
      selector_->Checkpoint(archive);
      for (size_t i = 0; i < inputs_.size(); ++i) archive.Child("input", inputs_[i], *stage().inputs_[i]);
    }

    const IteratorPtr selector_ = stage().selector_->Begin();
    std::vector<IteratorPtr> inputs_ = BeginAll(stage().inputs_);
    Element choice_;
  };

  const DatasetPtr selector_;
  const std::vector<DatasetPtr> inputs_;
  const bool stop_on_empty_;
};

}  // namespace

std::optional<RowCounts> RepeatedRows(const Dataset& epoch, RowSurvey& survey, int64_t count, bool shuffled) {
  const Cardinality size = epoch.Size(survey.context);
  if (size.infinite() && !shuffled) return epoch.Rows(survey, count);
  if (size.value() <= 0) return std::nullopt;
  const std::optional<RowCounts> whole = epoch.Rows(survey, size.value());
  if (whole && whole->Uniform()) return RowCounts(*whole->Uniform(), count);
  if (shuffled && count % size.value() != 0) return std::nullopt;
  std::optional<RowCounts> rows = epoch.Rows(survey, count % size.value());
  if (!rows || !whole) return std::nullopt;
  rows->Add(*whole, count / size.value());
  return rows;
}

void AddCombiningStages(StageTable& stages) {
  stages.Add<Repeat>({"RepeatDataset"});
  stages.Add<Concatenation>({"ConcatenateDataset"});
  stages.Add<Zip>({"ZipDataset"});
  stages.Add<Choose>({"DirectedInterleaveDataset"});
}

}  // namespace runnel::data
