#include "framework/src/affinity.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <vector>

#include "framework/src/cpu_quota.hpp"

// These are null unless the user's program links OpenMP.
extern "C" {
[[gnu::weak]] int omp_get_proc_bind();
[[gnu::weak]] int omp_get_num_places();
[[gnu::weak]] int omp_get_place_num_procs(int place);
[[gnu::weak]] void omp_get_place_proc_ids(int place, int* cpus);
}

namespace hem::detail {
namespace {

// Under OMP_PROC_BIND, OpenMP narrows the main thread's mask to one place, even before main() starts. Its places
// together are what the process was given.
void add_openmp_places(cpu_set_t& cpus) {
  if (omp_get_proc_bind == nullptr || omp_get_num_places == nullptr || omp_get_proc_bind() == 0) return;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> members(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, members.data());
    for (const int cpu : members) CPU_SET(cpu, &cpus);
  }
}

}  // namespace

std::optional<cpu_set_t> allowed_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(getpid(), sizeof(cpus), &cpus) != 0) return std::nullopt;
  add_openmp_places(cpus);
  return cpus;
}

int default_threads(int most) {
  // The variable may hold a list, whose first number is for the outermost loops.
  const char* variable = std::getenv("OMP_NUM_THREADS");
  const long asked = variable != nullptr ? std::strtol(variable, nullptr, 10) : 0;
  if (asked > 0) return static_cast<int>(std::min<long>(asked, most));
  const std::optional<cpu_set_t> cpus = allowed_cpus();
  const int count = cpus ? CPU_COUNT(&*cpus) : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(std::min(count, cpu_quota().value_or(most)), 1, most);
}

}  // namespace hem::detail
