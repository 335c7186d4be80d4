// From a built graph to one that is placed on devices, pass by pass.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "passes/passes.h"
#include "runnel/extend/device.h"

namespace runnel {

struct CompileOptions {
  Device* accelerator = nullptr;  // The device that the user chose, if it is not the CPU.
  Device* cpu = nullptr;
  bool freeze_variables = false;    // See Freeze.
  std::string_view last_pass = {};  // Stops after the pass of this name.
};

absl::StatusOr<GraphPtr> RunPasses(GraphPtr graph, const CompileOptions& options, Context& context);

}  // namespace runnel
