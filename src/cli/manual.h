#pragma once

#include <memory>
#include <vector>

#include "cli/command.h"

namespace runnel::cli {

// `usages` is as for MakeCompletionsCommand.
std::unique_ptr<Command> MakeManualCommand(const std::vector<Usage>& usages);

}  // namespace runnel::cli
