// Running stages ahead of their reader, on the session's threads.
//
// Other threads only ever run ahead: a reader that finds its element unstarted computes it itself, and waits
// only for work that is running, helping with other work meanwhile. So a pipeline finishes on any number of
// threads, however busy they are.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "core/threads.h"
#include "ops/data/iterator.h"

namespace runnel::data {

class Lookahead;

// The work ahead of one pipeline's reader, under one lock, and the background tasks that do it.
class WorkerPool : public std::enable_shared_from_this<WorkerPool> {
 public:
  explicit WorkerPool(Environment& environment) : environment_(environment) {}

  // Whether this process is the child of a fork that came while background tasks were at work.
  bool lost_workers() const {
    const int generation = workers_generation_.load(std::memory_order_relaxed);
    return generation != kNoWorkers && generation != ForkGeneration();
  }

 private:
  static constexpr int kNoWorkers = -1;
  friend class Lookahead;
  using Lock = std::unique_lock<std::mutex>;

  // Does one step of any member, for a reader that is waiting or, without one, in the background.
  bool StepAny(Lock& lock, const PullContext* reader);
  // Tells waiting readers, and idle workers, that there may be work. It never throws.
  void Announce();
  void WorkInBackground();

  Environment& environment_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Lookahead*> members_;
  size_t next_member_ = 0;
  int workers_ = 0;  // Background tasks, started or not.
  std::atomic<int> workers_generation_ = kNoWorkers;
};

// Reads `input` ahead, in order and by one thread at a time, and applies `work` to the elements on many.
// Outcomes keep their order. While elements are too cheap to repay a hand-over, the reader does it all.
class Lookahead {
 public:
  // Replaces the element, which it leaves alone when it fails. False drops it, and clearing it ends the
  // input.
  using Work = std::function<absl::StatusOr<bool>(Context&, Element&)>;

  // It keeps up to `depth` elements ahead (or kAutotune), or as many as are expected, and applies `work` on
  // up to `width` threads at once. `work` may be empty. `input` must outlive it.
  Lookahead(Iterator& input, Work work, int64_t depth, int64_t width);
  ~Lookahead();

  absl::StatusOr<bool> Next(PullContext& pull, Element& out);
  void Expect(int64_t count);
  // Begins before the first read.
  void Start(PullContext& pull);
  // Stops, and gives up the outcomes that were not read. The next read may start it again.
  absl::StatusOr<std::vector<Outcome>> Settle(PullContext& pull);

  // Whether it holds nothing, and no other thread will touch the input.
  bool idle() const { return !engaged_ && next_ready_ == ready_.size(); }
  // Whether the elements so far cost enough to run ahead.
  bool worthwhile() const { return Repays(1); }

 private:
  friend class WorkerPool;
  using Lock = WorkerPool::Lock;

  // A run of consecutive elements, long enough to repay taking the lock.
  struct Chunk {
    enum class State : uint8_t { kWaiting, kRunning, kDone };
    State state = State::kWaiting;
    std::vector<Outcome> inputs;
    size_t worked = 0;
    std::vector<Outcome> outcomes;
    int64_t size = 0;  // Of the inputs.
    int64_t bytes = 0;
  };

  absl::StatusOr<int64_t> ReadInline(PullContext& pull, Element& out, bool& keep);
  void Engage(WorkerPool& pool);
  // Moves the next chunk to `ready_`, or disengages when there will be none.
  absl::Status Collect(PullContext& pull);
  // Whether an element costs at least that share of what would repay handing it over.
  bool Repays(float share) const;
  void Measure(PullContext::Clock::time_point start, int64_t elements);

  // The rest need the pool's lock.
  int64_t Room() const;
  Chunk* WaitingChunk();
  bool MayPull(bool in_background) const;
  bool Step(Lock& lock, const PullContext* reader);
  void Pull(Lock& lock, const Context& context);
  void Compute(Lock& lock, const Context& context, Chunk& chunk);

  Iterator& input_;
  const Work work_;
  const int64_t depth_;
  const int64_t width_;
  std::atomic<bool> cancelled_{false};
  std::atomic<float> nanoseconds_each_{0};

  // The reader's own.
  bool engaged_ = false;
  bool warm_ = false;
  size_t components_ = 1;
  std::vector<Outcome> ready_;
  size_t next_ready_ = 0;
  std::shared_ptr<WorkerPool> pool_;

  // Shared while engaged.
  std::list<Chunk> chunks_;
  int64_t expected_ = 0;  // Inputs that will surely be needed, beyond `ready_`.
  int64_t held_ = 0;      // The inputs of `chunks_`.
  int64_t held_bytes_ = 0;
  int64_t result_bytes_ = 0;  // Of one element, as last seen.
  int64_t computing_ = 0;
  bool open_ = false;  // Whether to read further.
  bool pulling_ = false;
  bool stalled_ = false;  // The last pull paused, so the input may never give another element.
  bool exhausted_ = false;
};

// An iterator that reads another one ahead.
class Prefetcher final : public Iterator {
 public:
  Prefetcher(const Dataset& dataset, IteratorPtr input, int64_t depth);

  Lookahead& lookahead() { return lookahead_; }

 private:
  absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override;
  void Fields(Archive& archive) override { input_->Checkpoint(archive); }
  void Anticipate(int64_t count) override { reads_ahead_ ? lookahead_.Expect(count) : input_->Expect(count); }
  absl::StatusOr<std::vector<Outcome>> Settle(PullContext& pull) override { return lookahead_.Settle(pull); }

  const IteratorPtr input_;
  const bool reads_ahead_;
  Lookahead lookahead_;
};

}  // namespace runnel::data
