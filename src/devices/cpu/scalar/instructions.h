// A register machine for scalars. Each instruction's handler ends by calling the next one's, which compilers
// turn into a jump; only a branch that is taken returns to the caller.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/dtypes.h"
#include "runnel/extend/ops.h"

namespace runnel::cpu::scalar {

inline constexpr DTypeSet kRegisterTypes = kFloating | kIndices | DType::kBool;

// Holds one element at its start.
struct alignas(8) Register {
  std::byte bytes[8];
};

struct Instruction;

// The instruction that jumps, or that leaves its work to the node's portable kernel; null at the end. GCC
// would not turn the calls into jumps if this were a struct.
using Exit = const Instruction*;

// The last two float32 results also travel from handler to handler in the processor's registers, since
// reading one back from memory takes several times as long as the arithmetic. They are lost at a return to
// the caller.
using Handler = Exit (*)(const Instruction*, Register*, float latest, float previous);

enum Place : uint8_t { kRegister, kLatest, kPrevious };
// By the places of the two operands.
using HandlerTable = std::array<std::array<Handler, 3>, 3>;

struct Instruction {
  Handler run;
  int32_t out = 0;  // A register; for a jump or a branch, the distance to its target.
  int32_t a = 0;
  int32_t b = 0;
  int32_t c = -1;  // Select's third register, or the portable call of one that may trap. A jump has neither.
};

struct Implementation {
  Handler compute = nullptr;               // Null when there is none.
  bool may_trap = false;                   // At rare values, such as a divisor of zero.
  const HandlerTable* by_place = nullptr;  // Stands in for `compute`, for arithmetic on float32.
  // For a comparison: these write nothing, and jump when it is false and when it is true.
  std::array<Handler, 2> branches = {};
};

// For a core op whose last input has dtype `operand`.
Implementation FindImplementation(OpId op, DType operand, DType result);

Handler MoveHandler(DType dtype);
Exit Jump(const Instruction* at, Register* registers, float latest, float previous);
Exit BranchIf(const Instruction* at, Register* registers, float latest, float previous);
Exit BranchUnless(const Instruction* at, Register* registers, float latest, float previous);
// The int32 in register a, against b itself.
Exit BranchIfIndexIs(const Instruction* at, Register* registers, float latest, float previous);
Exit Trap(const Instruction* at, Register* registers, float latest, float previous);
Exit Stop(const Instruction* at, Register* registers, float latest, float previous);

}  // namespace runnel::cpu::scalar
