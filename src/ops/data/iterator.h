// Iterators hold all the state of a pass over a dataset.
//
// An interruption (a cancelled run, a deadline, or a pause of work done ahead) loses nothing: a stage keeps
// what it has gathered in members, or puts it back, and the next read goes on from there.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "ops/data/element.h"
#include "runnel/extend/context.h"

namespace runnel::data {

class Archive;
class WorkerPool;
class Dataset;

// One thread's context while it pulls elements through a pipeline.
class PullContext : public Context {
 public:
  using Clock = std::chrono::steady_clock;
  // How long a speculative pull may search for an element before it lets its thread go.
  static constexpr std::chrono::milliseconds kSlice{100};

  // `pool` is null when the pipeline has one thread.
  PullContext(const Context& context, WorkerPool* pool) : Context(context), pool_(pool) {}
  // A pull that reads what nobody may ever ask for, such as the next match of a filter that has no more.
  static PullContext Speculative(const Context& context, WorkerPool* pool);

  WorkerPool* pool() const { return pool_; }
  bool speculative() const { return pause_at_.has_value(); }

  // CheckInterrupt, which also pauses a speculative pull. A loop without a bound calls it after each step.
  absl::Status Poll() { return pause_at_ ? PollPause() : CheckInterrupt(); }
  // For a stage that holds `held` elements and is about to read one more. Their tensors may be views, or so
  // small that the lists which hold them take more memory.
  absl::Status CheckRoomToHold(size_t held, const Dataset& source) const {
    return held == 0 || held % 1024 != 0 ? absl::OkStatus() : CheckRoomForLists(held, source);
  }
  // Whether `status` says that this pull must stop, rather than that an element is bad.
  bool Interrupted(const absl::Status& status) const;

 private:
  absl::Status PollPause();
  absl::Status CheckRoomForLists(size_t held, const Dataset& source) const;

  WorkerPool* pool_;
  std::optional<Clock::time_point> pause_at_;
  bool paused_ = false;
};

// A reader asks for one element, or for a block of up to `rows`. It never asks for more than it needs, so
// blocks change neither where an error comes nor what a saved state holds.
struct Want {
  int64_t rows = 1;
  bool block = false;

  static Want Block(int64_t rows) { return {rows, true}; }
  Want AtMost(int64_t limit) const { return {std::min(rows, limit), block}; }
  // Of a component that holds `count` scalars.
  Shape ShapeOf(int64_t count) const { return block ? Shape{count} : Shape{}; }
};

// Used by one thread at a time. After an error it goes on with the next element, and the end is final.
class Iterator {
 public:
  Iterator(const Iterator&) = delete;
  Iterator& operator=(const Iterator&) = delete;
  virtual ~Iterator();

  // Sets `out` and returns how many elements it holds, which is 0 only at the end.
  absl::StatusOr<int64_t> Get(PullContext& pull, Want want, Element& out);
  absl::StatusOr<int64_t> Next(PullContext& pull, Element& out) { return Get(pull, {}, out); }
  // Passes over `count` elements, counting it down. Some are left at the end, or after an error.
  absl::Status Discard(PullContext& pull, int64_t& count);
  // Promises that `count` more elements will be read, so that they may be computed side by side.
  void Expect(int64_t count) {
    if (count > static_cast<int64_t>(backlog_.size()))
      Anticipate(count - static_cast<int64_t>(backlog_.size()));
  }

  // Makes it the next outcome.
  void PutBack(Outcome outcome) { backlog_.push_back(std::move(outcome)); }
  void PutBackRows(const Element& block, int64_t rows);
  // `status` of work on `element`, which was just read. An interruption puts the element back.
  absl::Status Retry(const PullContext& pull, absl::Status status, Element& element);
  // Whether its next outcome is that of its stage's own logic.
  bool undisturbed() const { return backlog_.empty() && !ended_; }

  // Saves or restores. Throws StatusError.
  void Checkpoint(Archive& archive);

 protected:
  explicit Iterator(const Dataset& dataset);
  const Dataset& dataset() const { return *dataset_; }

  virtual absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) = 0;
  virtual void Fields(Archive& archive) = 0;
  virtual void Anticipate(int64_t /*count*/) {}
  // Before saving: stops any work ahead, and returns the outcomes that it gave.
  virtual absl::StatusOr<std::vector<Outcome>> Settle(PullContext& pull);

  // A block made of single elements.
  absl::StatusOr<int64_t> Gather(PullContext& pull, int64_t rows, Element& out);
  // Ends a block of `count` rows that met an error, which comes next unless the block is empty.
  absl::StatusOr<int64_t> EndBlock(const PullContext& pull, int64_t count, absl::Status error);

 private:
  const std::shared_ptr<const Dataset> dataset_;
  std::vector<Outcome> backlog_;  // The next last.
  bool ended_ = false;
};

using IteratorPtr = std::unique_ptr<Iterator>;

// The base of an iterator that serves blocks itself.
template <class Stage>
class BlockCursor : public Iterator {
 public:
  explicit BlockCursor(const Stage& stage) : Iterator(stage) {}

 protected:
  const Stage& stage() const { return static_cast<const Stage&>(dataset()); }
};

// The base of an iterator that makes one element at a time.
template <class Stage>
class Cursor : public BlockCursor<Stage> {
 public:
  using BlockCursor<Stage>::BlockCursor;

 protected:
  // False at the end.
  virtual absl::StatusOr<bool> Advance(PullContext& pull, Element& out) = 0;

  absl::StatusOr<int64_t> Read(PullContext& pull, Want want, Element& out) override {
    return want.block ? this->Gather(pull, want.rows, out) : absl::StatusOr<int64_t>(Advance(pull, out));
  }
};

}  // namespace runnel::data
