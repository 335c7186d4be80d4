#pragma once

#include <string>

#include "cli/command.h"
#include "runnel/extend/function_ref.h"

namespace runnel::cli {

// --profile and --trace.
struct ProfileFlags {
  void Declare(Usage& usage);
  // If either was given, runs again for up to `seconds`. Recording slows small kernels, so it is kept apart
  // from the timed runs.
  absl::Status Report(const Settings& settings, double seconds,
                      FunctionRef<absl::Status(const RunOptions&)> run) const;

  bool print = false;
  std::string trace_path;
};

}  // namespace runnel::cli
