// What optimizers.cc shares with the lowerings that build its ops.
#pragma once

#include <array>
#include <span>

#include "graph/define.h"

namespace runnel {

inline constexpr int kMaxSlots = 4;

inline constexpr int kSlotBlock = 128;

// Some elements of each slot and, after them, of the gradient.
using SlotBlocks = std::array<std::array<double, kSlotBlock>, kMaxSlots + 1>;

struct Optimizer {
  std::string_view name;
  const char* flag_attr;  // Null if it has none.
  int slots;
  int settings;
  // Operands are the slots, the gradient and the settings.
  void (*build)(Values& operands, bool flag);
  void (*run)(SlotBlocks& blocks, int64_t count, double* settings, bool flag);
};

std::span<const Optimizer> Optimizers();

}  // namespace runnel
