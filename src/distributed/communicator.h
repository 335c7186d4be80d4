// The processes of one distributed job, and how they stay in step.
//
// Before ranks exchange any data they hold a handshake, in which each says what it is about to do. If they
// disagree, or one reports an error, all get the same error and the job is over: nothing waits for a message
// that will never come.
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "distributed/transport.h"
#include "runnel/options.h"

namespace runnel {

class Communicator {
 public:
  using Numbers = std::vector<int64_t>;  // One from each rank.

  // The process's job. Without one, it is alone, and exchanges with itself.
  static Communicator& OfProcess();
  // Joins the job until the process exits. Call it once, before any exchange.
  absl::Status Join(Transport& transport);

  int rank() const { return transport_ == nullptr ? 0 : transport_->rank(); }
  int size() const { return transport_ == nullptr ? 1 : transport_->size(); }

  // Hold it from a handshake until its data has been exchanged.
  std::unique_lock<std::mutex> Lock() { return std::unique_lock(mutex_); }

  // Waits until every rank is about to do `task`, which completes "rank 1 is about to".
  absl::StatusOr<Numbers> Handshake(const RunOptions& run, std::string_view task, int64_t number);
  // The same, but gives nothing while a rank is still to come. Later calls go on with the same handshake.
  absl::StatusOr<std::optional<Numbers>> TryHandshake(std::string_view task, int64_t number);
  // Ends the job, and returns the error that every rank gets.
  absl::Status Fail(const RunOptions& run, const absl::Status& error);

  // After a handshake.
  absl::Status Reduce(std::span<std::byte> values, DType dtype, RankReduction reduction);
  absl::Status Broadcast(std::span<std::byte> bytes, int root);
  absl::Status Gather(std::span<const std::byte> mine, const Numbers& sizes, std::byte* all);

 private:
  struct Answer {
    uint64_t task = 0;  // A hash, or 0 for an error.
    int64_t number = 0;
  };

  absl::StatusOr<std::optional<Numbers>> Poll(std::string_view text, const Answer& answer);
  absl::StatusOr<Numbers> Wait(const RunOptions& run, std::string_view text, const Answer& answer);
  absl::Status Disagreement();
  absl::Status Break(absl::Status error);
  void Leave();

  Transport* transport_ = nullptr;
  std::mutex mutex_;
  absl::Status end_;        // Once the job is over.
  bool is_broken_ = false;  // The others do not know that.

  bool is_in_handshake_ = false;
  std::string text_;  // The task, or the error's message.
  Answer mine_;
  std::vector<Answer> answers_;
};

}  // namespace runnel
