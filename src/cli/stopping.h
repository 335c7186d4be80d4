// How the command ends early, without leaving a draft or a mixture of files.
#pragma once

#include "runnel/options.h"

namespace runnel::cli {

// Has Ctrl-C, SIGTERM, SIGHUP and a closed pipe cancel the run. A second Ctrl-C kills the process, and so
// does a run that takes more than a few seconds to notice one of the others.
void CancelOnSignals(RunOptions& run);
// Once all is tidied up, ends quietly by SIGPIPE if the output's reader has gone, as other commands do.
void EndIfPipeClosed();

// Sets the run's deadline. A call that cannot be interrupted, such as a decomposition in Eigen or a read from
// a pipe, gets one more second; then the process prints the same error and exits.
void StopAfter(double seconds, bool json, RunOptions& run);

// Keeps files and sockets from taking the place of a closed standard stream. Using it still fails.
void HoldClosedStreams();

}  // namespace runnel::cli
