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

Rule ProductRule(const op::MatMul& product, const Rule& left, const Rule& right) {
  // Which axis from the end is kept of each operand. The other of the last two is summed over.
  const int rows = product.transpose_a ? 1 : 2, columns = product.transpose_b ? 2 : 1;
  return [=](std::span<const Tensor> inputs) -> std::optional<Shape> {
    const std::optional<Shape> a = left(inputs), b = right(inputs);
    if (!a || !b || a->rank() < 2 || b->rank() < 2) return std::nullopt;
    const std::optional<Shape> batch =
        Broadcasted(SubShape(*a, 0, a->rank() - 2), SubShape(*b, 0, b->rank() - 2));
    if (!batch || a->end()[rows - 3] != b->end()[columns - 3]) return std::nullopt;
    return Concatenate(*batch, {a->end()[-rows], b->end()[-columns]});
  };
}

// `body` takes all that its nodes read as arguments.
Rule RuleFor(const Graph& body, Edge edge) {
  if (edge.node < body.arg_count)
    return [edge](std::span<const Tensor> inputs) { return inputs[edge.node].shape(); };
  const Node& node = body.nodes[edge.node];
  Rule rule = RuleFor(body, node.inputs[0]);
  if (node.op == OpId::kReshape) {
    return [rule, sizes = node.inputs[1].node](std::span<const Tensor> inputs) {
      return Reshaped(rule(inputs), inputs[sizes]);
    };
  }
  if (node.op == OpId::kTranspose) {
    return [rule, order = *PermutationOf(body, node)](std::span<const Tensor> inputs) {
      const std::optional<Shape> shape = rule(inputs);
      if (!shape) return shape;
      Shape permuted;
      for (const int64_t axis : order) permuted.push_back(shape->dims()[axis]);
      return std::optional(permuted);
    };
  }
  if (const auto* product = node.As<op::MatMul>())
    return ProductRule(*product, rule, RuleFor(body, node.inputs[1]));
  for (const Edge input : std::span(node.inputs).subspan(1)) {
    rule = [rule, other = RuleFor(body, input)](std::span<const Tensor> inputs) {
      return Broadcasted(rule(inputs), other(inputs));
    };
  }
  return rule;
}

class InnerShape final : public FastPath {
 public:
  InnerShape(Rule rule, DType dtype) : rule_(std::move(rule)), dtype_(dtype) {}

  absl::Status Run(Context& /*context*/, std::span<Tensor> inputs, Tensor& output) const override {
    const std::optional<Shape> shape = rule_(inputs);
    if (shape && shape->num_elements() <= INT32_MAX) output = IntVector(dtype_, shape->dims());
    return absl::OkStatus();
  }

 private:
  const Rule rule_;
  const DType dtype_;
};

}  // namespace

void ClaimInnerShape(Claims& claims, const NodeGroup& group) {
  const Edge output = {group.nodes()[0], 0};
  const Node& first = claims.node(output.node);
  const std::shared_ptr<const Graph> body =
      first.op == OpId::kInnerShape ? first.bodies[0]
                                    : Extract(claims.graph(), group.nodes(), group.inputs(), {&output, 1});
  const Edge measured = body->nodes[body->results[0].node].inputs[0];
  Fusion fusion(claims, group);
  fusion.AddLabel("shape");
  fusion.Commit(output, std::make_unique<InnerShape>(RuleFor(*body, measured), first.outputs[0].dtype));
}

}  // namespace runnel::cpu::dense
