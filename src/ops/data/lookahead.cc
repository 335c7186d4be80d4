#include "ops/data/lookahead.h"

#include <algorithm>
#include <new>

#include "absl/cleanup/cleanup.h"
#include "core/environment.h"
#include "core/shapes.h"
#include "core/status.h"
#include "ops/data/dataset.h"

namespace runnel::data {
namespace {

using Clock = PullContext::Clock;

// An element that costs less is not worth moving to another core. Each further component adds half.
constexpr float kWorthwhileNanoseconds = 1000;
constexpr float kChunkNanoseconds = 100'000;
constexpr int64_t kMaxChunk = 256;
constexpr int64_t kMaxChunkBytes = int64_t{1} << 20;
constexpr int64_t kAutotuneBytes = int64_t{32} << 20;
constexpr size_t kAutotuneChunksPerThread = 4;
// How often a waiting reader looks at its deadline, and how long a worker stays before others get a chance.
constexpr std::chrono::milliseconds kPollInterval{5};
constexpr std::chrono::milliseconds kShift{20};

// Nothing may be thrown past the bookkeeping of a step, or out of a background task.
template <class Body>
auto WithoutExceptions(const Body& body) -> decltype(body()) {
  try {
    return Catching(body);
  } catch (const std::exception& error) {
    return Internal(error.what());
  }
}

}  // namespace

bool WorkerPool::StepAny(Lock& lock, const PullContext* reader) {
  for (size_t tried = 0; tried < members_.size(); ++tried) {
    if (members_[next_member_++ % members_.size()]->Step(lock, reader)) return true;
  }
  return false;
}

void WorkerPool::Announce() {
  changed_.notify_all();
  if (workers_ >= environment_.threads().count() - 1) return;
  const auto has_work = [](Lookahead* member) { return member->WaitingChunk() || member->MayPull(true); };
  if (std::none_of(members_.begin(), members_.end(), has_work)) return;
  try {
    if (!environment_.threads().Background([pool = shared_from_this()] { pool->WorkInBackground(); })) return;
    ++workers_;
    workers_generation_ = ForkGeneration();
  } catch (const std::bad_alloc&) {
    // The reader does the work itself.
  }
}

void WorkerPool::WorkInBackground() {
  const Clock::time_point end = Clock::now() + kShift;
  Lock lock(mutex_);
  bool has_memory = true;
  try {
    while (StepAny(lock, nullptr) && Clock::now() < end) {
    }
  } catch (const std::bad_alloc&) {
    has_memory = false;  // No step has lost anything, so the reader can go on.
  }
  if (--workers_ == 0) workers_generation_ = kNoWorkers;
  if (has_memory) Announce();
}

Lookahead::Lookahead(Iterator& input, Work work, int64_t depth, int64_t width)
    : input_(input), work_(std::move(work)), depth_(depth), width_(width == kAutotune ? INT64_MAX : width) {}

Lookahead::~Lookahead() {
  if (pool_ == nullptr) return;
  cancelled_ = true;
  Lock lock(pool_->mutex_);
  std::erase(pool_->members_, this);
  pool_->changed_.notify_all();
  pool_->changed_.wait(lock, [&] { return !pulling_ && computing_ == 0; });
}

bool Lookahead::Repays(float share) const {
  const float threshold = kWorthwhileNanoseconds * static_cast<float>(components_ + 1) / 2;
  return nanoseconds_each_.load(std::memory_order_relaxed) >= share * threshold;
}

void Lookahead::Measure(Clock::time_point start, int64_t elements) {
  // A moving average over the last hundred elements or so. A lost update does no harm.
  constexpr float kMemory = 128;
  if (elements == 0) return;
  const auto count = static_cast<float>(elements);
  const float sample = std::chrono::duration<float, std::nano>(Clock::now() - start).count() / count;
  const float before = nanoseconds_each_.load(std::memory_order_relaxed);
  const float after = before == 0 ? sample : before + (sample - before) * count / (count + kMemory);
  nanoseconds_each_.store(after, std::memory_order_relaxed);
}

absl::StatusOr<bool> Lookahead::Next(PullContext& pull, Element& out) {
  while (true) {
    if (next_ready_ < ready_.size()) {
      Outcome& next = ready_[next_ready_++];
      if (!next.status.ok()) return std::exchange(next.status, absl::OkStatus());
      out = std::move(next.element);
      components_ = out.size();
      return !out.empty();
    }
    bool keep = false;
    if (engaged_) {
      ready_.clear();
      next_ready_ = 0;
      RETURN_IF_ERROR(Collect(pull));
      if (!ready_.empty() || !engaged_) continue;
    } else {
      ASSIGN_OR_RETURN(const int64_t count, ReadInline(pull, out, keep));
      if (count == 0 || keep) return count > 0 && !out.empty();
    }
    RETURN_IF_ERROR(pull.Poll());
  }
}

absl::StatusOr<int64_t> Lookahead::ReadInline(PullContext& pull, Element& out, bool& keep) {
  expected_ -= expected_ > 0 ? 1 : 0;
  const bool may_run_ahead = pull.pool() != nullptr && (depth_ != 0 || expected_ > 1);
  Clock::time_point start;
  if (may_run_ahead && !work_) start = Clock::now();
  ASSIGN_OR_RETURN(const int64_t count, input_.Next(pull, out));
  if (count == 0) return 0;
  keep = true;
  if (work_) {
    if (may_run_ahead) start = Clock::now();
    const absl::StatusOr<bool> verdict = work_(pull, out);
    if (!verdict.ok()) return input_.Retry(pull, verdict.status(), out);
    keep = *verdict;
  }
  // The first element also pays for planning, and for opening files.
  if (may_run_ahead && std::exchange(warm_, true)) {
    Measure(start, 1);
    components_ = out.size();
    if (worthwhile() && !out.empty()) {
      result_bytes_ = BytesOf(out);
      Engage(*pull.pool());
    }
  }
  return 1;
}

void Lookahead::Expect(int64_t count) {
  count -= static_cast<int64_t>(ready_.size() - next_ready_);
  if (count <= 1) return;
  if (!engaged_) {
    expected_ = count;
    return input_.Expect(count);
  }
  const Lock lock(pool_->mutex_);
  expected_ = count;
  pool_->Announce();
}

void Lookahead::Start(PullContext& pull) {
  if (pull.pool() != nullptr && !engaged_) Engage(*pull.pool());
}

void Lookahead::Engage(WorkerPool& pool) {
  if (pool_ == nullptr) pool_ = pool.shared_from_this();
  const Lock lock(pool_->mutex_);
  pool_->members_.push_back(this);
  engaged_ = open_ = true;
  pool_->Announce();
}

absl::StatusOr<std::vector<Outcome>> Lookahead::Settle(PullContext& pull) {
  if (engaged_) {
    const Lock lock(pool_->mutex_);
    open_ = false;
  }
  while (engaged_) RETURN_IF_ERROR(Collect(pull));
  expected_ = 0;
  ready_.erase(ready_.begin(), ready_.begin() + static_cast<ptrdiff_t>(std::exchange(next_ready_, 0)));
  return std::exchange(ready_, {});
}

absl::Status Lookahead::Collect(PullContext& pull) {
  const Clock::time_point patience = Clock::now() + PullContext::kSlice;
  Lock lock(pool_->mutex_);
  while (chunks_.empty() || chunks_.front().state != Chunk::State::kDone) {
    if (chunks_.empty() && !pulling_) {
      if (exhausted_ || !open_) {
        std::erase(pool_->members_, this);
        engaged_ = false;
        return absl::OkStatus();
      }
      Pull(lock, pull);
    } else if (!Step(lock, &pull) && (pull.speculative() || !pool_->StepAny(lock, &pull))) {
      // A speculative pull is inside another member's pull, which other members may be waiting for.
      pool_->changed_.wait_for(lock, kPollInterval);
    }
    if (!chunks_.empty() && chunks_.front().state == Chunk::State::kDone) break;
    RETURN_IF_ERROR(chunks_.empty() && Clock::now() >= patience ? pull.Poll() : pull.CheckInterrupt());
  }
  const size_t needed = ready_.size() + chunks_.front().outcomes.size();
  if (needed > ready_.capacity()) ready_.reserve(2 * needed);
  Chunk chunk = std::move(chunks_.front());
  chunks_.pop_front();
  held_ -= chunk.size;
  held_bytes_ -= chunk.bytes;
  expected_ = std::max<int64_t>(expected_ - chunk.size, 0);
  // Half the threshold, so that a cost near it does not start and stop the work over and over.
  if (!Repays(0.5F)) open_ = false;
  pool_->Announce();
  lock.unlock();
  ready_.insert(ready_.end(), std::make_move_iterator(chunk.outcomes.begin()),
                std::make_move_iterator(chunk.outcomes.end()));
  return absl::OkStatus();
}

int64_t Lookahead::Room() const {
  const Allocator& memory = pool_->environment_.allocator();
  const bool chosen_by_user = depth_ > 0 && !work_;
  const int64_t max_bytes = std::min(memory.budget() / 8, chosen_by_user ? INT64_MAX : kAutotuneBytes);
  const size_t max_chunks = kAutotuneChunksPerThread * pool_->environment_.threads().count();
  if (held_bytes_ >= max_bytes || memory.used() > memory.budget() / 2) return 0;
  if (!chosen_by_user && chunks_.size() >= max_chunks) return 0;
  return depth_ == kAutotune ? INT64_MAX : AddDims(depth_, expected_) - held_;
}

Lookahead::Chunk* Lookahead::WaitingChunk() {
  if (!work_ || computing_ >= width_) return nullptr;
  const auto found = std::find_if(chunks_.begin(), chunks_.end(),
                                  [](const Chunk& chunk) { return chunk.state == Chunk::State::kWaiting; });
  return found == chunks_.end() ? nullptr : &*found;
}

bool Lookahead::MayPull(bool in_background) const {
  return open_ && !pulling_ && !exhausted_ && (in_background || !stalled_) && Room() > 0;
}

bool Lookahead::Step(Lock& lock, const PullContext* reader) {
  const Context context = reader ? Context(*reader) : Context(pool_->environment_, {.cancel = &cancelled_});
  Chunk* chunk = WaitingChunk();
  if (chunk == nullptr) {
    if (!MayPull(reader == nullptr)) return false;
    Pull(lock, context);
    // The elements are in this core's cache.
    chunk = cancelled_ || !context.CheckInterrupt().ok() ? nullptr : WaitingChunk();
  }
  if (chunk != nullptr) Compute(lock, context, *chunk);
  return true;
}

void Lookahead::Pull(Lock& lock, const Context& context) {
  const float cost = nanoseconds_each_.load(std::memory_order_relaxed);
  const auto repaying = cost == 0 ? 1 : static_cast<int64_t>(kChunkNanoseconds / cost);
  // A bounded lookahead is split, so that the reader can use one part while the next is made.
  const int64_t share = depth_ == kAutotune ? kMaxChunk : AddDims(depth_, expected_) / 2;
  const int64_t wanted = stalled_ ? 1 : std::max<int64_t>(std::min({repaying, share, Room(), kMaxChunk}), 1);
  const int64_t surely_needed = expected_ - held_;
  const int64_t max_bytes = std::min(kMaxChunkBytes, context.environment().allocator().budget() / 32);
  // Room is kept for what the work will make of each element.
  const int64_t least_bytes = work_ ? result_bytes_ : 0;
  // All that holding the elements takes is allocated before any is read.
  std::list<Chunk> fresh(1);
  Chunk& chunk = fresh.front();
  chunk.outcomes.reserve(wanted);
  if (work_) chunk.inputs.reserve(wanted);
  if (!work_) chunk.state = Chunk::State::kDone;
  bool ended = false, interrupted = false;
  pulling_ = true;
  lock.unlock();
  const absl::Cleanup hand_over = [&] {
    lock.lock();
    pulling_ = false;
    exhausted_ = ended;
    stalled_ = interrupted;
    held_ += chunk.size;
    held_bytes_ += chunk.bytes;
    if (chunk.size > 0) chunks_.splice(chunks_.end(), fresh);
    pool_->Announce();
  };

  PullContext pull = PullContext::Speculative(context, pool_.get());
  const Clock::time_point start = Clock::now();
  input_.Expect(surely_needed);
  for (; chunk.size < wanted && (chunk.size == 0 || chunk.bytes < max_bytes); ++chunk.size) {
    Element element;
    const absl::StatusOr<int64_t> count = WithoutExceptions([&] { return input_.Next(pull, element); });
    ended = count.ok() && *count == 0;
    interrupted = pull.Interrupted(count.status());
    if (ended || interrupted) break;
    if (!count.ok()) element.clear();
    chunk.bytes += std::max(BytesOf(element), least_bytes);
    (work_ ? chunk.inputs : chunk.outcomes).push_back({count.status(), std::move(element)});
  }
  if (!work_) Measure(start, chunk.size);
}

void Lookahead::Compute(Lock& lock, const Context& context, Chunk& chunk) {
  chunk.state = Chunk::State::kRunning;
  ++computing_;
  lock.unlock();
  const absl::Cleanup hand_over = [&] {
    int64_t bytes = 0;
    for (const Outcome& outcome : chunk.outcomes) bytes += BytesOf(outcome.element);
    lock.lock();
    --computing_;
    if (!chunk.outcomes.empty()) result_bytes_ = bytes / std::ssize(chunk.outcomes);
    held_bytes_ += bytes - std::exchange(chunk.bytes, bytes);
    chunk.state = chunk.worked == chunk.inputs.size() ? Chunk::State::kDone : Chunk::State::kWaiting;
    pool_->Announce();
  };

  PullContext pull(context, nullptr);
  const Clock::time_point start = Clock::now();
  const size_t first = chunk.worked;
  for (; chunk.worked < chunk.inputs.size(); ++chunk.worked) {
    Outcome& next = chunk.inputs[chunk.worked];
    if (next.status.ok()) {
      const absl::StatusOr<bool> keep = WithoutExceptions([&] { return work_(pull, next.element); });
      if (pull.Interrupted(keep.status())) break;
      next.status = keep.status();
      if (!keep.ok() || !*keep) next.element.clear();
      if (keep.ok() && !*keep) continue;
    }
    chunk.outcomes.push_back(std::move(next));
  }
  Measure(start, static_cast<int64_t>(chunk.worked - first));
}

Prefetcher::Prefetcher(const Dataset& dataset, IteratorPtr input, int64_t depth)
    : Iterator(dataset),
      input_(std::move(input)),
      reads_ahead_(depth != 0),
      lookahead_(*input_, nullptr, depth, 1) {}

absl::StatusOr<int64_t> Prefetcher::Read(PullContext& pull, Want want, Element& out) {
  if (pull.pool() == nullptr || !reads_ahead_) return input_->Get(pull, want, out);
  return want.block ? Gather(pull, want.rows, out) : absl::StatusOr<int64_t>(lookahead_.Next(pull, out));
}

}  // namespace runnel::data
