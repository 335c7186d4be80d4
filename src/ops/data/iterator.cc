#include "ops/data/iterator.h"

#include <algorithm>

#include "core/elements.h"
#include "core/environment.h"
#include "ops/data/archive.h"
#include "ops/data/dataset.h"

namespace runnel::data {
namespace {

// How many rows like `first` to allocate before knowing that they exist.
int64_t BlockCapacity(Context& context, const Element& first, int64_t wanted) {
  constexpr int64_t kMaxRows = 8192;
  constexpr int64_t kMaxBytes = int64_t{256} << 20;
  const int64_t bytes = std::min(kMaxBytes, context.environment().allocator().budget() / 8);
  return std::clamp<int64_t>(bytes / BytesOf(first), 1, std::min(wanted, kMaxRows));
}

bool FitsBlock(const Element& row, const Element& block) {
  return std::equal(row.begin(), row.end(), block.begin(), block.end(), [](const Tensor& a, const Tensor& b) {
    return a.dtype() == b.dtype() &&
           std::equal(a.shape().begin(), a.shape().end(), b.shape().begin() + 1, b.shape().end());
  });
}

// Keeps the first `count` rows, in memory of their own if the rest would be most of it.
absl::Status Shorten(Context& context, Element& block, int64_t count) {
  for (Tensor& component : block) {
    const bool wasteful = 2 * count < component.dim(0);
    component = RowsOf(component, 0, count);
    if (!wasteful) continue;
    ASSIGN_OR_RETURN(Tensor fitted, context.Allocate(component.dtype(), component.shape()));
    MoveElements(component, fitted, 0);
    component = std::move(fitted);
  }
  return absl::OkStatus();
}

}  // namespace

PullContext PullContext::Speculative(const Context& context, WorkerPool* pool) {
  PullContext pull(context, pool);
  pull.pause_at_ = Clock::now() + kSlice;
  return pull;
}

absl::Status PullContext::PollPause() {
  paused_ = Clock::now() >= *pause_at_;
  return paused_ ? absl::AbortedError("work done ahead has paused") : CheckInterrupt();
}

absl::Status PullContext::CheckRoomForLists(size_t held, const Dataset& source) const {
  return environment().allocator().CheckRoom(held *
                                             (2 * sizeof(Element) + source.types().size() * sizeof(Tensor)));
}

bool PullContext::Interrupted(const absl::Status& status) const {
  if (absl::IsAborted(status)) return paused_;
  return (absl::IsCancelled(status) || absl::IsDeadlineExceeded(status)) && !CheckInterrupt().ok();
}

Iterator::Iterator(const Dataset& dataset) : dataset_(dataset.shared_from_this()) {}
Iterator::~Iterator() = default;

absl::StatusOr<int64_t> Iterator::Get(PullContext& pull, Want want, Element& out) {
  if (backlog_.empty()) {
    if (ended_) return 0;
    absl::StatusOr<int64_t> count = Read(pull, want, out);
    if (!count.ok()) return dataset_->Blame(count.status());
    if (*count == 0) ended_ = true;
    return count;
  }
  if (want.block) return Gather(pull, want.rows, out);
  Outcome next = std::move(backlog_.back());
  backlog_.pop_back();
  if (!next.status.ok()) return dataset_->Blame(next.status);
  out = std::move(next.element);
  if (!out.empty()) return 1;
  backlog_.clear();
  ended_ = true;
  return 0;
}

absl::Status Iterator::Discard(PullContext& pull, int64_t& count) {
  for (Element unwanted; count > 0;) {
    ASSIGN_OR_RETURN(const bool more, Next(pull, unwanted));
    if (!more) break;
    --count;
    RETURN_IF_ERROR(pull.Poll());
  }
  return absl::OkStatus();
}

void Iterator::PutBackRows(const Element& block, int64_t rows) {
  while (rows > 0) RowOf(block, --rows, backlog_.emplace_back().element);
}

absl::Status Iterator::Retry(const PullContext& pull, absl::Status status, Element& element) {
  if (pull.Interrupted(status)) PutBack({absl::OkStatus(), std::move(element)});
  return status;
}

absl::StatusOr<int64_t> Iterator::Gather(PullContext& pull, int64_t rows, Element& out) {
  Expect(rows);
  Element row;
  ASSIGN_OR_RETURN(int64_t count, Next(pull, row));
  if (count == 0) return 0;
  const int64_t capacity = BlockCapacity(pull, row, rows);
  out.resize(row.size());
  for (size_t i = 0; i < row.size(); ++i) {
    ASSIGN_OR_RETURN(out[i], pull.Allocate(row[i].dtype(), Concatenate({capacity}, row[i].shape())));
    MoveElements(row[i], out[i], 0);
  }
  // Each element goes into its place as it comes, while it is still in the cache.
  absl::Status error;
  for (; count < capacity; ++count) {
    const absl::StatusOr<int64_t> more = Next(pull, row);
    if (!more.ok()) error = more.status();
    if (!more.ok() || *more == 0) break;
    if (!FitsBlock(row, out)) {
      PutBack({absl::OkStatus(), std::move(row)});
      break;
    }
    for (size_t i = 0; i < row.size(); ++i) MoveElements(row[i], out[i], count * row[i].size());
  }
  if (count < capacity) RETURN_IF_ERROR(Shorten(pull, out, count));
  return EndBlock(pull, count, std::move(error));
}

absl::StatusOr<int64_t> Iterator::EndBlock(const PullContext& pull, int64_t count, absl::Status error) {
  if (error.ok()) return count;
  if (count == 0) return error;
  if (!pull.Interrupted(error)) PutBack({std::move(error), {}});
  return count;
}

absl::StatusOr<std::vector<Outcome>> Iterator::Settle(PullContext& /*pull*/) {
  return std::vector<Outcome>();
}

void Iterator::Checkpoint(Archive& archive) {
  if (!archive.restoring()) {
    std::vector<Outcome> ahead = OrThrow(Settle(archive.pull()));
    if (!ended_) {
      backlog_.insert(backlog_.begin(), std::make_move_iterator(ahead.rbegin()),
                      std::make_move_iterator(ahead.rend()));
    }
  }
  archive.Field("backlog", backlog_);
  archive.Field("ended", ended_);
  if (!ended_) Fields(archive);
}

}  // namespace runnel::data
