#include "frontends/tensorflow/gradient_overrides.h"

#include <algorithm>

#include "core/environment.h"

namespace runnel {
namespace {

// TensorFlow itself puts custom gradients around swish and float64 tanh. They equal those of the ops inside.
class OwnFunctionMatcher {
 public:
  explicit OwnFunctionMatcher(const SourceBody& body) : body_(body) {}

  // An IdentityN of the function's result and then its arguments.
  bool Matches(const BodyNode& mark, DType dtype) const {
    if (mark.op != "IdentityN" || mark.inputs.size() < 2 || mark.inputs.size() > 3) return false;
    const Edge result = mark.inputs[0], x = Source(mark.inputs[1]);
    if (const BodyNode* tanh = Producer(result, "Tanh", 1))
      return dtype == DType::kFloat64 && mark.inputs.size() == 2 && Source(tanh->inputs[0]) == x;
    const std::optional<Edge> gate = OtherFactor(result, x);
    const BodyNode* sigmoid = gate ? Producer(*gate, "Sigmoid", 1) : nullptr;
    if (sigmoid == nullptr) return false;
    if (Source(sigmoid->inputs[0]) == x) return true;
    const std::optional<Edge> beta = OtherFactor(sigmoid->inputs[0], x);
    return beta && mark.inputs.size() == 3 &&
           (*beta == Source(mark.inputs[2]) || Producer(*beta, "Const", 0) != nullptr);
  }

 private:
  // Looks through the Identity nodes that freezing a graph leaves.
  Edge Source(Edge edge) const {
    constexpr int kMaxHops = 8;
    for (int hop = 0; hop < kMaxHops; ++hop) {
      const BodyNode& node = body_.nodes()[edge.node];
      if (node.op != "Identity" || node.inputs.empty()) break;
      edge = node.inputs[0];
    }
    return edge;
  }

  const BodyNode* Producer(Edge edge, std::string_view op, size_t input_count) const {
    const BodyNode& node = body_.nodes()[Source(edge).node];
    return node.op == op && node.inputs.size() == input_count ? &node : nullptr;
  }

  // For a product with x.
  std::optional<Edge> OtherFactor(Edge edge, Edge x) const {
    const BodyNode* product = Producer(edge, "Mul", 2);
    if (product == nullptr) return std::nullopt;
    const Edge a = Source(product->inputs[0]), b = Source(product->inputs[1]);
    return a == x ? std::optional(b) : b == x ? std::optional(a) : std::nullopt;
  }

  const SourceBody& body_;
};

}  // namespace

Values WithOverriddenGradient(const SourceBody& body, const BodyNode& node, const Attrs& attrs,
                              const Values& inputs, Values outputs) {
  const auto* name = attrs.Get<std::string>("_gradient_op_type");
  // Each call of a tf.function has one, which stands for the function's true gradient.
  if (name == nullptr || *name == node.op || name->starts_with("PartitionedCall") || inputs.empty() ||
      outputs.empty() || attrs.Find("_gradient_function") != nullptr) {
    return outputs;
  }
  Builder& builder = outputs[0].builder();
  if (*name == "Identity" && outputs.size() == 1 && outputs[0].dtype() == inputs[0].dtype()) {
    // The straight-through estimator.
    return builder.WithGradient({inputs[0]}, outputs,
                                [](Backward& backward) { backward.Add(0, backward.cotangent()); });
  }
  if (builder.context().environment().options().allow_unsaved_gradients ||
      OwnFunctionMatcher(body).Matches(node, outputs[0].dtype())) {
    return outputs;
  }
  const auto* why = attrs.Get<std::string>("_gradient_error");
  const absl::Status refusal =
      why != nullptr
          ? Unimplemented("its custom gradient cannot be used: ", *why)
          : NotFound("its gradient is ", *name, ", a function that the file does not hold; export the model ",
                     "with its custom gradients, or allow unsaved gradients to take that of the ops inside");
  return builder.WithGradient(inputs, outputs, [refusal](Backward& /*backward*/) { Throw(refusal); });
}

}  // namespace runnel
