#include "core/process_limits.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/shapes.h"

namespace runnel {
namespace {

// A word of a control file, if it is a positive number; or else 0, as for "max", -1 or no such file.
int64_t ControlValue(const std::string& path, int position = 0) {
  std::ifstream file(path);
  std::string word;
  for (int i = 0; i <= position; ++i) file >> word;
  int64_t number = 0;
  return file && absl::SimpleAtoi(word, &number) ? std::max<int64_t>(number, 0) : 0;
}

void Tighten(const std::string& folder, bool is_version_2, CgroupLimits& limits) {
  const int64_t memory = ControlValue(folder + (is_version_2 ? "/memory.max" : "/memory.limit_in_bytes"));
  if (memory > 0) limits.memory = std::min(limits.memory, memory);
  const int64_t quota = ControlValue(folder + (is_version_2 ? "/cpu.max" : "/cpu.cfs_quota_us"));
  if (quota == 0) return;
  const int64_t period =
      is_version_2 ? ControlValue(folder + "/cpu.max", 1) : ControlValue(folder + "/cpu.cfs_period_us");
  if (period > 0) limits.processors = std::min(limits.processors, CeilDiv(quota, period));
}

}  // namespace

CgroupLimits CgroupLimits::Read(const std::string& root) {
  CgroupLimits limits;
  std::ifstream memberships(root + "/proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH, and that of version 2 names no controllers.
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    for (const absl::string_view controller : absl::StrSplit(fields[1], ',')) {
      if (!controller.empty() && controller != "memory" && controller != "cpu") continue;
      const std::string mount = root + "/sys/fs/cgroup/" + std::string(controller);
      // A container may see only the top of the path.
      for (std::string path = fields[2] == "/" ? "/" : fields[2] + '/'; path.starts_with('/');) {
        path.resize(path.rfind('/'));
        Tighten(mount + path, controller.empty(), limits);
      }
    }
  }
  return limits;
}

int64_t ProcessMemoryLimit() {
  int64_t limit = std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE), CgroupLimits::Read().memory);
  for (auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit found{};
    if (getrlimit(resource, &found) == 0 && found.rlim_cur < static_cast<rlim_t>(limit))
      limit = static_cast<int64_t>(found.rlim_cur);
  }
  return limit;
}

}  // namespace runnel
