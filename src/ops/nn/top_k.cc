// The largest elements along the last axis.
#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/define.h"
#include "ops/nn/loops.h"
#include "ops/nn/register.h"

namespace runnel {
namespace {

// An integer that sorts as x does, so that one selection serves every dtype. NaN is above everything.
template <class T>
uint64_t SortKey(T x) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(x)) return UINT64_MAX;
    const auto bits = std::bit_cast<uint64_t>(x + 0.0);  // Adding zero joins the two zeros.
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return std::is_signed_v<T> ? static_cast<uint64_t>(int64_t{1} * x) ^ kSign : static_cast<uint64_t>(+x);
  }
}

// Keeps the best k of the keys offered, in linear time: it gathers those that beat the k-th so far, and thins
// them out now and then. Of equal keys the earlier is better.
class Selection {
 public:
  struct Entry {
    uint64_t key;
    int64_t index;
    bool operator<(const Entry& other) const {
      return key > other.key || (key == other.key && index < other.index);
    }
  };

  explicit Selection(int64_t k) : k_(k) {}
  static int64_t Capacity(int64_t k) { return 2 * k + 32; }

  void Offer(uint64_t key, int64_t index) {
    if (key <= bar_ && has_bar_) return;
    entries_.push_back({key, index});
    if (std::ssize(entries_) == Capacity(k_)) Thin();
  }

  // The index of an offer that k others are at least as good as, or -1.
  int64_t bar_index() const { return has_bar_ ? entries_[k_ - 1].index : -1; }

  // Best first. At least k must have been offered.
  std::span<const Entry> Finish() {
    Thin();
    std::sort(entries_.begin(), entries_.end());
    return entries_;
  }

  void Reset() {
    entries_.clear();
    has_bar_ = false;
  }

 private:
  void Thin() {
    std::nth_element(entries_.begin(), entries_.begin() + k_ - 1, entries_.end());
    entries_.resize(k_);
    bar_ = entries_.back().key;
    has_bar_ = true;
  }

  int64_t k_;
  std::vector<Entry> entries_;
  uint64_t bar_ = 0;
  bool has_bar_ = false;
};

// Soon nearly every block has nothing above the bar, which a vector loop can tell.
template <bool kSmallest, class T>
void OfferRow(const T* values, int64_t count, Selection& selection) {
  constexpr int64_t kBlock = 32;
  for (int64_t first = 0; first < count; first += kBlock) {
    const int64_t end = std::min(first + kBlock, count), bar_index = selection.bar_index();
    const T bar = values[std::max<int64_t>(bar_index, 0)];
    const auto loses = [bar](T x) { return kSmallest ? x >= bar : x <= bar; };
    if (bar_index >= 0 && end - first == kBlock) {
      int losers = 0;
      for (int64_t i = 0; i < kBlock; ++i) losers += loses(values[first + i]) ? 1 : 0;
      if (losers == kBlock) continue;
    }
    for (int64_t i = first; i < end; ++i) {
      if (bar_index < 0 || !loses(values[i]))
        selection.Offer(kSmallest ? ~SortKey(values[i]) : SortKey(values[i]), i);
    }
  }
}

struct TopIndices {
  bool smallest;

  static TopIndices Parse(NodeSpec& node) {
    node.Expect(0, kReal);
    node.Expect(1, kIntegers);
    node.Output(DType::kInt64);
    return {node.As<op::TopIndices>().smallest};
  }

  static absl::StatusOr<Shape> Infer(const Shape& x, const Operand& k) {
    RETURN_IF_ERROR(RequireRankAtLeast(x, 1, "the input"));
    int64_t count = Shape::kUnknown;
    if (k.value != nullptr) {
      ASSIGN_OR_RETURN(count, ScalarInt(*k.value, "k"));
      const int64_t columns = DimOrUnknown(x, -1);
      if (count < 0 || (Known(columns) && count > columns))
        return Invalid("cannot take ", count, " from each row of ", x);
    }
    return x.has_rank() ? Concatenate(SubShape(x, 0, x.rank() - 1), {count}) : x;
  }

  absl::Status Run(Context& context, const Tensor& x, const Tensor& /*k*/, Tensor& indices) const {
    if (indices.size() == 0) return absl::OkStatus();
    const int64_t columns = x.shape().back(), k = indices.shape().back();
    const double row_cost = 2 * static_cast<double>(columns) + 50 * static_cast<double>(k);
    return ParallelRanges(
        context, indices.size() / k, row_cost, [&](int64_t begin, int64_t end) -> absl::Status {
          RETURN_IF_ERROR(CheckScratch(
              context,
              sizeof(Selection::Entry) * static_cast<double>(std::min(Selection::Capacity(k), columns))));
          Selection selection(k);
          for (int64_t row = begin; row < end; ++row) {
            RETURN_IF_ERROR(context.CheckInterrupt());
            selection.Reset();
            RETURN_IF_ERROR(Dispatch<kReal>(x.dtype(), [&]<class T>() {
              (smallest ? OfferRow<true, T> : OfferRow<false, T>)(x.data<T>() + row * columns, columns,
                                                                  selection);
            }));
            int64_t* to = indices.mutable_data<int64_t>() + row * k;
            for (const Selection::Entry& entry : selection.Finish()) *to++ = entry.index;
          }
          return absl::OkStatus();
        });
  }
};

}  // namespace

void RegisterTopKOps(OpRegistry& ops) { ops.Core<TopIndices>(OpId::kTopIndices); }

}  // namespace runnel
