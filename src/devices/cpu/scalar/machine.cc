#include "devices/cpu/scalar/machine.h"

#include <array>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "core/status.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu::scalar {
namespace {

// Copies of a fixed size need no call.
void CopyElement(DType dtype, const std::byte* from, std::byte* to) {
  if (dtype == DType::kBool) {
    *to = *from;
  } else if (dtype == DType::kFloat32 || dtype == DType::kInt32) {
    std::memcpy(to, from, 4);
  } else {
    std::memcpy(to, from, 8);
  }
}

// Takes the memory of one of `spares` if it can.
absl::Status Box(const Context& context, const Port& port, const Register* registers,
                 std::span<Tensor> spares, Tensor& tensor) {
  const auto spare = std::find_if(spares.begin(), spares.end(), [&](const Tensor& candidate) {
    return candidate.is_exclusive() && candidate.dtype() == port.dtype &&
           candidate.rank() == port.shape.rank();
  });
  if (spare != spares.end()) {
    tensor = std::move(*spare);
  } else {
    ASSIGN_OR_RETURN(tensor, context.Allocate(port.dtype, port.shape));
  }
  CopyElement(port.dtype, registers[port.index].bytes, tensor.mutable_data<std::byte>());
  return absl::OkStatus();
}

absl::Status Call(Context& context, const PortableCall& call, Register* registers) {
  absl::InlinedVector<Tensor, 3> inputs;
  for (const Port& port : call.inputs) {
    inputs.push_back(port.constant);
    if (!port.constant.has_value()) RETURN_IF_ERROR(Box(context, port, registers, {}, inputs.back()));
  }
  absl::InlinedVector<Tensor, 1> outputs(call.outputs.size());
  RETURN_IF_ERROR(AtOrigin(call.origin.get(), call.kernel->Run(context, inputs, outputs)));
  for (size_t i = 0; i < outputs.size(); ++i) registers[call.outputs[i].index] = Unbox(outputs[i]);
  return absl::OkStatus();
}

class Machine final : public Kernel {
 public:
  explicit Machine(Code code) : code_(std::move(code)) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    std::array<Register, 256> few;
    Tensor many;
    Register* registers = few.data();
    if (code_.register_count > std::ssize(few)) {
      ASSIGN_OR_RETURN(many, context.Allocate(DType::kInt64, {code_.register_count}));
      registers = many.mutable_data<Register>();
    }
    for (const auto& [index, value] : code_.constants) registers[index] = value;
    for (size_t i = 0; i < inputs.size(); ++i) {
      CopyElement(inputs[i].dtype(), inputs[i].data<std::byte>(), registers[code_.inputs[i].index].bytes);
    }
    RETURN_IF_ERROR(Execute(context, registers));
    for (size_t i = 0; i < outputs.size(); ++i) {
      constexpr size_t kMostSpares = 8;  // Bounds the search.
      RETURN_IF_ERROR(Box(context, code_.outputs[i], registers,
                          inputs.first(std::min(inputs.size(), kMostSpares)), outputs[i]));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Execute(Context& context, Register* registers) const {
    constexpr unsigned kJumpsBetweenPolls = 4096;
    const Instruction* at = code_.instructions.data();
    for (unsigned jumps = 1; (at = at->run(at, registers, 0, 0)) != nullptr; ++jumps) {
      if (at->c < 0) [[likely]] {
        at += at->out;
      } else {
        RETURN_IF_ERROR(Call(context, code_.calls[at->c], registers));
        ++at;
      }
      if (jumps % kJumpsBetweenPolls == 0) RETURN_IF_ERROR(context.CheckInterrupt());
    }
    return absl::OkStatus();
  }

  const Code code_;
};

}  // namespace

Register Unbox(const Tensor& tensor) {
  Register value{};
  CopyElement(tensor.dtype(), tensor.data<std::byte>(), value.bytes);
  return value;
}

std::shared_ptr<const Kernel> MakeKernel(Code code) { return std::make_shared<Machine>(std::move(code)); }

}  // namespace runnel::cpu::scalar
