// The executor: a placed graph as a flat, immutable array of instructions over slots.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "executor/schedule.h"
#include "runnel/extend/graph.h"

namespace runnel {

class Program final : public Kernel {
 public:
  // The state of one run. A loop keeps one for all its iterations.
  using Frame = std::vector<Tensor>;

  // `parallel` lets independent expensive nodes run side by side.
  Program(const Graph& graph, bool parallel);

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override;

  Frame NewFrame() const { return Frame(slot_count_ + scratch_count_); }
  // Where an argument goes before Execute, or null when the program does not use it.
  Tensor* ArgumentSlot(Frame& frame, size_t argument) const {
    return argument_slots_[argument] == kUnused ? nullptr : &frame[argument_slots_[argument]];
  }
  // On success the frame is left empty.
  absl::Status Execute(Context& context, Frame& frame, std::span<Tensor> outputs) const;

 private:
  static constexpr int kUnused = -1;

  // Where a value comes from. Its last reader takes it, so that a kernel may reuse its memory.
  struct Source {
    enum class Kind : uint8_t { kCopy, kTake, kConstant };
    Kind kind = Kind::kCopy;
    int index = 0;  // Of a slot or a constant.
  };
  struct Instruction {
    std::shared_ptr<const Kernel> kernel;
    int first_source = 0;
    int input_count = 0;
    int first_destination = 0;
    int output_count = 0;
    int side_by_side = 1;  // See Scheduled.
  };
  // What errors and profiles say of an instruction.
  struct Description {
    std::shared_ptr<const Origin> origin;
    std::string label;
    double flops = 0;
    bool has_bodies = false;
  };

  void AssignSlots(const Graph& graph, const std::vector<Scheduled>& order);
  void Load(Frame& frame, int first_source, std::span<Tensor> values) const;
  // The operands are the instruction's inputs, followed by room for its outputs.
  absl::Status Call(Context& context, const Instruction& instruction, Tensor* operands) const;
  absl::Status CallAndRecord(Context& context, const Instruction& instruction, Tensor* operands) const;
  void Store(Frame& frame, const Instruction& instruction, Tensor* operands) const;
  absl::Status Fork(Context& context, Frame& frame, std::span<const Instruction> instructions) const;

  std::vector<Instruction> instructions_;
  std::vector<Description> descriptions_;
  std::vector<Source> sources_;  // Of each instruction's inputs, and last of the results.
  std::vector<int> destinations_;
  std::vector<Tensor> constants_;
  std::vector<int> argument_slots_;
  int first_result_ = 0;
  int slot_count_ = 0;
  int scratch_count_ = 0;
};

// The kernel of an If, Case or While node.
std::shared_ptr<const Kernel> ControlKernel(const Node& node, bool parallel);

}  // namespace runnel
