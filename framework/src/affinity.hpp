#pragma once

#include <sched.h>

#include <optional>

namespace hem::detail {

// The CPUs that this process may run on, whichever of them the calling thread is bound to. It gives nothing on a
// machine with more CPUs than a cpu_set_t holds.
std::optional<cpu_set_t> allowed_cpus();

// OMP_NUM_THREADS, or else as many as those CPUs and a container's quota allow, from 1 to `most`.
int default_threads(int most);

}  // namespace hem::detail
