// Stages that turn each element into a dataset, and read those.
#include <algorithm>
#include <deque>
#include <thread>

#include "core/files.h"
#include "core/process_limits.h"
#include "ops/data/lookahead.h"
#include "ops/data/stages.h"
#include "ops/random/counter.h"

namespace runnel::data {
namespace {

class FlatMap final : public Dataset {
 public:
  explicit FlatMap(Arguments& args) : Dataset(args), function_(args.Bind("f")) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public BlockCursor<FlatMap> {
    using BlockCursor::BlockCursor;

    absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
      // Short inner datasets, such as batched windows, would each make a tiny block.
      constexpr int64_t kShort = 16;
      if (want.block && std::max(length_, last_length_) < kShort) return Gather(pull, want.rows, out);
      while (true) {
        if (!inner_.is_open()) {
          Element element;
          ASSIGN_OR_RETURN(const bool more, input_->Next(pull, element));
          if (!more) return 0;
          RETURN_IF_ERROR(input_->Retry(pull, inner_.Open(pull, stage().function_, element), element));
        }
        ASSIGN_OR_RETURN(const int64_t count, inner_.iterator().Get(pull, want, out));
        length_ += count;
        if (count > 0) return count;
        last_length_ = std::exchange(length_, 0);
        inner_.Close();
        RETURN_IF_ERROR(pull.Poll());
      }
    }
    void Fields(Archive& archive) override {
      input_->Checkpoint(archive);
      inner_.Checkpoint(archive, stage().function_);
    }

    const IteratorPtr input_ = stage().input().Begin();
    InnerPass inner_;
    int64_t length_ = 0;  // Of the inner dataset so far, and of the one before. They change only the speed.
    int64_t last_length_ = 0;
  };

  const Closure function_;
};

// Every version of interleave. The parallel ones give the same order, and read each inner dataset ahead.
class Interleave final : public Dataset {
 public:
  explicit Interleave(Arguments& args)
      : Dataset(args),
        function_(args.Bind("f")),
        cycle_length_(args.PositiveOrAutotune("cycle_length")),
        block_length_(args.Int("block_length", 1)),
        is_legacy_(!args.Has("num_parallel_calls") && args.Has("buffer_output_elements")) {
    if (args.Has("num_parallel_calls")) {
      const int64_t calls = args.PositiveOrAutotune("num_parallel_calls");
      Require(calls <= cycle_length_ || cycle_length_ == kAutotune, "num_parallel_calls is ", calls,
              ", which is more than cycle_length, ", cycle_length_);
    }
    if (args.Has("buffer_output_elements")) args.PositiveOrAutotune("buffer_output_elements");
    if (args.Has("prefetch_input_elements")) args.Int("prefetch_input_elements", kAutotune);
    depth_ = args.Has("num_parallel_calls") || is_legacy_ ? kAutotune : 0;
    if (cycle_length_ == kAutotune && args.stage().name.starts_with(kAgreedPrefix)) {
      Require(!job_has_unequal_machines,
              "a cycle_length of AUTOTUNE gives another order on each kind of machine in this job; give it a "
              "number");
      ReadObserver::Notify(ReadObserver::Kind::kProcessors, "");
    }
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  // Inner datasets that draw from one stream must be read in their turns.
  bool reads_ahead() const { return depth_ != 0 && !function_.function->is_sequential(); }
  // As TensorFlow's, which goes by the machine and not by the session, so that threads do not change the
  // order.
  int64_t CycleLength() const {
    static const int64_t processors = std::max(1U, std::thread::hardware_concurrency());
    if (cycle_length_ != kAutotune) return cycle_length_;
    return depth_ == 0 ? processors : CeilDiv(2 * processors, 3);
  }

  class Pass final : public Cursor<Interleave> {
    using Cursor::Cursor;

    // An inner dataset that was opened before its turn, or why it could not be.
    struct Upcoming {
      absl::Status status;
      InnerPass inner;
    };

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (open_ > 0 || !input_ended_ || !upcoming_.empty()) {
        if (slot_ == std::ssize(slots_)) slots_.emplace_back();
        InnerPass& inner = slots_[slot_];
        if (!inner.is_open()) RETURN_IF_ERROR(Refill(pull, inner));
        if (inner.is_open()) {
          ASSIGN_OR_RETURN(const bool more, inner.iterator().Next(pull, out));
          if (more) {
            if (++taken_ == stage().block_length_) NextSlot();
            return true;
          }
          if (stage().is_legacy_) RETURN_IF_ERROR(FindSuccessor(pull));
          if (stage().reads_ahead()) eager_ = LookaheadOf(inner).worthwhile();
          inner.Close();
          --open_;
        }
        // In the legacy ops, the next slot finishes the block of one that will stay empty.
        const int64_t carried =
            stage().is_legacy_ && std::ssize(upcoming_) < cycle_length_ - open_ ? taken_ : 0;
        NextSlot();
        taken_ = carried;
        RETURN_IF_ERROR(pull.Poll());
      }
      return false;
    }

    // Opens a dataset for each empty slot and one more, as far as there are any.
    absl::Status FindSuccessor(PullContext& pull) {
      while (!input_ended_ && std::ssize(upcoming_) <= cycle_length_ - open_) {
        RETURN_IF_ERROR(OpenNext(pull));
        RETURN_IF_ERROR(pull.Poll());
      }
      return absl::OkStatus();
    }

    void NextSlot() {
      // The cycle grows only while there is something to fill it with.
      const bool may_grow = !input_ended_ || !upcoming_.empty();
      slot_ = (slot_ + 1) % (may_grow ? cycle_length_ : std::ssize(slots_));
      taken_ = 0;
    }

    absl::Status Refill(PullContext& pull, InnerPass& inner) {
      if (upcoming_.empty() && !input_ended_) RETURN_IF_ERROR(OpenNext(pull));
      if (upcoming_.empty()) return absl::OkStatus();
      Upcoming next = std::move(upcoming_.front());
      upcoming_.pop_front();
      RETURN_IF_ERROR(next.status);
      inner = std::move(next.inner);
      ++open_;
      if (stage().reads_ahead() && pull.pool() != nullptr && eager_) OpenAhead(pull);
      return absl::OkStatus();
    }

    void OpenAhead(PullContext& pull) {
      PullContext ahead = PullContext::Speculative(pull, pull.pool());
      const int64_t wanted = std::min<int64_t>(cycle_length_, 2 * int64_t{pull.threads()});
      while (!input_ended_ && !stalled_ && std::ssize(upcoming_) < wanted) stalled_ = !OpenNext(ahead).ok();
      for (Upcoming& next : upcoming_) {
        if (next.inner.is_open()) LookaheadOf(next.inner).Start(pull);
      }
    }

    // Fails only when it is interrupted: other errors wait for their turn.
    absl::Status OpenNext(PullContext& pull) {
      Element element;
      const absl::StatusOr<bool> more = input_->Next(pull, element);
      input_ended_ = more.ok() && !*more;
      if (input_ended_) return absl::OkStatus();
      Upcoming next{more.status(), {}};
      if (more.ok()) {
        next.status =
            input_->Retry(pull, next.inner.Open(pull, stage().function_, element, stage().depth_), element);
      }
      if (pull.Interrupted(next.status)) return next.status;
      upcoming_.push_back(std::move(next));
      stalled_ = false;
      return absl::OkStatus();
    }

    static Lookahead& LookaheadOf(const InnerPass& inner) {
      return static_cast<Prefetcher&>(inner.iterator()).lookahead();
    }

    void Fields(Archive& archive) override {
      const auto transfer = [&](InnerPass& inner) {
        inner.Checkpoint(archive, stage().function_, stage().depth_);
      };
      input_->Checkpoint(archive);
      archive.Field("input_ended", input_ended_);
      archive.Field("cycle_length", cycle_length_, 1, INT64_MAX);
      archive.List("slots", slots_, transfer);
      archive.List("upcoming", upcoming_, [&](Upcoming& next) {
        archive.Field("status", next.status);
        transfer(next.inner);
        archive.Check(next.status.ok() == next.inner.is_open(),
                      "an upcoming dataset is neither open nor failed");
      });
      archive.Field("slot", slot_, 0, std::ssize(slots_));
      archive.Field("taken", taken_, 0, stage().block_length_ - 1);
      archive.Check(std::ssize(slots_) <= cycle_length_, "there are more slots than the cycle has");
      open_ =
          std::count_if(slots_.begin(), slots_.end(), [](const InnerPass& inner) { return inner.is_open(); });
    }

    const IteratorPtr input_ = stage().input().Begin();
    bool input_ended_ = false;
    int64_t cycle_length_ = stage().CycleLength();
    std::vector<InnerPass> slots_;
    std::deque<Upcoming> upcoming_;
    int64_t slot_ = 0;
    int64_t taken_ = 0;  // From the present slot.
    int64_t open_ = 0;
    bool eager_ = true;     // Whether inner datasets cost enough to start before their turn.
    bool stalled_ = false;  // Whether the input paused when it was last read ahead.
  };

  const Closure function_;
  const int64_t cycle_length_;
  const int64_t block_length_;
  const bool is_legacy_;
  int64_t depth_ = 0;
};

}  // namespace

absl::Status InnerPass::Open(Context& context, const Closure& function, Element& args, int64_t depth) {
  Element results;
  RETURN_IF_ERROR(function.Call(context, args, results));
  RETURN_IF_ERROR(RequireScalarResult(results, DType::kVariant, "a function that gives a dataset"));
  ASSIGN_OR_RETURN(dataset_, DatasetOf(results[0]));
  args_ = std::move(args);
  Begin(function, depth);
  return absl::OkStatus();
}

void InnerPass::Begin(const Closure& function, int64_t depth) {
  iterator_ = dataset_->Begin();
  if (depth == 0) return;
  // One that may not read ahead is there all the same, as its fields are in a saved state.
  iterator_ = std::make_unique<Prefetcher>(*dataset_, std::move(iterator_),
                                           function.function->is_sequential() ? 0 : depth);
}

void InnerPass::Checkpoint(Archive& archive, const Closure& function, int64_t depth) {
  if (!archive.Flag("open", is_open())) return;
  const StateUse& use = function.function->state_use();
  if (archive.version() >= 2 && (use.draws || use.writes)) {
    // Another call would give another dataset.
    Tensor dataset = archive.restoring() ? Tensor() : DatasetTensor(dataset_);
    archive.Field("dataset", dataset);
    dataset_ = OrThrow(DatasetOf(dataset));
    if (archive.restoring()) Begin(function, depth);
  } else {
    Element args = args_;
    archive.Field("arguments", args);
    if (archive.restoring()) OrThrow(Open(archive.pull(), function, args, depth));
  }
  iterator_->Checkpoint(archive);
  archive.Include(*dataset_);
}

void AddInterleaveStages(StageTable& stages) {
  stages.Add<FlatMap>({"FlatMapDataset"});
  stages.Add<Interleave>({"InterleaveDataset", "ParallelInterleaveDataset", "ParallelInterleaveDatasetV2",
                          "ParallelInterleaveDatasetV3", "ParallelInterleaveDatasetV4",
                          "LegacyParallelInterleaveDatasetV2"});
}

}  // namespace runnel::data
