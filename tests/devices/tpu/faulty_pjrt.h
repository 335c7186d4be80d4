// A PJRT library that passes every call on to the one that RUNNEL_WRAPPED_PJRT names, counts some, and fails
// some on request.
#pragma once

#include <atomic>

#include "runnel/export.h"

struct PjrtProbe {
  std::atomic<int> failing_slot = -1;  // That function gives UNAVAILABLE.
  std::atomic<int> compiles = 0;
  std::atomic<int> uploads = 0;
  std::atomic<int> executions = 0;
  std::atomic<int> live_objects = 0;     // Buffers and executables.
  std::atomic<int> outlived_client = 0;  // Those that were alive when a client was destroyed.
};

RUNNEL_API PjrtProbe& Probe();
