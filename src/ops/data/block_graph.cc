// Turns a function of one element into a function of a block of them.
#include <algorithm>
#include <optional>

#include "graph/define.h"
#include "ops/data/function.h"

namespace runnel::data {
namespace {

// A value of the function: the same for every row, or with a leading axis of rows.
struct Lifted {
  Value value;
  bool varies = false;
};

class BlockBuilder {
 public:
  BlockBuilder(Builder& builder, const Graph& graph) : builder_(builder), graph_(graph) {}

  Values Build(const Values& args, size_t components) {
    first_ = args[0];
    for (size_t i = 0; i < args.size(); ++i) values_.push_back({{args[i], i < components}});
    for (size_t i = args.size(); i < graph_.nodes.size(); ++i) values_.push_back(Lift(graph_.nodes[i]));
    Values results;
    for (Edge result : graph_.results) results.push_back(WithRows(result));
    return results;
  }

 private:
  const Lifted& At(Edge edge) const { return values_[edge.node][edge.index]; }

  Value WithRows(Edge edge) {
    const Lifted& lifted = At(edge);
    if (lifted.varies) return lifted.value;
    return BroadcastTo(lifted.value, Concat({ExpandDims(DimOf(first_, 0), 0), ShapeOf(lifted.value)}, 0));
  }

  std::vector<Lifted> Lift(const Node& node) {
    if (node.op == OpId::kKeep) {
      builder_.KeepErrors(At(node.inputs[0]).value);
      return {};
    }
    if (node.effect != Effect::kNone) Throw(Unimplemented(node.op.name(), " has an effect"));
    const Builder::OriginScope origin(builder_, node.origin);
    Values inputs;
    size_t varying = 0;
    for (Edge input : node.inputs) {
      inputs.push_back(At(input).value);
      varying += At(input).varies ? 1 : 0;
    }
    std::vector<Lifted> outputs;
    for (Value output : varying == 0 ? builder_.Replay(node, inputs) : OnRows(node, inputs, varying)) {
      outputs.push_back({output, varying > 0});
    }
    return outputs;
  }

  Values OnRows(const Node& node, Values inputs, size_t varying) {
    const OpKernel* op = KernelOf(node);
    const auto ranked = [&](Edge edge) { return graph_.type(edge).shape.has_rank(); };
    if (op != nullptr && !node.outputs.empty() && node.outputs[0].shape.has_rank() &&
        std::all_of(node.inputs.begin(), node.inputs.end(), ranked)) {
      if (node.op.traits().elementwise) return Elementwise(node, std::move(inputs));
      if (node.op == OpId::kConcat) return {Joined(node)};
      if (varying == 1 && At(node.inputs[0]).varies) {
        if (std::optional<Value> result = OfFirstInput(node, inputs)) return {*result};
      }
    }
    Throw(Unimplemented(node.op.name(), " does not work row by row"));
  }

  // Broadcasting aligns the last axes, so only the axis of rows has to be moved out in front.
  Values Elementwise(const Node& node, Values inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!At(node.inputs[i]).varies) continue;
      for (int rank = graph_.type(node.inputs[i]).shape.rank(); rank < node.outputs[0].shape.rank(); ++rank) {
        inputs[i] = ExpandDims(inputs[i], 1);
      }
    }
    return builder_.Replay(node, inputs);
  }

  Value Joined(const Node& node) {
    Values parts;
    for (Edge input : node.inputs) parts.push_back(WithRows(input));
    return Concat(parts, Shifted(node.As<op::Concat>()->axis));
  }

  // A known output shape shows that the node's other inputs are valid for every row.
  std::optional<Value> OfFirstInput(const Node& node, const Values& inputs) {
    const Shape& shape = node.outputs[0].shape;
    if (shape.num_elements() <= 0 || !graph_.type(node.inputs[0]).shape.is_static()) return std::nullopt;
    std::vector<int64_t> sizes = {Shape::kUnknown};
    sizes.insert(sizes.end(), shape.begin(), shape.end());
    if (node.op.traits().view && node.op != OpId::kEnsureShape) {
      if (inputs.size() == 1 || inputs[1].constant() != nullptr) return Reshape(inputs[0], sizes);
    } else if (node.op == OpId::kSlice && inputs[1].constant() != nullptr &&
               inputs[2].constant() != nullptr) {
      std::vector<int64_t> begin = {0};
      for (int64_t offset : IntsOf(*inputs[1].constant())) begin.push_back(offset);
      return Slice(inputs[0], IntsConst(builder_, begin), IntsConst(builder_, sizes));
    }
    return std::nullopt;
  }

  static int64_t Shifted(int64_t axis) { return axis < 0 ? axis : axis + 1; }

  Builder& builder_;
  const Graph& graph_;
  Value first_;
  std::vector<std::vector<Lifted>> values_;  // For each node so far.
};

}  // namespace

Values BuildOnBlock(Builder& builder, const Graph& graph, const Values& args, size_t components) {
  return BlockBuilder(builder, graph).Build(args, components);
}

}  // namespace runnel::data
