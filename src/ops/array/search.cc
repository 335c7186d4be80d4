// Ops that find elements, and so give positions.
#include <bit>
#include <cmath>
#include <numeric>

#include "absl/hash/hash.h"
#include "core/row_index.h"
#include "graph/define.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"

namespace runnel {
namespace {

struct WhereOp {
  static WhereOp Parse(NodeSpec& node) {
    node.Expect(0, DType::kBool);
    node.Output(DType::kInt64);
    return {};
  }
  static absl::StatusOr<Shape> Infer(const Shape& mask) { return Shape{Shape::kUnknown, mask.rank()}; }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& context, const Tensor& mask, Tensor& out) {
    const bool* flags = mask.data<bool>();
    const int64_t count = std::accumulate(flags, flags + mask.size(), int64_t{0});
    ASSIGN_OR_RETURN(out, context.Allocate(DType::kInt64, {count, mask.rank()}));
    if (out.size() == 0) return absl::OkStatus();
    const int last = mask.rank() - 1;
    const int64_t columns = mask.dim(last);
    Dims row(last, 0);
    int64_t* next = out.mutable_data<int64_t>();
    for (const int64_t* end = next + out.size(); next != end; flags += columns) {
      // Writes every column and keeps the true ones, as a branch on the mask would be mispredicted.
      int64_t* first = next;
      for (int64_t column = 0; column < columns && next != end; ++column) {
        next[last] = column;
        next += static_cast<int64_t>(flags[column]) * mask.rank();
      }
      for (int axis = 0; axis < last; ++axis) {
        for (int64_t* index = first; index != next; index += mask.rank()) index[axis] = row[axis];
      }
      for (int axis = last - 1; axis >= 0 && ++row[axis] == mask.dim(axis); --axis) row[axis] = 0;
    }
    return absl::OkStatus();
  }
};

// Numbers `count` keys in the order in which they first appear.
template <class Key>
absl::StatusOr<Tensor> NumberKeys(Context& context, int64_t count, Key key) {
  ASSIGN_OR_RETURN(Tensor ids, context.Allocate(DType::kInt64, {count}));
  int64_t* const numbers = ids.mutable_data<int64_t>();
  RowIndex firsts;
  RETURN_IF_ERROR(firsts.Reserve(context, count));
  for (int64_t i = 0; i < count; ++i) {
    const auto own = key(i);
    const int64_t first =
        firsts.Insert(absl::Hash<decltype(key(i))>()(own), i, [&](int64_t row) { return key(row) == own; });
    numbers[i] = first == i ? firsts.size() - 1 : numbers[first];
  }
  return ids;
}

// An int64 for each element, such that equal elements have equal keys. A NaN equals nothing.
absl::StatusOr<Tensor> KeysOf(Context& context, const Tensor& x) {
  if (kIntegers.contains(x.dtype())) return AsInt64(context, x);
  if (x.dtype() == DType::kString) {
    return NumberKeys(context, x.size(),
                      [&](int64_t i) -> std::string_view { return x.data<std::string>()[i]; });
  }
  constexpr int64_t kFirstNan = 0x7ff8'0000'0000'0000;
  ASSIGN_OR_RETURN(Tensor keys, context.Allocate(DType::kInt64, x.shape()));
  for (int64_t i = 0; i < x.size(); ++i) {
    const double value = RealAt(x, i) + 0.0;  // Makes -0 into 0.
    keys.mutable_data<int64_t>()[i] = std::isnan(value) ? kFirstNan + i : std::bit_cast<int64_t>(value);
  }
  return keys;
}

// See Distinct in rules.h.
struct DistinctOp {
  static DistinctOp Parse(NodeSpec& node) {
    node.Expect(0, kReal | kHalves | DType::kBool | DType::kString);
    for (int i = 0; i < 3; ++i) node.Output(DType::kInt64);
    return {};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& x) {
    RETURN_IF_ERROR(RequireRankAtLeast(x, 1, "the input"));
    return std::vector<Shape>{Shape::OfRank(1), {DimOrUnknown(x, 0)}, Shape::OfRank(1)};
  }
  static constexpr bool kMakesOwnOutputs = true;
  static absl::Status Run(Context& context, const Tensor& x, Tensor& firsts, Tensor& ids, Tensor& counts) {
    RETURN_IF_ERROR(RequireRankAtLeast(x.shape(), 1, "the input"));
    ASSIGN_OR_RETURN(ids, KeysOf(context, x));
    if (x.dtype() != DType::kString && x.rank() == 1) {
      const Tensor keys = std::move(ids);
      ASSIGN_OR_RETURN(ids,
                       NumberKeys(context, x.dim(0), [&](int64_t i) { return keys.data<int64_t>()[i]; }));
    } else if (x.rank() > 1) {
      const Tensor keys = std::move(ids);
      const size_t bytes = SizeOfAxes(x.shape(), 1, x.rank()) * sizeof(int64_t);
      ASSIGN_OR_RETURN(ids, NumberKeys(context, x.dim(0), [&](int64_t i) {
                         return std::string_view(keys.data<char>() + i * bytes, bytes);
                       }));
    }
    const std::span<const int64_t> numbers = ids.values<int64_t>();
    const int64_t distinct = numbers.empty() ? 0 : *std::max_element(numbers.begin(), numbers.end()) + 1;
    ASSIGN_OR_RETURN(firsts, context.Allocate(DType::kInt64, {distinct}));
    ASSIGN_OR_RETURN(counts, context.Zeros(DType::kInt64, {distinct}));
    for (int64_t i = 0; i < ids.size(); ++i) {
      if (counts.mutable_data<int64_t>()[numbers[i]]++ == 0) firsts.mutable_data<int64_t>()[numbers[i]] = i;
    }
    return absl::OkStatus();
  }
};

struct SearchSortedOp {
  bool after_equals;

  static SearchSortedOp Parse(NodeSpec& node) {
    node.Expect(0, kReal);
    node.ExpectSame(0, 1);
    node.Output(DType::kInt64);
    return {node.Bool("after_equals")};
  }
  static absl::StatusOr<Shape> Infer(const Shape& sorted, const Shape& values) {
    ASSIGN_OR_RETURN(const Shape lists, WithRank(sorted, 2, "sorted_inputs"));
    ASSIGN_OR_RETURN(const Shape shape, WithRank(values, 2, "values"));
    if (!Compatible(lists[0], shape[0]))
      return Invalid("shapes ", lists, " and ", shape, " have different batches");
    return Shape{MergeDims(lists[0], shape[0]), shape[1]};
  }
  absl::Status Run(Context& context, const Tensor& sorted, const Tensor& values, Tensor& out) const {
    return Dispatch<kReal>(sorted.dtype(), [&]<class T>() {
      context.ParallelFor(out.size(), 30, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          const T* list = sorted.data<T>() + i / out.dim(1) * sorted.dim(1);
          const T value = values.data<T>()[i];
          const auto comes_before = [&](T item) { return after_equals ? !(value < item) : item < value; };
          out.mutable_data<int64_t>()[i] =
              std::partition_point(list, list + sorted.dim(1), comes_before) - list;
        }
      });
    });
  }
};

}  // namespace

void RegisterSearchOps(OpRegistry& ops) {
  ops.Private<WhereOp>("Where");
  ops.Private<DistinctOp>("Distinct");
  ops.Private<SearchSortedOp>("SearchSorted", {.widens = true});
}

}  // namespace runnel
