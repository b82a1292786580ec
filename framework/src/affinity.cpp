#include "framework/src/affinity.hpp"

#include <unistd.h>

#include <vector>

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

}  // namespace hem::detail
