#include "framework/src/cpu_quota.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <vector>

namespace hem::detail {
namespace {

namespace fs = std::filesystem;

// Version 2 writes "max" for no limit, and version 1 writes -1.
std::optional<int> own_quota(const fs::path& group) {
  double time = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> time >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> time;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (time <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min(std::ceil(time / period), 1e6));
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> least;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // Version 2 has one mount. Version 1 names each after its controllers, in any order, and may link "cpu" to it.
    const std::vector<std::string> mounts = controllers.empty()
                                                ? std::vector<std::string>{""}
                                                : std::vector<std::string>{controllers, "cpu,cpuacct", "cpu"};
    // Every ancestor's limit binds too, and a container may see its own group as the top one.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      for (const std::string& mount : mounts) {
        if (const std::optional<int> quota = own_quota(root / "sys/fs/cgroup" / mount / group))
          least = std::min(least.value_or(*quota), *quota);
      }
      if (group.empty()) break;
    }
  }
  return least;
}

}  // namespace hem::detail
