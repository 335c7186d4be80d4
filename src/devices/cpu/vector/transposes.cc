// Transpositions that move the last axis. The others copy whole runs, which the portable kernel does well.
#include <algorithm>

#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/dense/inner_shapes.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/singles.h"
#include "devices/cpu/vector/transpose_tile.h"

namespace runnel::cpu {
namespace {

struct Axis {
  int64_t size;
  int64_t from;  // Strides of the input and the output.
  int64_t to;
};
using AxisList = absl::InlinedVector<Axis, 6>;

// The output's axes, innermost first, without those of size 1 and with neighbours that stay together joined.
AxisList Collapse(const Shape& shape, std::span<const int64_t> perm) {
  const Dims strides = RowMajorStrides(shape);
  AxisList axes;
  int64_t to = 1;
  for (auto axis = perm.rbegin(); axis != perm.rend(); ++axis) {
    const int64_t size = shape[static_cast<int>(*axis)];
    if (size == 1) continue;
    if (!axes.empty() && axes.back().from * axes.back().size == strides[*axis]) {
      axes.back().size *= size;
    } else {
      axes.push_back({size, strides[*axis], to});
    }
    to *= size;
  }
  return axes;
}

class TransposeKernel final : public Kernel {
 public:
  static std::shared_ptr<const Kernel> Make(const Graph& graph, const Node& node) {
    std::vector<int64_t> perm = node.As<op::Transpose>()->perm;
    const int rank = graph.type(node.inputs[0]).shape.rank();
    for (int64_t& axis : perm) axis += axis < 0 ? rank : 0;
    if (rank < 2 || rank != std::ssize(perm) || perm.back() == rank - 1) return nullptr;
    return std::make_shared<TransposeKernel>(node.kernel, std::move(perm));
  }

  TransposeKernel(std::shared_ptr<const Kernel> portable, std::vector<int64_t> perm)
      : portable_(std::move(portable)), perm_(std::move(perm)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    constexpr int64_t kSmallestPlane = 16;
    constexpr int64_t kTileSize = 2048;
    constexpr int64_t kTileSide = 32;
    const Tensor& x = inputs[0];
    if (x.size() < kSmallestPlane) return portable_->Run(context, inputs, outputs);
    AxisList outer = Collapse(x.shape(), perm_);
    const auto dense =
        std::find_if(outer.begin(), outer.end(), [](const Axis& axis) { return axis.from == 1; });
    const Axis rows = outer.front();
    const Axis columns = *dense;
    if (dense == outer.begin() || rows.size * columns.size < kSmallestPlane) {
      return portable_->Run(context, inputs, outputs);
    }
    outer.erase(dense);
    outer.erase(outer.begin());

    Shape shape;
    for (int64_t axis : perm_) shape.push_back(x.dim(static_cast<int>(axis)));
    ASSIGN_OR_RETURN(outputs[0], context.Allocate(DType::kFloat32, std::move(shape)));
    float* y = outputs[0].mutable_data<float>();
    const int64_t tile_rows = std::min(rows.size, std::max(kTileSide, kTileSize / columns.size));
    const int64_t tile_columns = kTileSize / tile_rows;
    const int64_t row_tiles = CeilDiv(rows.size, tile_rows);
    const int64_t column_tiles = CeilDiv(columns.size, tile_columns);
    const int64_t tiles = x.size() / rows.size / columns.size * row_tiles * column_tiles;
    const double cost = 10 + 0.25 * static_cast<double>(x.size()) / static_cast<double>(tiles);
    context.ParallelFor(tiles, cost, [&](int64_t begin, int64_t end) {
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t row = tile % row_tiles * tile_rows;
        const int64_t column = tile / row_tiles % column_tiles * tile_columns;
        int64_t from = row * rows.from + column;
        int64_t to = column * columns.to + row;
        int64_t rest = tile / row_tiles / column_tiles;
        for (const Axis& axis : outer) {
          from += rest % axis.size * axis.from;
          to += rest % axis.size * axis.to;
          rest /= axis.size;
        }
        TransposeTile(x.data<float>() + from, rows.from, std::min(tile_rows, rows.size - row),
                      std::min(tile_columns, columns.size - column), y + to, columns.to);
      }
    });
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<const Kernel> portable_;
  std::vector<int64_t> perm_;
};

}  // namespace

void ClaimTransposes(Claims& claims) {
  ClaimSingles(claims, OpId::kTranspose, "transpose", DType::kFloat32, TransposeKernel::Make);
  // A transposition whose elements nothing reads is then dropped.
  const Graph& graph = claims.graph();
  for (int id = 0; id < std::ssize(graph.nodes); ++id) {
    if (claims.is_taken(id) || graph.nodes[id].op != OpId::kShape) continue;
    const int source = graph.nodes[id].inputs[0].node;
    if (graph.nodes[source].op != OpId::kTranspose || !PermutationOf(graph, graph.nodes[source])) continue;
    NodeGroup group(claims);
    for (const int member : {id, source}) group.Take(member);
    group.AddInput(graph.nodes[source].inputs[0]);
    dense::ClaimInnerShape(claims, group);
  }
}

}  // namespace runnel::cpu
