#include "devices/cpu/dense/row_parts.h"

#include <array>
#include <numeric>

#include "core/elements.h"
#include "core/status.h"
#include "devices/cpu/vector/lookups.h"
#include "devices/cpu/vector/rows.h"

namespace runnel::cpu::dense {
namespace {

int64_t LastAxisBytes(const Tensor& x) {
  return x.shape().back() * static_cast<int64_t>(ElementSize(x.dtype()));
}

// A Shape of the value would have to be worked out from the parts.
bool HasOneUse(const Fusion& fusion, Edge edge) { return fusion.uses().users(edge).size() == 1; }

}  // namespace

bool RowParts::IsJoined(const Fusion& fusion, Edge operand) {
  constexpr size_t kMostParts = 64;
  if (!HasOneUse(fusion, operand) || !fusion.IsPrivate(operand, OpId::kConcat)) return false;
  const Node& concat = fusion.node(operand.node);
  const int64_t axis = concat.As<op::Concat>()->axis, rank = fusion.shape(operand).rank();
  return rank > 0 && (axis == -1 || axis == rank - 1) && concat.inputs.size() <= kMostParts;
}

RowParts RowParts::Match(Fusion& fusion, Edge operand) {
  std::vector<Edge> edges = {operand};
  if (IsJoined(fusion, operand)) {
    fusion.Take(operand.node);
    fusion.AddLabel("concat");
    edges = fusion.node(operand.node).inputs;
  }
  RowParts rows;
  bool gathers = false;
  for (const Edge edge : edges) {
    const std::vector<Edge>& inputs = fusion.node(edge.node).inputs;
    if (HasOneUse(fusion, edge) && IsPrivateLookup(fusion, edge) && fusion.shape(inputs[0]).rank() == 2) {
      fusion.Take(edge.node);
      rows.parts_.push_back({fusion.AddInput(inputs[0]), fusion.AddInput(inputs[1])});
      gathers = true;
    } else {
      rows.parts_.push_back({fusion.AddInput(edge)});
    }
  }
  if (gathers) fusion.AddLabel("gather");
  return rows;
}

absl::StatusOr<std::optional<BoundRows>> RowParts::Bind(Context& context,
                                                        std::span<const Tensor> inputs) const {
  BoundRows bound;
  for (const Part& part : parts_) {
    const Tensor& table = inputs[part.table];
    if (table.rank() == 0 || table.size() == 0) return std::nullopt;
    Shape shape = table.shape();
    Tensor indices;
    if (part.indices >= 0) {
      ASSIGN_OR_RETURN(indices, AsInt64(context, inputs[part.indices]));
      if (indices.size() == 0 || !AreBelow(indices.values<int64_t>(), table.dim(0))) return std::nullopt;
      shape = Concatenate(indices.shape(), {table.dim(1)});
    }
    const int last = shape.rank() - 1;
    if (!bound.parts_.empty()) {
      if (bound.shape_.rank() != shape.rank() || SubShape(bound.shape_, 0, last) != SubShape(shape, 0, last))
        return std::nullopt;
      shape[last] += bound.shape_[last];
    }
    bound.count_ = SizeOfAxes(shape, 0, last);
    bound.shape_ = std::move(shape);
    bound.parts_.push_back({&table, std::move(indices)});
  }
  return bound;
}

int64_t BoundRows::RowBytes() const {
  return shape_.back() * static_cast<int64_t>(ElementSize(parts_[0].table->dtype()));
}

void BoundRows::Copy(int64_t first, int64_t count, std::byte* to) const {
  const int64_t stride = RowBytes();
  for (const auto& [table, indices] : parts_) {
    const int64_t row_bytes = LastAxisBytes(*table);
    if (indices.has_value()) {
      CopyRows({table->data<std::byte>(), row_bytes, indices.values<int64_t>().subspan(first, count)}, stride,
               to);
    } else {
      std::array<int64_t, 32> rows;
      for (int64_t done = 0; done < count; done += std::ssize(rows)) {
        std::iota(rows.begin(), rows.end(), first + done);
        CopyRows({table->data<std::byte>(), row_bytes,
                  std::span(rows).first(std::min(count - done, std::ssize(rows)))},
                 stride, to + done * stride);
      }
    }
    to += row_bytes;
  }
}

absl::StatusOr<Tensor> BoundRows::Assemble(const Context& context) const {
  constexpr double kNanosecondsToCopyAByte = 0.04;
  ASSIGN_OR_RETURN(Tensor rows, context.Allocate(parts_[0].table->dtype(), shape_));
  context.ParallelFor(count_, kNanosecondsToCopyAByte * static_cast<double>(RowBytes()),
                      [&](int64_t begin, int64_t end) {
                        Copy(begin, end - begin, rows.mutable_data<std::byte>() + begin * RowBytes());
                      });
  return rows;
}

}  // namespace runnel::cpu::dense
