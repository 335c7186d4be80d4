// Stages that collect elements into windows and groups.
#include <deque>

#include "core/environment.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

// WindowDataset, whose components are datasets, and SlidingWindowDataset, which stacks them.
class Window final : public Dataset {
 public:
  explicit Window(Arguments& args)
      : Dataset(args),
        stacks_(args.Has("window_size")),
        size_(args.Int(stacks_ ? "window_size" : "size", 1)),
        shift_(args.Int(stacks_ ? "window_shift" : "shift", 1)),
        stride_(args.Int(stacks_ ? "window_stride" : "stride", 1)),
        span_(AddDims(MultiplyDims(size_ - 1, stride_), 1)),
        drop_remainder_(stacks_ ? args.attrs().GetOr("drop_remainder", true) : args.Flag("drop_remainder")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    return input().Size(context).Then([&](int64_t size) {
      if (!drop_remainder_) return CeilDiv(size, shift_);
      return size < span_ ? 0 : (size - span_) / shift_ + 1;
    });
  }
  std::optional<RowCounts> CountRows(RowSurvey& /*survey*/, int64_t count) const override {
    return stacks_ && drop_remainder_ ? std::optional(RowCounts(size_, count)) : std::nullopt;
  }

  class Pass final : public Cursor<Window> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      RETURN_IF_ERROR(Fill(pull));
      const int64_t held = std::ssize(buffer_);
      if (held == 0 || (stage().drop_remainder_ && held < stage().span_)) return false;
      const absl::Status status = Emit(pull, CeilDiv(held, stage().stride_), out);
      const int64_t dropped = std::min(held, stage().shift_);
      buffer_.erase(buffer_.begin(), buffer_.begin() + dropped);
      gap_ = stage().shift_ - dropped;
      RETURN_IF_ERROR(status);
      return true;
    }

    // An error takes an element's place, and fails only the windows that hold it.
    absl::Status Fill(PullContext& pull) {
      while (std::ssize(buffer_) < stage().span_) {
        RETURN_IF_ERROR(pull.CheckRoomToHold(buffer_.size(), stage()));
        Outcome next;
        const absl::StatusOr<bool> more = input_->Next(pull, next.element);
        next.status = more.status();
        if (more.ok() ? !*more : pull.Interrupted(next.status)) return next.status;
        if (!more.ok()) next.element.clear();
        if (gap_ > 0) {
          --gap_;
        } else {
          buffer_.push_back(std::move(next));
        }
        RETURN_IF_ERROR(pull.Poll());
      }
      return absl::OkStatus();
    }

    absl::Status Emit(Context& context, int64_t count, Element& out) {
      const std::vector<TensorType>& types = stage().input().types();
      out.resize(types.size());
      for (size_t i = 0; i < types.size(); ++i) {
        Element items;
        items.reserve(count);
        for (int64_t item = 0; item < count; ++item) {
          const Outcome& held = buffer_[item * stage().stride_];
          RETURN_IF_ERROR(held.status);
          if (held.element.size() != types.size()) {
            return Invalid("expected ", types.size(), " components, but got ", held.element.size());
          }
          items.push_back(held.element[i]);
        }
        if (stage().stacks_) {
          ASSIGN_OR_RETURN(out[i], StackTensors(context, items));
          continue;
        }
        if (lists_.size() == i) lists_.emplace_back(stage().stage()->name, std::vector{types[i]});
        ASSIGN_OR_RETURN(const DatasetPtr window, lists_[i].Make(context, std::move(items)));
        out[i] = DatasetTensor(window);
      }
      return absl::OkStatus();
    }

    void Fields(Archive& archive) override {
      archive.List("buffer", buffer_, [&](Outcome& held) { archive.Field("", held); });
      archive.Field("gap", gap_, 0, stage().shift_);
      input_->Checkpoint(archive);
    }

    std::deque<Outcome> buffer_;
    int64_t gap_ = 0;  // Elements to pass over before the next window.
    std::vector<ListMaker> lists_;
    const IteratorPtr input_ = stage().input().Begin();
  };

  const bool stacks_;
  const int64_t size_;
  const int64_t shift_;
  const int64_t stride_;
  const int64_t span_;  // From a window's first element to its last.
  const bool drop_remainder_;
};

absl::StatusOr<int64_t> CallForInt(Context& context, const Closure& function, std::span<const Tensor> args,
                                   std::string_view what) {
  ASSIGN_OR_RETURN(const Tensor result, function.CallForScalar(context, args, DType::kInt64, what));
  return IntAt(result, 0);
}

// What a group costs beside its tensors' elements. A list may have room for twice its items.
constexpr size_t kGroupBytes = 160, kListedTensorBytes = 2 * sizeof(Tensor);

class GroupByWindow final : public Dataset {
 public:
  explicit GroupByWindow(Arguments& args)
      : Dataset(args),
        key_(args.Bind("key_func", "key_func_other_arguments")),
        reduce_(args.Bind("reduce_func", "reduce_func_other_arguments")),
        window_size_(args.Bind("window_size_func", "window_size_func_other_arguments")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& context) const override {
    return input().Size(context).infinite() ? Cardinality::kInfinite : Cardinality::kUnknown;
  }

  class Pass final : public Cursor<GroupByWindow> {
    using Cursor::Cursor;

    struct Group {
      int64_t size = 0;
      int64_t count = 0;
      Element values;  // The components of each element in turn.
      Reservation memory;
    };

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (true) {
        if (!full_.empty()) {
          const absl::Status status = inner_.Open(pull, stage().reduce_, full_);
          if (!pull.Interrupted(status)) full_.clear();
          RETURN_IF_ERROR(status);
        }
        if (inner_.is_open()) {
          ASSIGN_OR_RETURN(const bool more, inner_.iterator().Next(pull, out));
          if (more) return true;
          inner_.Close();
        }
        ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
        if (!more && groups_.empty()) return false;
        RETURN_IF_ERROR(more ? input_->Retry(pull, Add(pull, out), out) : Flush(pull, groups_.begin()));
        if (full_.empty()) RETURN_IF_ERROR(pull.Poll());
      }
    }

    absl::Status Add(Context& context, const Element& element) {
      ASSIGN_OR_RETURN(const int64_t key, CallForInt(context, stage().key_, element, "key_func"));
      auto group = groups_.find(key);
      if (group == groups_.end()) {
        const Element args = {Tensor::Scalar(key)};
        ASSIGN_OR_RETURN(const int64_t size,
                         CallForInt(context, stage().window_size_, args, "window_size_func"));
        if (size <= 0)
          return Invalid("the window of key ", key, " must have a positive size, but has ", size);
        group = groups_.emplace(key, Group{size}).first;
      }
      const size_t bytes = (group->second.count == 0 ? kGroupBytes : 0) + element.size() * kListedTensorBytes;
      if (absl::Status room = group->second.memory.Add(context.environment().allocator(), bytes);
          !room.ok()) {
        if (group->second.count == 0) groups_.erase(group);
        return room;
      }
      group->second.values.insert(group->second.values.end(), element.begin(), element.end());
      return ++group->second.count >= group->second.size ? Flush(context, group) : absl::OkStatus();
    }

    absl::Status Flush(Context& context, std::map<int64_t, Group>::iterator group) {
      auto flushed = groups_.extract(group);
      ASSIGN_OR_RETURN(const DatasetPtr window, lists_.Make(context, std::move(flushed.mapped().values)));
      full_ = {Tensor::Scalar(flushed.key()), DatasetTensor(window)};
      return absl::OkStatus();
    }

    void Fields(Archive& archive) override {
      archive.Map("groups", groups_, [&](Group& group) {
        archive.Field("size", group.size, 1, INT64_MAX);
        archive.Field("count", group.count, 1, group.size - 1);
        archive.Field("values", group.values);
      });
      archive.Field("full", full_);
      input_->Checkpoint(archive);
      inner_.Checkpoint(archive, stage().reduce_);
    }

    std::map<int64_t, Group> groups_;
    Element full_;  // The key and window of a group that is yet to be reduced.
    InnerPass inner_;
    ListMaker lists_{stage().stage()->name, stage().input().types()};
    const IteratorPtr input_ = stage().input().Begin();
  };

  const Closure key_;
  const Closure reduce_;
  const Closure window_size_;
};

class GroupByReducer final : public Dataset {
 public:
  explicit GroupByReducer(Arguments& args)
      : Dataset(args),
        key_(args.Bind("key_func", "key_func_other_arguments")),
        init_(args.Bind("init_func", "init_func_other_arguments")),
        reduce_(args.Bind("reduce_func", "reduce_func_other_arguments")),
        finalize_(args.Bind("finalize_func", "finalize_func_other_arguments")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<GroupByReducer> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (true) {
        ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
        if (!more) break;
        RETURN_IF_ERROR(input_->Retry(pull, Add(pull, out), out));
        RETURN_IF_ERROR(pull.Poll());
      }
      if (states_.empty()) return false;
      const absl::Status status = stage().finalize_.Call(pull, states_.begin()->second, out);
      if (!pull.Interrupted(status)) {
        memory_.Remove(kGroupBytes + states_.begin()->second.size() * kListedTensorBytes);
        states_.erase(states_.begin());
      }
      RETURN_IF_ERROR(status);
      if (out.empty()) return Invalid("finalize_func must give at least one value");
      return true;
    }

    absl::Status Add(Context& context, const Element& element) {
      ASSIGN_OR_RETURN(const int64_t key, CallForInt(context, stage().key_, element, "key_func"));
      Element args, state;
      if (const auto found = states_.find(key); found != states_.end()) {
        args = found->second;
      } else {
        RETURN_IF_ERROR(stage().init_.Call(context, Element{Tensor::Scalar(key)}, args));
        RETURN_IF_ERROR(
            memory_.Add(context.environment().allocator(), kGroupBytes + args.size() * kListedTensorBytes));
      }
      args.insert(args.end(), element.begin(), element.end());
      RETURN_IF_ERROR(stage().reduce_.Call(context, args, state));
      states_[key] = std::move(state);
      return absl::OkStatus();
    }

    void Fields(Archive& archive) override {
      archive.Map("states", states_, [&](Element& state) { archive.Field("", state); });
      input_->Checkpoint(archive);
    }

    std::map<int64_t, Element> states_;
    Reservation memory_;
    const IteratorPtr input_ = stage().input().Begin();
  };

  const Closure key_;
  const Closure init_;
  const Closure reduce_;
  const Closure finalize_;
};

}  // namespace

void AddWindowStages(StageTable& stages) {
  stages.Add<Window>({"WindowDataset", "SlidingWindowDataset"});
  stages.Add<GroupByWindow>({"GroupByWindowDataset"});
  stages.Add<GroupByReducer>({"GroupByReducerDataset"});
}

}  // namespace runnel::data
