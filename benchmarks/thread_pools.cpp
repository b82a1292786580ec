// Compares hem's thread pool with pthreadpool and oneTBB, and prints a Markdown table. Each trial has its own process.

#include <pthreadpool.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <functional>
#include <hem/cpu.hpp>
#include <iomanip>
#include <iostream>
#include <memory>
#include <vector>

#include "framework/src/threads.hpp"

namespace {

using Loop = std::function<void(int tasks)>;
using Pool = Loop (*)(int threads);

constexpr int threw = 3;  // a trial's exit status

// A chain of multiplications that takes a few microseconds.
void task() {
  volatile double start = 1;
  double value = start;
  for (int i = 0; i < 2000; ++i) value *= 1.0001;
  start = value;
}

Loop own_pool(int threads) {
  hem::set_num_threads(threads);
  return [](int tasks) {
    hem::detail::parallel_for(tasks, 1 << 14, [](std::int64_t first, std::int64_t last) {
      for (; first < last; ++first) task();
    });
  };
}

Loop pthread_pool(int threads) {
  return [pool = pthreadpool_create(threads)](int tasks) {
    pthreadpool_parallelize_1d(pool, [](void*, std::size_t) { task(); }, nullptr, tasks, 0);
  };
}

Loop one_tbb(int threads) {
  const auto limit = std::make_shared<tbb::global_control>(tbb::global_control::max_allowed_parallelism, threads);
  return [limit, arena = std::make_shared<tbb::task_arena>(threads)](int tasks) {
    arena->execute([&] { tbb::parallel_for(0, tasks, [](int) { task(); }, tbb::static_partitioner()); });
  };
}

// Runs the trial in that many processes at once, and gives the last one's fate.
std::string in_processes(int count, const std::function<void()>& trial, unsigned seconds = 5) {
  for (int i = 0; i < count; ++i) {
    if (fork() != 0) continue;
    alarm(seconds);
    trial();
    _exit(0);
  }
  int status = 0;
  for (int i = 0; i < count; ++i) wait(&status);
  if (status == 0) return "works";
  if (WIFEXITED(status) && WEXITSTATUS(status) == threw) return "throws";
  return WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM ? "hangs" : "ends the process";
}

double microseconds_per_loop(Pool pool, int processes, int tasks_per_thread) {
  const int threads = hem::get_num_threads();
  const int loops = 30'000 / tasks_per_thread;
  std::vector<double> times(5);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    in_processes(processes, [&] {
      const Loop loop = pool(threads);
      for (int i = 0; i < loops; ++i) loop(tasks_per_thread * threads);
    });
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / loops;
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

std::string after_fork(Pool pool) {
  return in_processes(1, [&] {
    const Loop loop = pool(2);
    loop(1000);
    if (in_processes(1, [&] { loop(1000); }, 1) == "hangs") raise(SIGALRM);
  });
}

std::string without_room_for_stacks(Pool pool) {
  const auto trial = [&] {
    const rlimit cap{100 << 20, 100 << 20};
    setrlimit(RLIMIT_AS, &cap);
    try {
      pool(64)(50'000);
    } catch (const std::exception&) {
      _exit(threw);
    }
  };
  return in_processes(1, trial, 2);
}

}  // namespace

int main() {
  std::cout << "| Pool | 1 task a thread | 16 tasks a thread | That, in two processes at once | In a forked child "
               "| A thread cannot start |\n|---|---|---|---|---|---|\n";
  for (const auto& [name, pool] : {std::pair{"hem", &own_pool}, {"pthreadpool", &pthread_pool}, {"oneTBB", &one_tbb}}) {
    const double alone = microseconds_per_loop(pool, 1, 16);
    std::cout << std::setprecision(3) << "| " << name << " | " << microseconds_per_loop(pool, 1, 1) << " µs | " << alone
              << " µs | " << microseconds_per_loop(pool, 2, 16) / alone << "x slower | " << after_fork(pool) << " | "
              << without_room_for_stacks(pool) << " |" << std::endl;  // NOLINT(performance-avoid-endl)
  }
}
