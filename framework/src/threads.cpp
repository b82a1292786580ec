#include "framework/src/threads.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <exception>
#include <hem/cpu.hpp>
#include <vector>

#include "framework/src/check.hpp"
#include "framework/src/cpu_quota.hpp"

namespace hem {
namespace {

std::atomic<int> chosen_threads = 0;
thread_local bool is_serial_thread = false;

}  // namespace

void set_num_threads(int count) {
  constexpr int most = 1024;
  detail::require(count >= 1 && count <= most, "the number of threads must be from 1 to ", most, ", got ", count);
  chosen_threads = count;
}

int get_num_threads() {
  const int chosen = chosen_threads;
  if (chosen > 0) return chosen;
  // OpenMP knows the affinity mask and OMP_NUM_THREADS, but not a container's quota.
  static const int quota = std::getenv("OMP_NUM_THREADS") != nullptr ? INT_MAX : detail::cpu_quota().value_or(INT_MAX);
  return std::min(omp_get_max_threads(), quota);
}

void detail::stay_on_this_thread() { is_serial_thread = true; }

void detail::parallel_for(int64_t tasks, int64_t cost, FunctionRef<int64_t, int64_t> body) {
  if (tasks <= 0) return;
  // The tasks are cut into ranges, and each thread's share is a run of ranges. Little work is enough to give a thread a
  // share, since the data is often in its cache already. It takes more to cut a share into several ranges.
  constexpr double least_share_cost = 1 << 12;
  constexpr double least_range_cost = 1 << 14;
  const double total = static_cast<double>(tasks) * static_cast<double>(cost);
  const int threads =
      tasks < 2 || total < 2 * least_share_cost || is_serial_thread || omp_in_parallel() != 0 ? 1 : get_num_threads();
  if (threads == 1) return body(0, tasks);

  // Each thread starts on its own share of the ranges, which its cache may still hold from the op before, and then
  // helps the others. That evens out tasks and cores of unequal speed.
  constexpr double most_ranges_per_thread = 16;
  const double per_thread = std::clamp(std::floor(total / least_range_cost / threads), 1.0, most_ranges_per_thread);
  const int64_t ranges =
      std::min(tasks, static_cast<int64_t>(std::min(per_thread * threads, total / least_share_cost)));
  // tasks * range / ranges, without the overflow.
  const auto boundary = [&](int64_t range) { return tasks / ranges * range + range * (tasks % ranges) / ranges; };
  struct alignas(64) Share {
    std::atomic<int64_t> taken = 0;
  };
  std::vector<Share> shares(threads);
  std::exception_ptr failure;
#pragma omp parallel num_threads(threads)
  try {
    for (int turn = 0; turn < threads; ++turn) {
      const int owner = (omp_get_thread_num() + turn) % threads;
      const int64_t first = ranges * owner / threads;
      const int64_t count = ranges * (owner + 1) / threads - first;
      for (std::atomic<int64_t>& taken = shares[owner].taken; taken < count;) {
        if (const int64_t next = taken++; next < count) body(boundary(first + next), boundary(first + next + 1));
      }
    }
  } catch (...) {
#pragma omp critical(hem_failure)
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace hem
