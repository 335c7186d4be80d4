#pragma once

#include <memory>
#include <vector>

#include "cli/command.h"

namespace runnel::cli {

// `usages` holds every subcommand with all its flags by the time that this one runs.
std::unique_ptr<Command> MakeCompletionsCommand(const std::vector<Usage>& usages);

}  // namespace runnel::cli
