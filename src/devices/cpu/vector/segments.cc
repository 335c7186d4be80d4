// Sums of rows by segment, read straight from a table where a Gather picks them. Each sum keeps the graph's
// order.
#include <algorithm>
#include <numeric>

#include "core/elements.h"
#include "core/status.h"
#include "devices/cpu/vector/lookups.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/rows.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu {
namespace {

// The inputs are the table, each term's segment, the number of segments and, optionally, each term's row.
// With a fifth, that is not yet a row, but a position among the rows that it lists.
class SegmentKernel final : public Kernel {
 public:
  SegmentKernel(op::Segment parameters, Unfused unfused)
      : parameters_(parameters), unfused_(std::move(unfused)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    const Tensor& table = inputs[0];
    const int64_t terms = inputs[1].size(), segments = inputs[2].rank() == 0 ? IntAt(inputs[2], 0) : 0;
    const bool picks = inputs.size() > 3;
    // With far more segments than terms, listing them would cost more than the sums.
    constexpr int64_t kMostSegmentsATerm = 16;
    if (table.size() == 0 || table.rank() == 0 || inputs[1].rank() != 1 || segments <= 0 ||
        segments > kMostSegmentsATerm * terms ||
        (picks ? inputs[3].shape() != Shape{terms} : table.dim(0) != terms)) {
      return unfused_.Run(context, inputs, outputs);
    }
    ASSIGN_OR_RETURN(const Tensor ids, AsInt64(context, inputs[1]));
    ASSIGN_OR_RETURN(Tensor rows, picks ? AsInt64(context, inputs[3]) : Tensor());
    if (inputs.size() > 4) {
      ASSIGN_OR_RETURN(const Tensor listed, AsInt64(context, inputs[4]));
      if (listed.rank() != 1 || !AreBelow(listed.values<int64_t>(), table.dim(0)) ||
          !AreBelow(rows.values<int64_t>(), listed.size())) {
        return unfused_.Run(context, inputs, outputs);
      }
      ASSIGN_OR_RETURN(rows, MakeExclusive(context, std::move(rows)));
      for (int64_t& row : rows.mutable_values<int64_t>()) row = listed.data<int64_t>()[row];
    }
    if (!AreValid(ids, segments, rows, table.dim(0))) return unfused_.Run(context, inputs, outputs);

    Shape shape = table.shape();
    shape[0] = segments;
    if (table.size() == table.dim(0) && !picks && !parameters_.sorted) {
      ASSIGN_OR_RETURN(outputs[0], context.Zeros(table.dtype(), shape));
      return Dispatch<kFloating>(
          table.dtype(), [&]<class T>() { SumNumbers(table.data<T>(), ids, outputs[0].mutable_data<T>()); });
    }
    ASSIGN_OR_RETURN(outputs[0], context.Allocate(table.dtype(), shape));
    ASSIGN_OR_RETURN(Tensor bounds, context.Zeros(DType::kInt64, {segments + 2}));
    ASSIGN_OR_RETURN(Tensor order, context.Allocate(DType::kInt64, {terms}));
    SortBySegment(ids, rows, bounds.mutable_values<int64_t>(), order.mutable_data<int64_t>());
    Sum(context, table, bounds.values<int64_t>().subspan(1, segments), order.data<int64_t>(), outputs[0]);
    return absl::OkStatus();
  }

 private:
  bool AreValid(const Tensor& ids, int64_t segments, const Tensor& rows, int64_t table_rows) const {
    const std::span<const int64_t> numbers = ids.values<int64_t>();
    if (parameters_.sorted && (numbers[0] < 0 || !std::is_sorted(numbers.begin(), numbers.end())))
      return false;
    return *std::max_element(numbers.begin(), numbers.end()) < segments &&
           (!rows.has_value() || AreBelow(rows.values<int64_t>(), table_rows));
  }

  // Rows of one number do not repay sorting.
  template <class T>
  static void SumNumbers(const T* terms, const Tensor& ids, T* sums) {
    for (const int64_t id : ids.values<int64_t>()) {
      if (id >= 0) sums[id] += *terms;
      ++terms;
    }
  }

  // A counting sort, which leaves out negative ids. Segment s then has the rows order[bounds[s]] up to
  // order[bounds[s + 1]].
  static void SortBySegment(const Tensor& ids, const Tensor& rows, std::span<int64_t> bounds,
                            int64_t* order) {
    const std::span<const int64_t> numbers = ids.values<int64_t>();
    for (const int64_t id : numbers) {
      if (id >= 0) ++bounds[id + 2];
    }
    std::partial_sum(bounds.begin(), bounds.end(), bounds.begin());
    const int64_t* const picked = rows.has_value() ? rows.data<int64_t>() : nullptr;
    for (int64_t term = 0; term < std::ssize(numbers); ++term) {
      if (numbers[term] >= 0) order[bounds[numbers[term] + 1]++] = picked != nullptr ? picked[term] : term;
    }
  }

  void Sum(const Context& context, const Tensor& table, std::span<const int64_t> ends, const int64_t* order,
           Tensor& sums) const {
    const int64_t row_bytes = std::ssize(table.bytes()) / table.dim(0);
    constexpr double kNanosecondsForARow = 2, kNanosecondsForAByte = 0.04;
    const double each = (kNanosecondsForARow + kNanosecondsForAByte * static_cast<double>(row_bytes)) *
                        (1 + static_cast<double>(ends.back()) / static_cast<double>(ends.size()));
    context.ParallelFor(std::ssize(ends), each, [&](int64_t begin, int64_t end) {
      std::byte* const to = sums.mutable_data<std::byte>() + begin * row_bytes;
      const std::span<const int64_t> own = ends.subspan(begin, end - begin);
      // A sorted sum starts from its first term, which adding to -0 gives.
      SumGroups({table.data<std::byte>(), row_bytes, {order, order + own.back()}}, table.dtype(), own,
                parameters_.sorted ? -0.0 : 0.0, to);
      if (!parameters_.sorted) return;
      table.dtype() == DType::kFloat32 ? FinishSorted<float>(own, row_bytes, to)
                                       : FinishSorted<double>(own, row_bytes, to);
    });
  }

  template <class T>
  void FinishSorted(std::span<const int64_t> ends, int64_t row_bytes, std::byte* sums) const {
    for (const int64_t& end : ends) {
      const std::span<T> row(reinterpret_cast<T*>(std::exchange(sums, sums + row_bytes)),
                             row_bytes / sizeof(T));
      const int64_t count = end - (&end)[-1];
      if (count == 0) std::fill(row.begin(), row.end(), 0);
      if (count <= 1 || parameters_.kind != ReduceKind::kMean) continue;
      for (T& value : row) value /= static_cast<T>(count);
    }
  }

  const op::Segment parameters_;
  const Unfused unfused_;
};

}  // namespace

void ClaimSegments(Claims& claims) {
  for (int id = 0; id < claims.size(); ++id) {
    const Node& node = claims.node(id);
    const auto* parameters = node.As<op::Segment>();
    if (parameters == nullptr || claims.is_taken(id) || !kFloating.contains(node.outputs[0].dtype) ||
        (parameters->kind != ReduceKind::kSum && parameters->kind != ReduceKind::kMean)) {
      continue;
    }
    Cluster cluster{.nodes = {id}, .inputs = node.inputs, .outputs = {{id, 0}}, .label = "segment_sum"};
    if (const Edge terms = node.inputs[0]; IsPrivateLookup(NodeGroup(claims), terms)) {
      const Node& gather = claims.node(terms.node);
      cluster.nodes.push_back(terms.node);
      cluster.inputs[0] = gather.inputs[0];
      cluster.inputs.push_back(gather.inputs[1]);
      cluster.label = "gather+segment_sum";
    }
    cluster.kernel = std::make_shared<SegmentKernel>(*parameters, Unfused(claims.graph(), cluster));
    claims.Add(std::move(cluster));
  }
}

}  // namespace runnel::cpu
