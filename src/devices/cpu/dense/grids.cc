#include "devices/cpu/dense/grids.h"

#include <cmath>

#include "core/dtypes.h"
#include "runnel/extend/ops.h"

namespace runnel::cpu::dense {
namespace {

constexpr int kMostGridHops = 8;

// The second operand, or NaN unless it is one constant float32.
float ScalarOperand(const Graph& graph, const Node& node) {
  const Tensor* constant = node.inputs.size() == 2 ? graph.constant(node.inputs[1]) : nullptr;
  const bool is_scalar = constant != nullptr && constant->size() == 1 && constant->dtype() == DType::kFloat32;
  return is_scalar ? *constant->data<float>() : NAN;
}

// The distance between the bounds to which a rounding's input was clamped, in its own units; or NaN.
float SpanBefore(const Graph& graph, const Node& rounding) {
  float scale = 1, low = NAN, high = NAN;
  const Node* node = &rounding;
  for (int hop = 0; hop < kMostGridHops && std::isnan(high - low); ++hop) {
    node = &graph.nodes[node->inputs[0].node];
    const float operand = ScalarOperand(graph, *node);
    const bool is_clamping = !std::isnan(low) || !std::isnan(high);
    if (std::isnan(operand)) break;
    if (node->op == OpId::kMaximum) {
      low = operand;
    } else if (node->op == OpId::kMinimum) {
      high = operand;
    } else if (!is_clamping && (node->op == OpId::kMul || node->op == OpId::kDiv)) {
      scale *= node->op == OpId::kMul ? operand : 1 / operand;
    } else if (is_clamping || (node->op != OpId::kAdd && node->op != OpId::kSub)) {
      break;
    }
  }
  return std::abs((high - low) * scale);
}

bool WidensBytes(const Graph& graph, const Node& node) {
  return node.op == OpId::kCast && (DType::kInt8 | DType::kUInt8).contains(graph.type(node.inputs[0]).dtype);
}

}  // namespace

float GridStepOf(const Graph& graph, Edge value) {
  for (int hop = 0; hop < kMostGridHops; ++hop) {
    const Node& node = graph.nodes[value.node];
    // The codes of TensorFlow's Quantized ops, perhaps less the code of zero.
    if (WidensBytes(graph, node.op == OpId::kSub ? graph.nodes[node.inputs[0].node] : node)) return 1;
    // The end of a FakeQuant.
    if (node.op == OpId::kMul) {
      const Node& rounding = graph.nodes[node.inputs[0].node];
      const float step = ScalarOperand(graph, node);
      const bool rounds = rounding.op == OpId::kFloor || rounding.op == OpId::kRound;
      return rounds && step > 0 && SpanBefore(graph, rounding) < 255.5F ? step : 0;
    }
    const op::Pool* pool = node.As<op::Pool>();
    if (node.op != OpId::kReshape && node.op != OpId::kTranspose &&
        (pool == nullptr || pool->kind != PoolKind::kMax))
      break;
    value = node.inputs[0];
  }
  return 0;
}

}  // namespace runnel::cpu::dense
