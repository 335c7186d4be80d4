#include "distributed/communicator.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <thread>

#include "core/interruption.h"
#include "core/process_limits.h"
#include "core/status.h"

namespace runnel {
namespace {

// FNV-1a, which unlike std::hash is the same in every process. Never 0.
uint64_t TaskHash(std::string_view task) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : task) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3;
  return hash | 1;
}

}  // namespace

Communicator& Communicator::OfProcess() {
  static Communicator& communicator = *new Communicator;
  return communicator;
}

absl::Status Communicator::Join(Transport& transport) {
  transport_ = &transport;
  answers_.resize(size());
  std::atexit([] { OfProcess().Leave(); });
  ASSIGN_OR_RETURN(const Numbers counts, Handshake({}, "join the job", std::thread::hardware_concurrency()));
  job_has_unequal_machines = std::count(counts.begin(), counts.end(), counts[0]) != size();
  return absl::OkStatus();
}

// The last handshake tells any rank that still has work. A broken job must not wait: the launcher ends it
// when this process exits without finalizing.
void Communicator::Leave() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || transport_->is_finalized()) return;
  constexpr std::string_view kTask = "exit";
  Wait({}, kTask, {TaskHash(kTask)}).IgnoreError();
  if (!is_broken_) transport_->Finalize();
}

absl::Status Communicator::Break(absl::Status error) {
  if (!error.ok()) {
    end_ = error;
    is_broken_ = true;
  }
  return error;
}

absl::StatusOr<std::optional<Communicator::Numbers>> Communicator::Poll(std::string_view text,
                                                                        const Answer& answer) {
  RETURN_IF_ERROR(end_);
  if (!std::exchange(is_in_handshake_, true)) {
    text_ = text;
    mine_ = answer;
    RETURN_IF_ERROR(Break(transport_->StartGather(std::as_bytes(std::span(&mine_, 1)),
                                                  std::as_writable_bytes(std::span(answers_)).data())));
  }
  const absl::StatusOr<bool> has_ended = transport_->GatherHasEnded();
  RETURN_IF_ERROR(Break(has_ended.status()));
  if (!*has_ended) return std::nullopt;
  is_in_handshake_ = false;
  Numbers numbers;
  for (const Answer& other : answers_) {
    if (other.task == 0 || other.task != mine_.task) return end_ = Disagreement();
    numbers.push_back(other.number);
  }
  return numbers;
}

// Every rank has seen the same answers, so all of them come here.
absl::Status Communicator::Disagreement() {
  const auto text_of = [&](int rank) -> absl::StatusOr<std::string> {
    uint64_t length = text_.size();
    RETURN_IF_ERROR(Broadcast(std::as_writable_bytes(std::span(&length, 1)), rank));
    std::string text = text_;
    text.resize(length);
    RETURN_IF_ERROR(Broadcast(std::as_writable_bytes(std::span(text)), rank));
    return text;
  };
  const auto first = [&](const auto& test) {
    return static_cast<int>(std::find_if(answers_.begin(), answers_.end(), test) - answers_.begin());
  };
  if (const int failed = first([](const Answer& answer) { return answer.task == 0; }); failed < size()) {
    ASSIGN_OR_RETURN(const std::string message, text_of(failed));
    return {static_cast<absl::StatusCode>(answers_[failed].number), Cat("rank ", failed, ": ", message)};
  }
  const int other = first([&](const Answer& answer) { return answer.task != answers_[0].task; });
  ASSIGN_OR_RETURN(const std::string first_task, text_of(0));
  ASSIGN_OR_RETURN(const std::string other_task, text_of(other));
  return Invalid("rank 0 is about to ", first_task, ", but rank ", other, " is about to ", other_task);
}

absl::StatusOr<Communicator::Numbers> Communicator::Wait(const RunOptions& run, std::string_view text,
                                                         const Answer& answer) {
  constexpr int kEagerPolls = 2000;
  bool is_earlier_call = is_in_handshake_;
  for (int64_t polls = 0;; ++polls) {
    ASSIGN_OR_RETURN(std::optional<Numbers> numbers, Poll(text, answer));
    if (numbers && !std::exchange(is_earlier_call, false)) return *std::move(numbers);
    RETURN_IF_ERROR(Break(InterruptionOf(run)));
    // Communicator may share a core.
    polls < kEagerPolls ? std::this_thread::yield()
                        : std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

absl::StatusOr<Communicator::Numbers> Communicator::Handshake(const RunOptions& run, std::string_view task,
                                                              int64_t number) {
  return size() == 1 ? Numbers{number} : Wait(run, task, {TaskHash(task), number});
}

absl::StatusOr<std::optional<Communicator::Numbers>> Communicator::TryHandshake(std::string_view task,
                                                                                int64_t number) {
  return size() == 1 ? Numbers{number} : Poll(task, {TaskHash(task), number});
}

absl::Status Communicator::Fail(const RunOptions& run, const absl::Status& error) {
  if (size() == 1) return error;
  const absl::Status shared =
      Wait(run, ToStd(error.message()), {0, static_cast<int64_t>(error.code())}).status();
  return is_broken_ ? error : shared;
}

absl::Status Communicator::Reduce(std::span<std::byte> values, DType dtype, RankReduction reduction) {
  return size() == 1 ? absl::OkStatus() : Break(transport_->Reduce(values, dtype, reduction));
}

absl::Status Communicator::Broadcast(std::span<std::byte> bytes, int root) {
  return size() == 1 ? absl::OkStatus() : Break(transport_->Broadcast(bytes, root));
}

absl::Status Communicator::Gather(std::span<const std::byte> mine, const Numbers& sizes, std::byte* all) {
  if (size() > 1) return Break(transport_->Gather(mine, sizes, all));
  std::copy(mine.begin(), mine.end(), all);
  return absl::OkStatus();
}

}  // namespace runnel
