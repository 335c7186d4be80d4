// The largest elements along the last axis.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "graph/define.h"
#include "ops/nn/loops.h"
#include "ops/nn/lowering.h"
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

// The core op TopIndices(x, k) gives the int64 positions of the k largest in each row, largest first; or,
// with the attribute "smallest", of the smallest.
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
    const uint64_t flip = smallest ? UINT64_MAX : 0;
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
              const T* values = x.data<T>() + row * columns;
              for (int64_t i = 0; i < columns; ++i) selection.Offer(SortKey(values[i]) ^ flip, i);
            }));
            int64_t* to = indices.mutable_data<int64_t>() + row * k;
            for (const Selection::Entry& entry : selection.Finish()) *to++ = entry.index;
          }
          return absl::OkStatus();
        });
  }
};

// The values and their positions.
Values Top(Value x, Value k, bool smallest) {
  const Value indices = Apply(op::TopIndices{smallest}, {x, k});
  return {Gather(x, indices, x.rank() - 1, std::max(x.rank() - 1, 0)), indices};
}

// The order is always sorted, which the attribute "sorted" allows either way.
Values LowerTopK(SourceNode& node) {
  const Value k = node.op() == "TopK" ? IntScalar(node.builder(), node.Int("k")) : node.input(1);
  const Values top = Top(node.input(0), k, false);
  return {top[0], Cast(top[1], node.output_dtypes()[1])};
}

// Exact, as TensorFlow's is on the CPU.
Values LowerApproxTopK(SourceNode& node) {
  const Value x = node.input(0);
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  const int axis = OrThrow(ResolveAxis(node.Int("reduction_dimension"), x.rank()));
  std::swap(order[axis], order.back());
  const Values top =
      Top(Transpose(x, order), IntScalar(node.builder(), node.Int("k")), !node.Bool("is_max_k"));
  return {Transpose(top[0], order), Cast(Transpose(top[1], order), DType::kInt32)};
}

Value LowerNthElement(SourceNode& node) {
  const Value x = node.input(0), n = Cast(EnsureRank(node.input(1), 0), DType::kInt64);
  const Value nth = Gather(Top(x, n + 1, !node.Bool("reverse"))[0], n, -1);
  // Elements that tie for the place share its gradient.
  return node.builder().WithGradient({x}, {nth}, [](Backward& backward) {
    const Value ties =
        Cast(Equal(backward.input(0), ExpandDims(backward.output(), -1)), backward.output().dtype());
    backward.Add(0, ties / Reduce(ReduceKind::kSum, ties, {-1}, true) * ExpandDims(backward.cotangent(), -1));
  })[0];
}

// Whether fewer than k predictions beat the target's. A target out of range, or a row that is not finite,
// fails.
Value LowerInTopK(SourceNode& node) {
  const Value predictions = EnsureRank(node.input(0), 2);
  const Value targets = Cast(EnsureRank(node.input(1), 1), DType::kInt64);
  CheckSameSize(predictions, 0, targets, 0, "there must be one target for each row of predictions");
  Builder& builder = node.builder();
  const Value k = node.op() == "InTopK" ? IntScalar(builder, node.Int("k"))
                                        : Cast(EnsureRank(node.input(2), 0), DType::kInt64);
  const Value classes = Range(IntScalar(builder, 0), DimOf(predictions, 1), IntScalar(builder, 1));
  const Value is_target = Equal(classes, ExpandDims(targets, 1));
  const Value own = Reduce(ReduceKind::kSum, KeepWhere(is_target, predictions), {1}, true);
  const Value beaten_by = Reduce(ReduceKind::kSum, Cast(Greater(predictions, own), DType::kInt64), {1});
  const Value is_valid =
      And(Reduce(ReduceKind::kMax, is_target, {1}), Reduce(ReduceKind::kMin, IsFinite(predictions), {1}));
  return And(is_valid, Less(beaten_by, k));
}

}  // namespace

void RegisterTopKOps(OpRegistry& ops) {
  const LowerOptions needs_rank = {.needs = {.ranks = true}};
  ops.Core<TopIndices>(OpId::kTopIndices);
  ops.Lower("TopK", LowerTopK, needs_rank);
  ops.Lower("TopKV2", LowerTopK, needs_rank);
  ops.Lower("ApproxTopK", LowerApproxTopK, needs_rank);
  ops.Lower("NthElement", LowerNthElement, needs_rank);
  ops.Lower("InTopK", LowerInTopK);
  ops.Lower("InTopKV2", LowerInTopK);
}

}  // namespace runnel
