// A PJRT library that passes every call on to the one that RUNNEL_WRAPPED_PJRT names, counts some, and fails
// some on request.
#pragma once

#include <atomic>
#include <string>

#include "runnel/export.h"

struct PjrtProbe {
  void ResetCounts() { compiles = uploads = background_uploads = downloads = executions = 0; }

  std::atomic<int> failing_slot = -1;  // That function gives UNAVAILABLE.
  std::string refused_text;            // Unless it is empty, a program that holds it gives UNIMPLEMENTED.
  std::string platform_version;        // Unless it is empty, it stands for the library's.

  std::atomic<int> initializations = 0;
  std::atomic<int> compiles = 0;
  std::atomic<int> uploads = 0;
  std::atomic<int> background_uploads = 0;  // Among those.
  std::atomic<int> downloads = 0;
  std::atomic<int> executions = 0;
  std::atomic<int> live_objects = 0;     // Buffers and executables.
  std::atomic<int> outlived_client = 0;  // Those that were alive when a client was destroyed.

  // Of the last such call. The client's options are "name=number " each, and are not passed on.
  std::string client_options;
  std::string compile_options;
  std::string device_ids;  // Of an executable, as digits.
};

RUNNEL_API PjrtProbe& Probe();
