#pragma once

#include <sched.h>

#include <optional>

namespace hem::detail {

// The CPUs that this process may run on, whichever of them the calling thread is bound to. It gives nothing on a
// machine with more CPUs than a cpu_set_t holds.
std::optional<cpu_set_t> allowed_cpus();

}  // namespace hem::detail
