// Ops that treat the last axis of a sparse tensor as a set, or as a sequence.
#include <numeric>

#include "graph/define.h"
#include "ops/array/parts.h"
#include "ops/array/rules.h"
#include "ops/array/sparse/indices.h"

namespace runnel {
namespace {

// The entries of two sparse tensors, which come one after the other. A group is an index without its last
// axis.
struct Entries {
  const Tensor& groups;
  const Tensor& values;
  int64_t a_count;

  static absl::Status Verify(const Shape& groups, const Shape& values) {
    if (DimOrUnknown(groups, 1) == 0) return Invalid("the operands must have rank 2 or more");
    return MeasureSparse(groups, values, Shape::UnknownRank()).status();
  }
  bool SameGroup(int64_t i, int64_t j) const { return SameIndex(IndexAt(groups, i), IndexAt(groups, j)); }
  bool ValueBelow(int64_t i, int64_t j) const {
    if (values.dtype() == DType::kString)
      return values.data<std::string>()[i] < values.data<std::string>()[j];
    return IntAt(values, i) < IntAt(values, j);
  }
  // By group, and then by value.
  bool Below(int64_t i, int64_t j) const {
    return SameGroup(i, j) ? ValueBelow(i, j) : Precedes(IndexAt(groups, i), IndexAt(groups, j));
  }
};

// Gives the entries that the result keeps, in order, and each one's place within its group.
struct SetOperationOp {
  enum Kind : uint8_t { kAMinusB, kBMinusA, kIntersection, kUnion };
  Kind kind;

  static SetOperationOp Parse(NodeSpec& node) {
    node.Expect(1, kSigned | DType::kUInt8 | DType::kUInt16 | DType::kString);
    node.Output(DType::kInt64);
    node.Output(DType::kInt64);
    return {static_cast<Kind>(node.Choice("kind", {"a-b", "b-a", "intersection", "union"}))};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& groups, const Shape& values,
                                                  const Shape& /*a_count*/) {
    RETURN_IF_ERROR(Entries::Verify(groups, values));
    return std::vector<Shape>(2, Shape::OfRank(1));
  }
  bool Keeps(bool in_a, bool in_b) const {
    if (kind == kUnion) return true;
    return kind == kIntersection ? in_a && in_b : !(kind == kAMinusB ? in_b : in_a);
  }
  absl::Status Run(Context& context, const Tensor& groups, const Tensor& values, const Tensor& a_count,
                   Tensor& kept, Tensor& places) const {
    const Entries entries{groups, values, IntAt(a_count, 0)};
    ASSIGN_OR_RETURN(kept, context.Allocate(DType::kInt64, values.shape()));
    ASSIGN_OR_RETURN(places, context.Allocate(DType::kInt64, values.shape()));
    const std::span<int64_t> order = kept.mutable_values<int64_t>();
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) { return entries.Below(i, j); });
    auto* place = places.mutable_data<int64_t>();
    int64_t count = 0;
    for (int64_t begin = 0, end = 0; begin < values.size(); begin = end) {
      const int64_t first = order[begin];
      for (++end; end < values.size() && !entries.Below(first, order[end]);) ++end;
      if (!Keeps(first < entries.a_count, order[end - 1] >= entries.a_count)) continue;
      place[count] = count > 0 && entries.SameGroup(order[count - 1], first) ? place[count - 1] + 1 : 0;
      order[count++] = first;
    }
    kept = RowsOf(kept, 0, count);
    places = RowsOf(places, 0, count);
    return absl::OkStatus();
  }
};

absl::StatusOr<int64_t> Levenshtein(const Context& context, Index a, Index b, std::span<int64_t> row) {
  std::iota(row.begin(), row.end(), 0);
  for (const int64_t item : a) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    int64_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const int64_t best = std::min({row[j] + 1, row[j + 1] + 1, diagonal + (item == b[j] ? 0 : 1)});
      diagonal = std::exchange(row[j + 1], best);
    }
  }
  return row.back();
}

// The distance between the two tensors' sequences of ids in each group that has any, and an entry of that
// group.
struct SequenceDistancesOp {
  bool normalize;

  static SequenceDistancesOp Parse(NodeSpec& node) {
    node.Output(DType::kFloat32);
    node.Output(DType::kInt64);
    return {node.Bool("normalize")};
  }
  static absl::StatusOr<std::vector<Shape>> Infer(const Shape& groups, const Shape& ids,
                                                  const Shape& /*a_count*/) {
    RETURN_IF_ERROR(Entries::Verify(groups, ids));
    return std::vector<Shape>(2, Shape::OfRank(1));
  }
  absl::Status Run(Context& context, const Tensor& groups, const Tensor& ids, const Tensor& a_count,
                   Tensor& distances, Tensor& members) const {
    const Entries entries{groups, ids, IntAt(a_count, 0)};
    ASSIGN_OR_RETURN(distances, context.Allocate(DType::kFloat32, ids.shape()));
    ASSIGN_OR_RETURN(members, context.Allocate(DType::kInt64, ids.shape()));
    ASSIGN_OR_RETURN(Tensor scratch, context.Allocate(DType::kInt64, {ids.size() + 1}));
    int64_t count = 0;
    for (int64_t a = 0, b = entries.a_count; a < entries.a_count || b < ids.size(); ++count) {
      const bool a_first =
          b == ids.size() || (a < entries.a_count && Precedes(IndexAt(groups, a), IndexAt(groups, b)));
      const int64_t member = a_first ? a : b;
      const auto take = [&](int64_t& next, int64_t end) {
        const int64_t begin = next;
        while (next < end && entries.SameGroup(next, member)) ++next;
        return ids.values<int64_t>().subspan(begin, next - begin);
      };
      const Index guess = take(a, entries.a_count);
      const Index truth = take(b, ids.size());
      ASSIGN_OR_RETURN(
          const int64_t edits,
          Levenshtein(context, guess, truth, scratch.mutable_values<int64_t>().first(truth.size() + 1)));
      distances.mutable_data<float>()[count] =
          static_cast<float>(edits) / (normalize ? static_cast<float>(truth.size()) : 1.0F);
      members.mutable_data<int64_t>()[count] = member;
    }
    distances = RowsOf(distances, 0, count);
    members = RowsOf(members, 0, count);
    return absl::OkStatus();
  }
};

}  // namespace

void RegisterSetOps(OpRegistry& ops) {
  ops.Private<SetOperationOp>("SetOperation");
  ops.Private<SequenceDistancesOp>("SequenceDistances");
}

}  // namespace runnel
