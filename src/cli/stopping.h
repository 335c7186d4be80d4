// Ending a run early.
#pragma once

#include "runnel/options.h"

namespace runnel::cli {

// The first Ctrl-C cancels the run, so that no half-written file is left. A second one kills.
void CancelOnInterrupt(RunOptions& run);

// Sets the run's deadline. A call that cannot be interrupted, such as a decomposition in Eigen or a read from
// a pipe, gets one more second; then the process prints the same error and exits.
void StopAfter(double seconds, bool json, RunOptions& run);

}  // namespace runnel::cli
