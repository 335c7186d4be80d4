#include "devices/cpu/dense/inner_shapes.h"

#include <algorithm>
#include <functional>

#include "core/elements.h"
#include "core/limits.h"
#include "devices/cpu/dense/operand.h"

namespace runnel::cpu::dense {
namespace {

// Nothing where the real node might fail.
using Rule = std::function<std::optional<Shape>(std::span<const Tensor> inputs)>;

std::optional<Shape> Broadcasted(const std::optional<Shape>& a, const std::optional<Shape>& b) {
  if (!a || !b) return std::nullopt;
  absl::StatusOr<Shape> both = Broadcast(*a, *b);
  return both.ok() ? std::optional(*std::move(both)) : std::nullopt;
}

std::optional<Shape> Reshaped(const std::optional<Shape>& shape, const Tensor& sizes) {
  if (!shape || shape->num_elements() == 0 || sizes.rank() != 1 || sizes.size() > kMaxRank)
    return std::nullopt;
  Dims dims = IntsOf(sizes);
  int64_t rest = shape->num_elements();
  const auto open = std::find(dims.begin(), dims.end(), -1);
  for (auto size = dims.begin(); size != dims.end(); ++size) {
    if (size == open) continue;
    if (*size <= 0 || rest % *size != 0) return std::nullopt;
    rest /= *size;
  }
  if (open != dims.end()) *open = std::exchange(rest, 1);
  return rest == 1 ? std::optional(Shape(std::span<const int64_t>(dims))) : std::nullopt;
}

class InnerShape final : public FastPath {
 public:
  InnerShape(Fusion& fusion, std::span<const int> nodes, int shape)
      : output_{shape, 0},
        dtype_(fusion.node(shape).outputs[0].dtype),
        rule_(RuleFor(fusion, nodes, fusion.node(shape).inputs[0])) {}

  Edge output() const override { return output_; }

  absl::Status Run(Context& /*context*/, std::span<Tensor> inputs, Tensor& output) const override {
    const std::optional<Shape> shape = rule_(inputs);
    if (shape && shape->num_elements() <= INT32_MAX) output = IntVector(dtype_, shape->dims());
    return absl::OkStatus();
  }

 private:
  static Rule RuleFor(Fusion& fusion, std::span<const int> nodes, Edge edge) {
    if (std::find(nodes.begin(), nodes.end(), edge.node) == nodes.end()) {
      return
          [input = fusion.AddInput(edge)](std::span<const Tensor> inputs) { return inputs[input].shape(); };
    }
    const Node& node = fusion.node(edge.node);
    // Only a curve's nodes have two uses, and they all keep its shape.
    if (fusion.Has(edge.node)) return [](std::span<const Tensor> /*inputs*/) { return Shape(); };
    fusion.Take(edge.node);
    Rule rule = RuleFor(fusion, nodes, node.inputs[0]);
    if (node.op == "Reshape") {
      return [rule, sizes = fusion.AddInput(node.inputs[1])](std::span<const Tensor> inputs) {
        return Reshaped(rule(inputs), inputs[sizes]);
      };
    }
    if (node.op == "Transpose") {
      return [rule, order = *PermutationOf(fusion, edge.node)](std::span<const Tensor> inputs) {
        const std::optional<Shape> shape = rule(inputs);
        if (!shape) return shape;
        Shape permuted;
        for (const int64_t axis : order) permuted.push_back(shape->dims()[axis]);
        return std::optional(permuted);
      };
    }
    if (node.op == "MatMul") return ProductRule(node, rule, RuleFor(fusion, nodes, node.inputs[1]));
    for (const Edge input : std::span(node.inputs).subspan(1)) {
      rule = [rule, other = RuleFor(fusion, nodes, input)](std::span<const Tensor> inputs) {
        return Broadcasted(rule(inputs), other(inputs));
      };
    }
    return rule;
  }

  static Rule ProductRule(const Node& product, const Rule& left, const Rule& right) {
    const int rows = Transposes(product, 0) ? 1 : 2, columns = Transposes(product, 1) ? 2 : 1;
    return [=](std::span<const Tensor> inputs) -> std::optional<Shape> {
      const std::optional<Shape> a = left(inputs), b = right(inputs);
      if (!a || !b || a->rank() < 2 || b->rank() < 2) return std::nullopt;
      const std::optional<Shape> batch =
          Broadcasted(SubShape(*a, 0, a->rank() - 2), SubShape(*b, 0, b->rank() - 2));
      if (!batch || a->end()[rows - 3] != b->end()[columns - 3]) return std::nullopt;
      return Concatenate(*batch, {a->end()[-rows], b->end()[-columns]});
    };
  }

  Edge output_;
  DType dtype_;
  Rule rule_;
};

}  // namespace

void ClaimInnerShape(Claims& claims, std::span<const int> nodes, int shape) {
  Fusion fusion(claims);
  fusion.Take(shape);
  fusion.AddLabel("shape");
  fusion.Commit(std::make_unique<InnerShape>(fusion, nodes, shape));
}

}  // namespace runnel::cpu::dense
