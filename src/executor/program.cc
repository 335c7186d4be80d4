#include "executor/program.h"

#include <chrono>

#include "core/status.h"
#include "core/storage.h"
#include "core/subnormals.h"
#include "runnel/profile.h"

namespace runnel {
namespace {

void Clear(Tensor& tensor) {
  if (tensor.has_value()) tensor = Tensor();
}

double TotalBytes(std::span<const Tensor> tensors) {
  double bytes = 0;
  for (const Tensor& tensor : tensors)
    bytes += tensor.has_value() ? static_cast<double>(tensor.bytes().size()) : 0;
  return bytes;
}

}  // namespace

Program::Program(const Graph& graph, bool parallel) {
  const std::vector<Scheduled> order = Schedule(graph, parallel);
  int operand_count = 0;
  int fork_left = 0;
  for (const Scheduled& entry : order) {
    const Node& node = graph.nodes[entry.node];
    instructions_.push_back({.kernel = node.bodies.empty() ? node.kernel : ControlKernel(node, parallel),
                             .input_count = static_cast<int>(node.inputs.size()),
                             .output_count = static_cast<int>(node.outputs.size()),
                             .side_by_side = entry.side_by_side});
    const auto* cluster = node.As<op::Cluster>();
    descriptions_.push_back({node.origin, cluster != nullptr ? cluster->label : std::string(node.op.name()),
                             cluster != nullptr ? cluster->flops : 0, !node.bodies.empty()});
    if (fork_left == 0) {
      fork_left = entry.side_by_side;
      operand_count = 0;
    }
    --fork_left;
    operand_count += static_cast<int>(node.inputs.size() + node.outputs.size());
    scratch_count_ = std::max(scratch_count_, operand_count);
  }
  AssignSlots(graph, order);
}

void Program::AssignSlots(const Graph& graph, const std::vector<Scheduled>& order) {
  struct Placement {
    int reads_left = 0;
    int index = kUnused;
  };
  std::vector<size_t> first_value = {0};
  for (const Node& node : graph.nodes) first_value.push_back(first_value.back() + node.outputs.size());
  std::vector<Placement> values(first_value.back());
  const auto placement = [&](Edge edge) -> Placement& { return values[first_value[edge.node] + edge.index]; };
  for (const Scheduled& entry : order) {
    for (Edge input : graph.nodes[entry.node].inputs) ++placement(input).reads_left;
  }
  for (Edge result : graph.results) ++placement(result).reads_left;

  // A fork loads all its inputs before it stores any output, so slots may be reused across it as anywhere.
  std::vector<int> free_slots;
  const auto define = [&](Edge edge) {
    Placement& value = placement(edge);
    if (value.reads_left == 0) return kUnused;
    if (free_slots.empty()) free_slots.push_back(slot_count_++);
    value.index = free_slots.back();
    free_slots.pop_back();
    return value.index;
  };
  const auto read = [&](Edge edge) {
    Placement& value = placement(edge);
    if (const Tensor* constant = graph.constant(edge)) {
      if (value.index == kUnused) {
        value.index = static_cast<int>(constants_.size());
        constants_.push_back(*constant);
      }
      sources_.push_back({Source::Kind::kConstant, value.index});
    } else if (--value.reads_left > 0) {
      sources_.push_back({Source::Kind::kCopy, value.index});
    } else {
      sources_.push_back({Source::Kind::kTake, value.index});
      free_slots.push_back(value.index);
    }
  };
  for (int i = 0; i < graph.arg_count; ++i) argument_slots_.push_back(define({i, 0}));
  for (size_t i = 0; i < order.size(); ++i) {
    Instruction& instruction = instructions_[i];
    instruction.first_source = static_cast<int>(sources_.size());
    instruction.first_destination = static_cast<int>(destinations_.size());
    for (Edge input : graph.nodes[order[i].node].inputs) read(input);
    for (int output = 0; output < instruction.output_count; ++output)
      destinations_.push_back(define({order[i].node, output}));
  }
  first_result_ = static_cast<int>(sources_.size());
  for (Edge result : graph.results) read(result);
}

void Program::Load(Frame& frame, int first_source, std::span<Tensor> values) const {
  const Source* source = sources_.data() + first_source;
  for (Tensor& value : values) {
    if (source->kind == Source::Kind::kTake) {
      value = std::move(frame[source->index]);
    } else {
      value = source->kind == Source::Kind::kCopy ? frame[source->index] : constants_[source->index];
    }
    ++source;
  }
}

void Program::Store(Frame& frame, const Instruction& instruction, Tensor* operands) const {
  for (int i = 0; i < instruction.input_count; ++i) Clear(operands[i]);
  Tensor* outputs = operands + instruction.input_count;
  for (int i = 0; i < instruction.output_count; ++i) {
    if (const int slot = destinations_[instruction.first_destination + i]; slot == kUnused) {
      Clear(outputs[i]);
    } else {
      frame[slot] = std::move(outputs[i]);
    }
  }
}

absl::Status Program::Call(Context& context, const Instruction& instruction, Tensor* operands) const {
  Tensor* outputs = operands + instruction.input_count;
  const std::span<Tensor> results(outputs, instruction.output_count);
  absl::Status status = Catching([&] {
    return context.run_options().profile != nullptr
               ? CallAndRecord(context, instruction, operands)
               : instruction.kernel->Run(context, {operands, outputs}, results);
  });
  for (const Tensor& result : results) {
    if (result.dtype() == DType::kString && result.has_value() && status.ok())
      status = TensorStorage::CountCharacters(result);
  }
  if (status.ok()) return status;
  const std::shared_ptr<const Origin>& origin = descriptions_[&instruction - instructions_.data()].origin;
  return origin == nullptr || origin->op.empty() ? status : AtNode(origin->name, origin->op, status);
}

absl::Status Program::CallAndRecord(Context& context, const Instruction& instruction,
                                    Tensor* operands) const {
  const Description& description = descriptions_[&instruction - instructions_.data()];
  const std::span<Tensor> inputs(operands, instruction.input_count);
  const std::span<Tensor> outputs(operands + instruction.input_count, instruction.output_count);
  const double input_bytes = TotalBytes(inputs);
  const auto start = std::chrono::steady_clock::now();
  absl::Status status = instruction.kernel->Run(context, inputs, outputs);
  const auto end = std::chrono::steady_clock::now();
  // The kernels of a body record themselves.
  if (description.has_bodies) return status;
  const std::string_view node = description.origin ? std::string_view(description.origin->name) : "";
  context.run_options().profile->Record(node, description.label, start, end, description.flops,
                                        input_bytes + TotalBytes(outputs));
  return status;
}

absl::Status Program::Fork(Context& context, Frame& frame, std::span<const Instruction> instructions) const {
  std::vector<Tensor*> operands = {frame.data() + slot_count_};
  for (const Instruction& instruction : instructions) {
    Load(frame, instruction.first_source, {operands.back(), static_cast<size_t>(instruction.input_count)});
    operands.push_back(operands.back() + instruction.input_count + instruction.output_count);
  }
  std::vector<absl::Status> statuses(instructions.size());
  context.ParallelTasks(static_cast<int64_t>(instructions.size()),
                        [&](int64_t i) { statuses[i] = Call(context, instructions[i], operands[i]); });
  for (size_t i = 0; i < instructions.size(); ++i) {
    RETURN_IF_ERROR(statuses[i]);
    Store(frame, instructions[i], operands[i]);
  }
  return absl::OkStatus();
}

absl::Status Program::Execute(Context& context, Frame& frame, std::span<Tensor> outputs) const {
  Tensor* operands = frame.data() + slot_count_;
  const Instruction* end = instructions_.data() + instructions_.size();
  for (const Instruction* next = instructions_.data(); next != end; next += next->side_by_side) {
    RETURN_IF_ERROR(context.CheckInterrupt());
    if (next->side_by_side > 1) {
      RETURN_IF_ERROR(Fork(context, frame, {next, next + next->side_by_side}));
      continue;
    }
    Load(frame, next->first_source, {operands, operands + next->input_count});
    RETURN_IF_ERROR(Call(context, *next, operands));
    Store(frame, *next, operands);
  }
  Load(frame, first_result_, outputs);
  return absl::OkStatus();
}

absl::Status Program::Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const {
  if (inputs.size() != argument_slots_.size() || outputs.size() != sources_.size() - first_result_) {
    return Invalid("the function has ", argument_slots_.size(), " arguments and ",
                   sources_.size() - first_result_, " results, but is called with ", inputs.size(), " and ",
                   outputs.size());
  }
  const FlushSubnormals flush;
  Frame frame = NewFrame();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (Tensor* slot = ArgumentSlot(frame, i)) {
      *slot = std::move(inputs[i]);
    } else {
      Clear(inputs[i]);
    }
  }
  return Execute(context, frame, outputs);
}

}  // namespace runnel
