// Compiled scalar code, and the kernel that runs it.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "devices/cpu/scalar/instructions.h"
#include "runnel/extend/graph.h"

namespace runnel::cpu::scalar {

// A register, and the tensor of one element that it stands for.
struct Port {
  int index = -1;
  DType dtype = DType::kInvalid;
  Shape shape;
  Tensor constant;  // Of any size, in place of the register. Only a portable kernel can read it.
};

// What an instruction does when it traps.
struct PortableCall {
  std::shared_ptr<const Kernel> kernel;
  std::shared_ptr<const Origin> origin;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

struct Code {
  std::vector<Instruction> instructions;
  std::vector<PortableCall> calls;
  std::vector<std::pair<int, Register>> constants;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  int register_count = 0;
};

Register Unbox(const Tensor& tensor);

std::shared_ptr<const Kernel> MakeKernel(Code code);

}  // namespace runnel::cpu::scalar
