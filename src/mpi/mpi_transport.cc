// The plugin that keeps MPI out of the core library.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <vector>

#include "core/status.h"
#include "core/transport.h"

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

class MpiTransport final : public Transport {
 public:
  absl::Status Start() {
    int is_started = 0, threading = 0;
    if (is_finalized()) return FailedPrecondition("the program has already finalized MPI");
    MPI_Initialized(&is_started);
    owns_mpi_ = is_started == 0;
    // A plan's nodes may run on any of a session's threads.
    RETURN_IF_ERROR(StatusOf(owns_mpi_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading)
                                       : MPI_Query_thread(&threading)));
    if (threading < MPI_THREAD_SERIALIZED)
      return FailedPrecondition("MPI must be started with MPI_THREAD_SERIALIZED or more");
    RETURN_IF_ERROR(StatusOf(MPI_Comm_dup(MPI_COMM_WORLD, &ranks_)));
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN);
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
    const std::array<MPI_Op, 4> ops = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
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
    if (owns_mpi_) MPI_Finalize();
  }

 private:
  MPI_Comm ranks_ = MPI_COMM_NULL;
  MPI_Request gather_ = MPI_REQUEST_NULL;
  int rank_ = 0;
  int size_ = 1;
  bool owns_mpi_ = false;
};

}  // namespace
}  // namespace runnel

extern "C" RUNNEL_API void runnel_start_transport(absl::StatusOr<runnel::Transport*>& transport) {
  static auto* const started = new runnel::MpiTransport;
  const absl::Status status = started->Start();
  transport = status.ok() ? absl::StatusOr<runnel::Transport*>(started) : status;
}
