// A container sees all of its host's CPUs. Only its control group says how many it may keep busy.
#include "engine/src/system/quota.hpp"

#include <algorithm>
#include <fstream>
#include <limits>

namespace weft::detail {
namespace {

constexpr double unlimited = std::numeric_limits<int>::max();

// Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has two files, and -1 for no quota.
double quota_of(const std::string& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : unlimited;
}

}  // namespace

std::optional<int> cpu_quota(const std::string& root) {
  double least = unlimited;
  std::ifstream groups(root + "/proc/self/cgroup");
  // Each line is "ID:CONTROLLERS:PATH", with no controllers in version 2.
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool has_cpu = (',' + controllers + ',').find(",cpu,") != std::string::npos;
    if (!has_cpu && !controllers.empty()) continue;
    const std::string mount = root + (has_cpu ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    // Every ancestor's quota applies. A container may have its own group mounted as the topmost.
    for (path += '/'; path.find('/') != std::string::npos;) {
      path.erase(path.rfind('/'));
      least = std::min(least, quota_of(mount + path));
    }
  }
  if (least == unlimited) return std::nullopt;
  return std::max(1, static_cast<int>(least));
}

}  // namespace weft::detail
