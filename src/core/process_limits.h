// What the system lets this process use.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace runnel {

struct CgroupLimits {
  // The tightest of the process's cgroups and their ancestors, in either version. `root` goes before /proc
  // and /sys.
  static CgroupLimits Read(const std::string& root = "");

  int64_t memory = INT64_MAX;
  int64_t processors = INT64_MAX;  // The CPU quota, rounded up.
};

// The least of the rlimits, the cgroups' limits and the RAM.
int64_t ProcessMemoryLimit();

// Whether the processes of a distributed job have different numbers of processors. Set on joining one.
inline std::atomic<bool> job_has_unequal_machines = false;

}  // namespace runnel
