#include "framework/src/cpu/parallel.hpp"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <hem/cpu.hpp>

#include "framework/src/check.hpp"

namespace hem {
namespace {

std::atomic<int> chosen_threads = 0;

}  // namespace

void set_num_threads(int count) {
  constexpr int most = 1024;
  detail::require(count >= 1 && count <= most, "the number of threads must be from 1 to ", most, ", got ", count);
  chosen_threads = count;
}

int get_num_threads() {
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : omp_get_max_threads();
}

void detail::cpu::parallel_for(int64_t tasks, int64_t cost, Callback<int64_t, int64_t> body) {
  if (tasks <= 0) return;
  constexpr double least_range_cost = 1 << 14;
  const double worthwhile =
      std::min(static_cast<double>(tasks) * static_cast<double>(cost) / least_range_cost, static_cast<double>(tasks));
  const int threads = worthwhile < 2 ? 1 : get_num_threads();
  if (threads == 1) return body(0, tasks);

  // Many ranges for each thread, handed out on demand, even out tasks and cores of unequal speed.
  constexpr int64_t ranges_per_thread = 32;
  const int64_t ranges = std::min(static_cast<int64_t>(worthwhile), threads * ranges_per_thread);
  const auto boundary = [&](int64_t range) { return tasks / ranges * range + std::min(range, tasks % ranges); };
  std::exception_ptr failure;
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (int64_t range = 0; range < ranges; ++range) {
    try {
      body(boundary(range), boundary(range + 1));
    } catch (...) {
#pragma omp critical(hem_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace hem
