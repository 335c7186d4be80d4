// The plugin that keeps MPI out of the core library.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <future>
#include <numeric>
#include <thread>
#include <vector>

#include "core/status.h"
#include "distributed/transport.h"

namespace runnel {
namespace {

// MPI counts in ints.
constexpr size_t kMostBytes = size_t{1} << 30;

absl::Status StatusOf(int code) {
  if (code == MPI_SUCCESS) return absl::OkStatus();
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return absl::UnavailableError(Cat("MPI failed: ", text.data()));
}

template <class Send>
absl::Status InPieces(std::span<std::byte> bytes, const Send& send) {
  for (size_t at = 0; at < bytes.size(); at += kMostBytes) {
    RETURN_IF_ERROR(
        StatusOf(send(bytes.data() + at, static_cast<int>(std::min(kMostBytes, bytes.size() - at)))));
  }
  return absl::OkStatus();
}

// MPI's own minimum and maximum drop a NaN or keep it, by its rank.
template <bool kMaximum>
void KeepExtremes(void* in, void* in_out, int* count,
                  MPI_Datatype* type) {  // NOLINT(readability-non-const-parameter)
  const auto combine = [&]<class T>(const T* others, T* kept) {
    for (int i = 0; i < *count; ++i) {
      if (std::isnan(others[i]) || (kMaximum ? others[i] > kept[i] : others[i] < kept[i]))
        kept[i] = others[i];
    }
  };
  *type == MPI_FLOAT ? combine(static_cast<float*>(in), static_cast<float*>(in_out))
                     : combine(static_cast<double*>(in), static_cast<double*>(in_out));
}

class MpiTransport final : public Transport {
 public:
  absl::Status Start() {
    int is_started = 0, threading = 0;
    if (is_finalized()) return FailedPrecondition("the program has already finalized MPI");
    MPI_Initialized(&is_started);
    if (is_started == 0) RETURN_IF_ERROR(StatusOf(Initialize()));
    RETURN_IF_ERROR(StatusOf(MPI_Query_thread(&threading)));
    if (threading < MPI_THREAD_SERIALIZED)
      return FailedPrecondition("MPI must be started with MPI_THREAD_SERIALIZED or more");
    RETURN_IF_ERROR(StatusOf(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_)));
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN);
    RETURN_IF_ERROR(StatusOf(MPI_Op_create(KeepExtremes<false>, /*commute=*/1, &real_minimum_)));
    RETURN_IF_ERROR(StatusOf(MPI_Op_create(KeepExtremes<true>, /*commute=*/1, &real_maximum_)));
    MPI_Comm_rank(ranks_, &rank_);
    return StatusOf(MPI_Comm_size(ranks_, &size_));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  absl::Status StartGather(std::span<const std::byte> mine, std::byte* all) override {
    const auto count = static_cast<int>(mine.size());
    return StatusOf(MPI_Iallgather(mine.data(), count, MPI_BYTE, all, count, MPI_BYTE, ranks_, &gather_));
  }

  absl::StatusOr<bool> GatherHasEnded() override {
    int has_ended = 0;
    RETURN_IF_ERROR(StatusOf(MPI_Test(&gather_, &has_ended, MPI_STATUS_IGNORE)));
    return has_ended != 0;
  }

  absl::Status Reduce(std::span<std::byte> values, DType dtype, RankReduction reduction) override {
    const bool is_real = dtype == DType::kFloat32 || dtype == DType::kFloat64;
    const std::array<MPI_Op, 4> ops = {MPI_SUM, MPI_PROD, is_real ? real_minimum_ : MPI_MIN,
                                       is_real ? real_maximum_ : MPI_MAX};
    MPI_Datatype type = dtype == DType::kFloat32   ? MPI_FLOAT
                        : dtype == DType::kFloat64 ? MPI_DOUBLE
                        : dtype == DType::kInt32   ? MPI_INT32_T
                                                   : MPI_INT64_T;
    return InPieces(values, [&](std::byte* piece, int size) {
      return MPI_Allreduce(MPI_IN_PLACE, piece, size / static_cast<int>(ElementSize(dtype)), type,
                           ops[static_cast<size_t>(reduction)], ranks_);
    });
  }

  absl::Status Broadcast(std::span<std::byte> bytes, int root) override {
    return InPieces(
        bytes, [&](std::byte* piece, int size) { return MPI_Bcast(piece, size, MPI_BYTE, root, ranks_); });
  }

  absl::Status Gather(std::span<const std::byte> mine, std::span<const int64_t> sizes,
                      std::byte* all) override {
    if (std::reduce(sizes.begin(), sizes.end()) <= INT_MAX) {
      const std::vector<int> counts(sizes.begin(), sizes.end());
      std::vector<int> starts(size_);
      std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
      return StatusOf(MPI_Allgatherv(mine.data(), counts[rank_], MPI_BYTE, all, counts.data(), starts.data(),
                                     MPI_BYTE, ranks_));
    }
    for (int root = 0; root < size_; all += sizes[root++]) {
      if (root == rank_) std::copy(mine.begin(), mine.end(), all);
      RETURN_IF_ERROR(Broadcast(std::span(all, sizes[root]), root));
    }
    return absl::OkStatus();
  }

  bool is_finalized() const override {
    int finalized = 0;
    MPI_Finalized(&finalized);
    return finalized != 0;
  }

  void Finalize() override {
    if (!main_thread_.joinable()) return;
    may_finalize_.set_value();
    main_thread_.join();
  }

 private:
  // The thread that initializes MPI must finalize it, and the one that joins a job may be gone by then.
  int Initialize() {
    std::promise<int> outcome;
    std::future<int> code = outcome.get_future();
    main_thread_ = std::thread([outcome = std::move(outcome), end = may_finalize_.get_future()]() mutable {
      int threading = 0;
      // A plan's nodes may run on any of a session's threads.
      outcome.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading));
      end.wait();
      MPI_Finalize();
    });
    return code.get();
  }

  std::thread main_thread_;  // None if the host program has started MPI.
  std::promise<void> may_finalize_;
  MPI_Op real_minimum_ = MPI_OP_NULL;
  MPI_Op real_maximum_ = MPI_OP_NULL;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  MPI_Request gather_ = MPI_REQUEST_NULL;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace
}  // namespace runnel

extern "C" RUNNEL_API void runnel_start_transport(absl::StatusOr<runnel::Transport*>& transport) {
  static auto* const started = new runnel::MpiTransport;
  const absl::Status status = started->Start();
  transport = status.ok() ? absl::StatusOr<runnel::Transport*>(started) : status;
}
