// What a device other than the CPU does with a model, for `show` and `compile`.
#pragma once

#include <memory>
#include <vector>

#include "cli/command.h"
#include "cli/model_flags.h"

namespace runnel::cli {

// The flags' request, and for each input the shape of its feed or else the declared one.
struct PlannedShapes {
  Plan plan;
  std::vector<Shape> shapes;
};
absl::StatusOr<PlannedShapes> PlanForShapes(const Model& model, const RunFlags& flags,
                                            const Settings& settings);

// Prints each of the device's clusters, and each node left on the host. It runs nothing.
absl::Status ShowPlacement(const PlannedShapes& planned, const Settings& settings, bool with_code);

std::unique_ptr<Command> MakeCompileCommand();

}  // namespace runnel::cli
