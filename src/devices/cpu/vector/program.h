// Elementwise nodes, compiled for the machine of instructions.h.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "devices/cpu/vector/instructions.h"
#include "runnel/extend/graph.h"

namespace runnel::cpu {

// Every value fills a lane, as a float or an integer: the caller converts the inputs to their lanes' dtypes,
// and the outputs from theirs. A 16-bit float is a float32 that is rounded after each op.
class VectorProgram {
 public:
  static constexpr int kMaxNodes = 48;
  // Each node reads three values at most, and gives one.
  static constexpr int kMaxOperands = 4 * kMaxNodes;
  // A node sets a value aside, loads, computes, rounds and stores, at most.
  static_assert(5 * kMaxNodes <= kMaxInstructions);

  // The bytes in a lane of a program that has this node, or 0 if none can.
  static int64_t LaneBytesFor(const Graph& graph, const Node& node);

  // `nodes` are in the graph's order and have lanes of one width. `outputs` are among their values.
  VectorProgram(const Graph& graph, std::span<const int> nodes, std::span<const Edge> outputs);

  // What it reads from other nodes, but for constants of one element, which it holds.
  const std::vector<Edge>& inputs() const { return inputs_; }
  int64_t lane_bytes() const { return lane_bytes_; }
  // Of each input, and then of each output.
  DType LaneDType(size_t operand) const { return lane_dtypes_[operand]; }
  // Whether an output may take the memory of an input, since it is written after the last read.
  bool MayOverwrite(int input, int output) const { return last_read_[input] < written_at_[output]; }
  // A rough cost of one element.
  double nanoseconds() const { return nanoseconds_; }

  // One thread's operands: the inputs, then the outputs. Bind each of them before running.
  class Frame {
   public:
    explicit Frame(const VectorProgram& program);
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;

    void Bind(size_t index, Operand operand) { operands_[index] = operand; }
    void Run(int64_t count) const {
      Interpret(program_.lane_bytes_, program_.code_, operands_.data(), count);
    }

   private:
    const VectorProgram& program_;
    std::array<Operand, kMaxOperands> operands_;
    alignas(64) std::array<std::byte, kMaxNodes * kBlockBytes> temporaries_;
  };

 private:
  friend class ProgramCompiler;
  struct alignas(64) Constant {
    std::array<std::byte, kVectorBytes> lanes;
  };

  std::vector<Instruction> code_;
  int64_t lane_bytes_;
  std::vector<Edge> inputs_;
  std::vector<DType> lane_dtypes_;
  // Their operands follow the outputs', and the temporaries' follow theirs.
  std::vector<Constant> constants_;
  int temporary_count_ = 0;
  std::vector<int> last_read_;
  std::vector<int> written_at_;
  double nanoseconds_ = 0;
};

}  // namespace runnel::cpu
