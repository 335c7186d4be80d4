#include "devices/cpu/vector/program.h"

#include <algorithm>
#include <optional>

#include "core/dtypes.h"
#include "core/elements.h"
#include "devices/cpu/vector/convert.h"

namespace runnel::cpu {
namespace {

int64_t LaneBytesOf(DType dtype) { return ElementSize(dtype) == 8 ? 8 : 4; }

DType LaneOf(DType dtype, int64_t lane_bytes) {
  if (kIntegers.contains(dtype)) return lane_bytes == 8 ? DType::kInt64 : DType::kInt32;
  return lane_bytes == 8 ? DType::kFloat64 : DType::kFloat32;
}

// What makes a lane's value one of that dtype's.
std::optional<Opcode> RoundingTo(DType dtype) {
  constexpr std::pair<DType, Opcode> kRoundings[] = {
      {DType::kFloat16, Opcode::kToFloat16}, {DType::kBFloat16, Opcode::kToBFloat16},
      {DType::kInt8, Opcode::kToInt8},       {DType::kUInt8, Opcode::kToUInt8},
      {DType::kInt16, Opcode::kToInt16},     {DType::kUInt16, Opcode::kToUInt16}};
  for (const auto& [narrow, opcode] : kRoundings) {
    if (dtype == narrow) return opcode;
  }
  return std::nullopt;
}

// One node's work. A kLoad just passes its operand on.
struct Operation {
  Opcode opcode;
  std::span<const Edge> operands;
  int64_t lane_bytes;
  DType lane;  // Of the last operand.
  std::optional<Opcode> rounding = std::nullopt;
  int cycles = 1;
};

// A constant whose shape cannot matter to `node`, whose rank is known or higher.
const Tensor* HeldValue(const Graph& graph, const Node& node, Edge edge) {
  const Tensor* constant = graph.constant(edge);
  if (constant == nullptr || constant->size() != 1) return nullptr;
  return constant->rank() > 0 && !node.outputs[0].shape.has_rank() ? nullptr : constant;
}

// An operand from outside the program is converted as it is fetched, which also bridges lanes of two widths.
std::optional<Operation> TranslateCast(const Node& node, DType from, bool is_fetched) {
  const DType to = node.outputs[0].dtype;
  const int64_t bytes = LaneBytesOf(to == DType::kBool ? from : to);
  Operation cast{Opcode::kLoad, node.inputs, bytes, LaneOf(to, bytes), RoundingTo(to)};
  if (to != DType::kBool && is_fetched && Converts(from, cast.lane)) return cast;
  if (from != DType::kBool && LaneBytesOf(from) != bytes) return std::nullopt;
  cast.lane = LaneOf(from, bytes);
  if (to == DType::kBool) {
    cast.opcode = kIntegers.contains(from) ? Opcode::kIntegerToBool : Opcode::kFloatToBool;
  } else if (kIntegers.contains(from) != kIntegers.contains(to)) {
    cast.opcode = kIntegers.contains(from) ? Opcode::kIntegerToFloat : Opcode::kFloatToInteger;
  }
  return cast;
}

std::optional<Operation> Translate(const Graph& graph, const Node& node, bool is_fetched) {
  if (!node.op.traits().elementwise || node.op == OpId::kHost) return std::nullopt;
  const std::span<const Edge> inputs = node.inputs;
  const DType dtype = graph.type(inputs.back()).dtype;
  if (!kInLanes.contains(dtype) || !kInLanes.contains(node.outputs[0].dtype)) return std::nullopt;
  if (node.op == OpId::kCast) return TranslateCast(node, dtype, is_fetched);
  const int64_t bytes = LaneBytesOf(dtype);
  const DType lane = LaneOf(dtype, bytes);
  if (node.op == OpId::kSelect) return Operation{Opcode::kSelect, inputs, bytes, lane};
  if (kFloating.contains(dtype)) {
    const Tensor* exponent = node.op == OpId::kPow ? HeldValue(graph, node, inputs[1]) : nullptr;
    const double power = exponent != nullptr ? RealAt(*exponent, 0) : 0;
    if (power == 2 || (node.op == OpId::kMul && inputs[0] == inputs[1]))
      return Operation{Opcode::kSquare, inputs.first(1), bytes, lane};
    if (power == 3) return Operation{Opcode::kCube, inputs.first(1), bytes, lane};
  }
  const int cycles = CyclesToApply(node.op.id(), lane);
  if (cycles == 0) return std::nullopt;
  return Operation{Opcode::kApply, inputs, bytes, lane, RoundingTo(node.outputs[0].dtype), cycles};
}

}  // namespace

// Follows the graph's order, and stores the accumulator only when its value is still wanted.
class ProgramCompiler {
 public:
  ProgramCompiler(const Graph& graph, std::span<const int> nodes, std::span<const Edge> outputs,
                  VectorProgram& program)
      : graph_(graph), program_(program) {
    std::vector<Operation> operations;
    for (int id : nodes) {
      const Node& node = graph.nodes[id];
      const bool is_fetched = !std::binary_search(nodes.begin(), nodes.end(), node.inputs[0].node);
      const Operation& operation = operations.emplace_back(Translate(graph, node, is_fetched).value());
      for (size_t index = 0; index < operation.operands.size(); ++index) {
        const Edge edge = operation.operands[index];
        if (Find(operation, index) == nullptr)
          values_.push_back({edge, LaneOfOperand(operation, index), HeldValue(graph, node, edge)});
        ++Find(operation, index)->reads_left;
      }
      values_.push_back({.edge = {id, 0}, .lane = OwnLane({id, 0}), .computed = true});
    }
    NumberOperands(outputs);
    for (size_t index = 0; index < nodes.size(); ++index) {
      const Edge result = {nodes[index], 0};
      Compile(operations[index], graph.nodes[result.node].op.id(), *Find(result, OwnLane(result)));
    }
  }

 private:
  static constexpr int kNowhere = -1;
  // An input that is fetched as two dtypes is two values.
  struct Value {
    Edge edge;
    DType lane;
    const Tensor* held = nullptr;
    bool computed = false;
    int reads_left = 0;
    int operand = kNowhere;
  };

  DType OwnLane(Edge edge) const { return LaneOf(graph_.type(edge).dtype, program_.lane_bytes_); }
  DType LaneOfOperand(const Operation& operation, size_t index) const {
    return index + 1 == operation.operands.size() ? operation.lane : OwnLane(operation.operands[index]);
  }

  Value* Find(Edge edge, DType lane) {
    const auto found = std::find_if(values_.begin(), values_.end(),
                                    [&](const Value& v) { return v.edge == edge && v.lane == lane; });
    return found == values_.end() ? nullptr : &*found;
  }
  Value* Find(const Operation& operation, size_t index) {
    return Find(operation.operands[index], LaneOfOperand(operation, index));
  }

  void NumberOperands(std::span<const Edge> outputs) {
    int next = 0;
    for (Value& value : values_) {
      if (value.computed || value.held != nullptr) continue;
      value.operand = next++;
      program_.inputs_.push_back(value.edge);
      program_.lane_dtypes_.push_back(value.lane);
    }
    for (Edge output : outputs) {
      Find(output, OwnLane(output))->operand = next++;
      program_.lane_dtypes_.push_back(OwnLane(output));
    }
    for (Value& value : values_) {
      if (value.held == nullptr) continue;
      value.operand = next++;
      std::byte* const lanes = program_.constants_.emplace_back().lanes.data();
      for (int64_t offset = 0; offset < kVectorBytes; offset += program_.lane_bytes_)
        Convert(value.held->dtype(), value.held->data<std::byte>(), value.lane, lanes + offset, 1);
    }
    first_temporary_ = next;
    program_.last_read_.resize(program_.inputs_.size());
    program_.written_at_.resize(outputs.size());
  }

  void Compile(const Operation& operation, OpId op, Value& result) {
    std::vector<Value*> operands;
    for (size_t index = 0; index < operation.operands.size(); ++index)
      operands.push_back(Find(operation, index));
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
      program_.code_.back().op = op;
      program_.code_.back().on_integers = kIntegers.contains(operation.lane);
    }
    if (operation.rounding) Emit(*operation.rounding, kNowhere);
    for (Value* value : operands) {
      if (--value->reads_left == 0 && value->operand >= first_temporary_) spare_.push_back(value->operand);
    }
    accumulator_ = &result;
    if (result.operand != kNowhere) {
      program_.written_at_[result.operand - program_.inputs_.size()] =
          static_cast<int>(program_.code_.size());
      Emit(Opcode::kStore, result.operand);
    }
    constexpr double kNanosecondsPerCycleAndByte = 0.00625;
    program_.nanoseconds_ +=
        (operation.cycles + 1) * kNanosecondsPerCycleAndByte * static_cast<double>(program_.lane_bytes_);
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

  const Graph& graph_;
  VectorProgram& program_;
  std::vector<Value> values_;
  Value* accumulator_ = nullptr;
  int first_temporary_ = 0;
  std::vector<int> spare_;
};

int64_t VectorProgram::LaneBytesFor(const Graph& graph, const Node& node) {
  const std::optional<Operation> operation = Translate(graph, node, /*is_fetched=*/true);
  return operation ? operation->lane_bytes : 0;
}

VectorProgram::VectorProgram(const Graph& graph, std::span<const int> nodes, std::span<const Edge> outputs)
    : lane_bytes_(LaneBytesFor(graph, graph.nodes[nodes[0]])) {
  const ProgramCompiler compiler(graph, nodes, outputs, *this);
}

VectorProgram::Frame::Frame(const VectorProgram& program) : program_(program) {
  size_t index = program.inputs_.size() + program.written_at_.size();
  for (const Constant& constant : program.constants_) Bind(index++, Operand::Splat(constant.lanes.data()));
  for (int64_t temporary = 0; temporary < program.temporary_count_; ++temporary) {
    Bind(index++, Operand::Temporary(&temporaries_[temporary * kBlockBytes]));
  }
}

}  // namespace runnel::cpu
