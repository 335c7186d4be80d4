#include "server/run_queue.h"

#include <condition_variable>

#include "absl/cleanup/cleanup.h"
#include "server/dtypes.h"

namespace runnel::server {

// Its state and outputs are guarded by the queue's mutex.
struct RunQueue::Job {
  enum class State : uint8_t { kWaiting, kMayRun, kInBatch, kDone };

  const Plan* plan = nullptr;
  Tensors feeds;
  int64_t rows = 0;  // 0 if it must run alone.
  State state = State::kWaiting;
  bool is_abandoned = false;
  Tensors outputs;
  std::condition_variable changed;
};

namespace {

// The first size that all of them share, or 0.
int64_t CountRows(const Tensors& tensors) {
  const auto rows = [](const Tensor& tensor) { return tensor.rank() > 0 ? tensor.dim(0) : 0; };
  const bool agree =
      std::ranges::all_of(tensors, [&](const Tensor& tensor) { return rows(tensor) == rows(tensors[0]); });
  return agree && !tensors.empty() ? rows(tensors[0]) : 0;
}

bool HaveLikeRows(const Tensors& a, const Tensors& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.dtype() == y.dtype() &&
           std::ranges::equal(x.shape().dims().subspan(1), y.shape().dims().subspan(1));
  });
}

Tensor RowsOf(const Tensor& tensor, int64_t first, int64_t count) {
  Shape shape = tensor.shape();
  shape[0] = count;
  return tensor.View(std::move(shape), first * (tensor.size() / tensor.dim(0)));
}

// Rows past those of the parts repeat the first, which is an input that the model takes.
absl::StatusOr<Tensor> JoinRows(const Tensors& parts, int64_t rows) {
  Shape shape = parts[0].shape();
  shape[0] = rows;
  RUNNEL_ASSIGN_OR_RETURN(Tensor joined, Tensor::Zeros(parts[0].dtype(), std::move(shape)));
  RUNNEL_RETURN_IF_ERROR(WithElementType(joined.dtype(), [&]<class T>() {
    T* const start = joined.mutable_data<T>();
    T* next = start;
    for (const Tensor& part : parts) next = std::ranges::copy(part.values<T>(), next).out;
    while (next != start + joined.size()) next = std::copy_n(start, joined.size() / rows, next);
    return absl::OkStatus();
  }));
  return joined;
}

absl::Status Interruption(const RunOptions& options) {
  if (options.cancel != nullptr && *options.cancel) return absl::CancelledError("the request was cancelled");
  if (options.deadline && Clock::now() >= *options.deadline)
    return absl::DeadlineExceededError("the request's deadline passed while it waited");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tensors> RunQueue::Run(const Plan& plan, bool may_join, Tensors feeds,
                                      const RunOptions& options) {
  const auto job = std::make_shared<Job>();
  job->plan = &plan;
  job->feeds = std::move(feeds);
  if (const int64_t rows = CountRows(job->feeds); may_join && rows <= settings_.max_batch_size)
    job->rows = rows;

  std::unique_lock lock(mutex_);
  if (running_ < settings_.max_running) {
    ++running_;
    return Lead(job, lock, options);
  }
  if (std::ssize(waiting_) >= settings_.max_waiting)
    return Exhausted(waiting_.size(), " requests are already waiting for this model");
  waiting_.push_back(job);
  RUNNEL_RETURN_IF_ERROR(Wait(job, lock, options));
  if (job->state == Job::State::kDone) return std::move(job->outputs);
  return Lead(job, lock, options);
}

absl::Status RunQueue::Wait(const std::shared_ptr<Job>& job, std::unique_lock<std::mutex>& lock,
                            const RunOptions& options) {
  constexpr std::chrono::milliseconds kCancelPoll(100);
  while (job->state == Job::State::kWaiting || job->state == Job::State::kInBatch) {
    if (absl::Status status = Interruption(options); !status.ok()) {
      job->is_abandoned = true;
      waiting_.remove(job);
      return status;
    }
    job->changed.wait_until(
        lock, std::min(Clock::now() + kCancelPoll, options.deadline.value_or(Clock::time_point::max())));
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensors> RunQueue::Lead(const std::shared_ptr<Job>& job, std::unique_lock<std::mutex>& lock,
                                       const RunOptions& options) {
  const absl::Cleanup pass_on = [&] {
    if (!lock.owns_lock()) lock.lock();
    if (waiting_.empty()) {
      --running_;
      return;
    }
    waiting_.front()->state = Job::State::kMayRun;
    waiting_.front()->changed.notify_one();
    waiting_.pop_front();
  };
  if (job->rows > 0) {
    const Batch batch = TakeBatch(job);
    if (batch.size() > 1 || !settings_.allowed_batch_sizes.empty()) {
      lock.unlock();
      absl::StatusOr<std::vector<Tensors>> outputs = Catching([&] { return RunBatch(batch, options); });
      lock.lock();
      for (size_t i = batch.size() - 1; i > 0; --i) {
        Job& other = *batch[i];
        if (outputs.ok()) {
          other.outputs = std::move((*outputs)[i]);
          other.state = Job::State::kDone;
          other.changed.notify_one();
        } else if (!other.is_abandoned) {
          // Any of them may be at fault, so each goes next, alone.
          other.rows = 0;
          other.state = Job::State::kWaiting;
          waiting_.push_front(batch[i]);
        }
      }
      if (outputs.ok()) return std::move(outputs->front());
    }
  }
  lock.unlock();
  return job->plan->RunInOrder(job->feeds, options);
}

RunQueue::Batch RunQueue::TakeBatch(std::shared_ptr<Job> first) {
  int64_t room = settings_.max_batch_size - first->rows;
  Batch batch = {std::move(first)};
  batch.reserve(waiting_.size() + 1);
  waiting_.remove_if([&](const std::shared_ptr<Job>& job) {
    if (job->plan != batch[0]->plan || job->rows == 0 || job->rows > room ||
        !HaveLikeRows(job->feeds, batch[0]->feeds))
      return false;
    room -= job->rows;
    job->state = Job::State::kInBatch;
    batch.push_back(job);
    return true;
  });
  return batch;
}

absl::StatusOr<std::vector<Tensors>> RunQueue::RunBatch(const Batch& batch, const RunOptions& options) const {
  int64_t rows = 0;
  for (const auto& job : batch) rows += job->rows;
  const std::vector<int64_t>& allowed = settings_.allowed_batch_sizes;
  if (!allowed.empty()) rows = *std::ranges::lower_bound(allowed, rows);

  Tensors feeds(batch[0]->feeds.size());
  for (size_t input = 0; input < feeds.size(); ++input) {
    Tensors parts;
    for (const auto& job : batch) parts.push_back(job->feeds[input]);
    RUNNEL_ASSIGN_OR_RETURN(feeds[input], JoinRows(parts, rows));
  }
  RUNNEL_ASSIGN_OR_RETURN(const Tensors results, batch[0]->plan->RunInOrder(feeds, options));
  if (CountRows(results) != rows) return FailedPrecondition("the outputs do not have a row for each input's");

  std::vector<Tensors> outputs;
  int64_t first = 0;
  for (const auto& job : batch) {
    Tensors& own = outputs.emplace_back();
    for (const Tensor& result : results) own.push_back(RowsOf(result, first, job->rows));
    first += job->rows;
  }
  return outputs;
}

}  // namespace runnel::server
