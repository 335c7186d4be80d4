// Fused elementwise groups: one pass over memory, whatever the number of ops. A group that only a reduction
// reads is computed piece by piece for it, and never stored.
#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "absl/container/inlined_vector.h"
#include "core/shapes.h"
#include "core/status.h"
#include "devices/cpu/vector/groups.h"
#include "devices/cpu/vector/matchers.h"
#include "devices/cpu/vector/reducer.h"
#include "devices/cpu/vector/unfused.h"
#include "devices/cpu/vector/walker.h"

namespace runnel::cpu {
namespace {

// For each value, the cluster's inputs that it is computed from.
std::vector<std::vector<int>> InputsOf(const Graph& graph, const Cluster& cluster,
                                       std::span<const Edge> values) {
  std::map<int64_t, std::set<int>> reached;
  for (int index = 0; index < std::ssize(cluster.inputs); ++index)
    reached[KeyOf(cluster.inputs[index])] = {index};
  for (int id : cluster.nodes) {
    for (Edge input : graph.nodes[id].inputs) {
      const std::set<int>& before = reached[KeyOf(input)];
      reached[KeyOf({id, 0})].insert(before.begin(), before.end());
    }
  }
  std::vector<std::vector<int>> lists;
  for (Edge value : values) {
    const std::set<int>& inputs = reached[KeyOf(value)];
    lists.emplace_back(inputs.begin(), inputs.end());
  }
  return lists;
}

class ElementwiseKernel final : public Kernel {
 public:
  // `values` are the program's outputs. With a reducer, that reads the one value and gives the cluster's
  // output.
  ElementwiseKernel(const Graph& graph, const Cluster& cluster, std::span<const Edge> values,
                    VectorProgram program, std::optional<Reducer> reducer)
      : program_(std::move(program)), reducer_(std::move(reducer)), shape_(graph.type(values[0]).shape) {
    for (Edge value : values) dtypes_.push_back(graph.type(value).dtype);
    const auto is_static = [&](Edge edge) { return graph.type(edge).shape.is_static(); };
    if (shape_.is_static() && std::all_of(cluster.inputs.begin(), cluster.inputs.end(), is_static)) return;
    shape_ = Shape(Dims(std::max(shape_.rank(), 0), 1));
    inputs_of_outputs_ = InputsOf(graph, cluster, values);
    unfused_.emplace(graph, cluster);
  }

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    if (!unfused_) return RunFused(context, shape_, inputs, outputs);
    const std::optional<Shape> shape = CommonShape(inputs);
    return shape && (!reducer_ || shape->num_elements() > 0) ? RunFused(context, *shape, inputs, outputs)
                                                             : unfused_->Run(context, inputs, outputs);
  }

 private:
  // The shape of every output, if they have one and the same.
  std::optional<Shape> CommonShape(std::span<const Tensor> inputs) const {
    std::optional<Shape> common;
    for (const std::vector<int>& indices : inputs_of_outputs_) {
      Shape shape = shape_;
      for (int index : indices) {
        if (inputs[index].shape() == shape) continue;
        absl::StatusOr<Shape> wider = Broadcast(shape, inputs[index].shape());
        if (!wider.ok()) return std::nullopt;
        shape = *std::move(wider);
      }
      if (common && *common != shape) return std::nullopt;
      common = std::move(shape);
    }
    return common;
  }

  absl::StatusOr<Tensor> MakeOutput(Context& context, const Shape& shape, int output,
                                    std::span<Tensor> inputs) const {
    for (int index = 0; index < std::ssize(inputs); ++index) {
      const Tensor& input = inputs[index];
      if (input.is_exclusive() && input.dtype() == dtypes_[output] && program_.MayOverwrite(index, output) &&
          input.shape() == shape) {
        return input;
      }
    }
    return context.Allocate(dtypes_[output], shape);
  }

  absl::Status RunFused(Context& context, const Shape& shape, std::span<Tensor> inputs,
                        std::span<Tensor> outputs) const {
    if (reducer_) return Reduce(context, shape, inputs, outputs[0]);
    absl::InlinedVector<BoundProgram::Sink, 4> sinks;
    for (int index = 0; index < std::ssize(outputs); ++index) {
      ASSIGN_OR_RETURN(outputs[index], MakeOutput(context, shape, index, inputs));
      sinks.push_back({dtypes_[index], outputs[index].mutable_data<std::byte>()});
    }
    const int64_t size = outputs[0].size();
    if (size == 0) return absl::OkStatus();
    BoundProgram bound(program_);
    RETURN_IF_ERROR(bound.Bind(context, shape, inputs));
    constexpr int64_t kTile = BoundProgram::kMaxTile;
    if (size <= kTile) {
      bound.Run(0, size, sinks);
    } else {
      context.ParallelFor(CeilDiv(size, kTile), bound.nanoseconds() * kTile, [&](int64_t begin, int64_t end) {
        bound.Run(begin * kTile, std::min(end * kTile, size), sinks);
      });
    }
    return absl::OkStatus();
  }

  absl::Status Reduce(Context& context, const Shape& shape, std::span<Tensor> inputs, Tensor& output) const {
    BoundProgram bound(program_);
    RETURN_IF_ERROR(bound.Bind(context, shape, inputs));
    const auto compute = [&](int64_t begin, int64_t end, std::byte* to) {
      const BoundProgram::Sink sink = {dtypes_[0], to};
      bound.Run(begin, end, {&sink, 1}, begin);
    };
    ASSIGN_OR_RETURN(output, reducer_->Run(context, shape, {compute, bound.nanoseconds()}));
    return absl::OkStatus();
  }

  VectorProgram program_;
  std::optional<Reducer> reducer_;
  std::vector<DType> dtypes_;
  Shape shape_;  // Of the values when all is static. Otherwise ones, which give the least rank.
  std::vector<std::vector<int>> inputs_of_outputs_;
  std::optional<Unfused> unfused_;
};

bool IsSmall(const Shape& shape, int64_t limit) { return shape.is_static() && shape.num_elements() < limit; }

// The Reduce that alone reads a group's one value, or -1. A value that fits in the cache gains nothing.
int SoleReduction(const Claims& claims, std::span<const Edge> values) {
  constexpr int64_t kCachedElements = 16 << 10;
  if (values.size() != 1 || IsSmall(claims.graph().type(values[0]).shape, kCachedElements)) return -1;
  const int user = NodeGroup(claims).SoleUser(values[0]);
  return user >= 0 && claims.node(user).op == OpId::kReduce ? user : -1;
}

}  // namespace

void ClaimElementwise(Claims& claims) {
  const Graph& graph = claims.graph();
  const auto takes = [&](const Node& node) {
    // Arithmetic on shapes is quicker on the portable kernels.
    if (node.outputs.empty() ||
        (kIndices.contains(node.outputs[0].dtype) && IsSmall(node.outputs[0].shape, kGranule)))
      return false;
    return VectorProgram::LaneBytesFor(graph, node) > 0;
  };
  // A smaller value is computed once on its own, rather than at every position that it is broadcast to.
  const auto joins = [&](const Node& a, const Node& b) {
    return a.outputs[0].shape == b.outputs[0].shape &&
           VectorProgram::LaneBytesFor(graph, a) == VectorProgram::LaneBytesFor(graph, b);
  };
  for (std::vector<int>& nodes : FindGroups(claims, {takes, joins, VectorProgram::kMaxNodes})) {
    const std::vector<Edge> values = claims.OutputsOf(nodes);
    if (values.empty()) continue;
    VectorProgram program(graph, nodes, values);
    const int64_t size = std::max<int64_t>(graph.type(values[0]).shape.num_elements(), 0);
    const double flops = static_cast<double>(size) * static_cast<double>(nodes.size());
    Cluster cluster{std::move(nodes), program.inputs(), values, nullptr, "elementwise", flops};
    const int reduction = SoleReduction(claims, values);
    std::optional<Reducer> reducer =
        reduction < 0 ? std::nullopt : Reducer::Of(graph, graph.nodes[reduction]);
    if (reducer) {
      cluster.nodes.push_back(reduction);
      cluster.outputs = {{reduction, 0}};
      cluster.label += "+reduce";
    }
    cluster.kernel =
        std::make_shared<ElementwiseKernel>(graph, cluster, values, std::move(program), std::move(reducer));
    claims.Add(std::move(cluster));
  }
}

}  // namespace runnel::cpu
