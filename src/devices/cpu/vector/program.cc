#include "devices/cpu/vector/program.h"

#include <algorithm>
#include <optional>
#include <string_view>

#include "core/dtypes.h"
#include "core/elements.h"
#include "devices/cpu/vector/rows.h"

namespace runnel::cpu {
namespace {

constexpr DType kFloat = DType::kFloat32;
constexpr DType kBool = DType::kBool;

// One node's work. A kLoad just passes its operand on.
struct Operation {
  Opcode opcode;
  std::span<const Edge> operands;
  OpId op = OpId::kArg;  // Of kApply.
  int cycles = 1;
};

// The value of a constant whose shape cannot matter to `node`, whose rank is known or higher.
std::optional<float> HeldValue(const Graph& graph, const Node& node, Edge edge) {
  const Tensor* constant = graph.constant(edge);
  if (constant == nullptr || constant->size() != 1) return std::nullopt;
  if (constant->rank() > 0 && !node.outputs[0].shape.has_rank()) return std::nullopt;
  return static_cast<float>(RealAt(*constant, 0));
}

std::optional<Operation> Translate(const Graph& graph, const Node& node) {
  if (node.inputs.empty() || node.outputs.size() != 1) return std::nullopt;
  const std::span<const Edge> inputs = node.inputs;
  const DType dtype = graph.type(inputs.back()).dtype;
  if (node.op == OpId::kCast) {
    if (node.outputs[0].dtype != kFloat || !kWidenable.contains(dtype)) return std::nullopt;
    return Operation{Opcode::kLoad, inputs};
  }
  if (dtype != kFloat && dtype != kBool) return std::nullopt;
  if (node.op == OpId::kMul && dtype == kFloat && inputs[0] == inputs[1]) {
    return Operation{Opcode::kSquare, inputs.first(1)};
  }
  if (node.op == OpId::kPow) {
    if (HeldValue(graph, node, inputs[1]) != 3.0F) return std::nullopt;
    return Operation{Opcode::kCube, inputs.first(1)};
  }
  if (node.op == OpId::kSelect) return Operation{Opcode::kSelect, inputs};
  const int cycles = CyclesToApply(node.op.id());
  return cycles == 0 ? std::nullopt : std::optional(Operation{Opcode::kApply, inputs, node.op.id(), cycles});
}

}  // namespace

// Follows the graph's order, and stores the accumulator only when its value is still wanted.
class ProgramCompiler {
 public:
  ProgramCompiler(const Graph& graph, std::span<const int> nodes, std::span<const Edge> outputs,
                  VectorProgram& program)
      : program_(program) {
    std::vector<Operation> operations;
    for (int id : nodes) {
      operations.push_back(Translate(graph, graph.nodes[id]).value());
      for (Edge edge : operations.back().operands) {
        if (Find(edge) == nullptr)
          values_.push_back({.edge = edge, .held = HeldValue(graph, graph.nodes[id], edge)});
        ++Find(edge)->reads_left;
      }
      values_.push_back({.edge = {id, 0}, .computed = true});
    }
    NumberOperands(outputs);
    for (size_t index = 0; index < nodes.size(); ++index)
      Compile(operations[index], *Find({nodes[index], 0}));
  }

 private:
  static constexpr int kNowhere = -1;
  struct Value {
    Edge edge;
    std::optional<float> held;
    bool computed = false;
    int reads_left = 0;
    int operand = kNowhere;
  };

  Value* Find(Edge edge) {
    const auto found =
        std::find_if(values_.begin(), values_.end(), [&](const Value& v) { return v.edge == edge; });
    return found == values_.end() ? nullptr : &*found;
  }

  void NumberOperands(std::span<const Edge> outputs) {
    int next = 0;
    for (Value& value : values_) {
      if (value.computed || value.held) continue;
      value.operand = next++;
      program_.inputs_.push_back(value.edge);
    }
    for (Edge output : outputs) Find(output)->operand = next++;
    for (Value& value : values_) {
      if (!value.held) continue;
      value.operand = next++;
      program_.constants_.emplace_back().lanes.fill(*value.held);
    }
    first_temporary_ = next;
    program_.last_read_.resize(program_.inputs_.size());
    program_.written_at_.resize(outputs.size());
  }

  void Compile(const Operation& operation, Value& result) {
    std::vector<Value*> operands;
    for (Edge edge : operation.operands) operands.push_back(Find(edge));
    Opcode opcode = operation.opcode;
    if (opcode == Opcode::kApply && operands.size() == 2 && operands[0] != accumulator_ &&
        operands[1] == accumulator_) {
      std::swap(operands[0], operands[1]);
      opcode = Opcode::kApplySwapped;
    }
    if (accumulator_ != nullptr && accumulator_->operand == kNowhere &&
        accumulator_->reads_left > (operands[0] == accumulator_ ? 1 : 0)) {
      accumulator_->operand = NewTemporary();
      Emit(Opcode::kStore, accumulator_->operand);
    }
    if (operands[0] != accumulator_) Emit(Opcode::kLoad, operands[0]->operand);
    if (opcode != Opcode::kLoad) {
      Emit(opcode, operands.size() > 1 ? operands[1]->operand : kNowhere,
           operands.size() > 2 ? operands[2]->operand : kNowhere);
      program_.code_.back().op = operation.op;
    }
    for (Value* value : operands) {
      if (--value->reads_left == 0 && value->operand >= first_temporary_) spare_.push_back(value->operand);
    }
    accumulator_ = &result;
    if (result.operand != kNowhere) {
      program_.written_at_[result.operand - program_.inputs_.size()] =
          static_cast<int>(program_.code_.size());
      Emit(Opcode::kStore, result.operand);
    }
    constexpr double kNanosecondsPerCycleAndLane = 0.025;
    program_.nanoseconds_ += (operation.cycles + 1) * kNanosecondsPerCycleAndLane;
  }

  int NewTemporary() {
    if (spare_.empty()) return first_temporary_ + program_.temporary_count_++;
    const int operand = spare_.back();
    spare_.pop_back();
    return operand;
  }

  void Emit(Opcode opcode, int a, int b = kNowhere) {
    for (int operand : {a, b}) {
      if (operand != kNowhere && operand < std::ssize(program_.inputs_)) {
        program_.last_read_[operand] = static_cast<int>(program_.code_.size());
      }
    }
    program_.code_.push_back(
        {opcode, static_cast<uint8_t>(std::max(a, 0)), static_cast<uint8_t>(std::max(b, 0))});
  }

  VectorProgram& program_;
  std::vector<Value> values_;
  Value* accumulator_ = nullptr;
  int first_temporary_ = 0;
  std::vector<int> spare_;
};

bool VectorProgram::Takes(const Graph& graph, const Node& node) { return Translate(graph, node).has_value(); }

VectorProgram::VectorProgram(const Graph& graph, std::span<const int> nodes, std::span<const Edge> outputs) {
  const ProgramCompiler compiler(graph, nodes, outputs, *this);
}

VectorProgram::Frame::Frame(const VectorProgram& program) : code_(program.code_) {
  size_t index = program.inputs_.size() + program.written_at_.size();
  for (const Constant& constant : program.constants_) Bind(index++, Operand::Splat(constant.lanes.data()));
  for (int64_t temporary = 0; temporary < program.temporary_count_; ++temporary) {
    Bind(index++, Operand::Temporary(&temporaries_[temporary * kMaxBlock]));
  }
}

}  // namespace runnel::cpu
