// How the threads and the memory fare in a process that forks, is short of resources, or is bound to some CPUs.

#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "framework/src/affinity.hpp"
#include "framework/src/allocator.hpp"
#include "framework/src/cpu_quota.hpp"
#include "tests/support/support.hpp"
#include "tests/support/threads.hpp"

using namespace hem;

namespace {

// Gives whether the check held in a forked child.
bool holds_in_child(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    const auto run = [&]() noexcept { return check(); };
    _exit(run() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

bool computes() { return (ones({1 << 18}) * 2).sum().item<double>() == 1 << 19; }

// A figure of /proc/self/status. Sizes are in KB.
int64_t status_figure(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string line;
  while (std::getline(status, line) && !line.starts_with(key)) {
  }
  return std::stoll(line.substr(key.size()));
}

std::vector<int> cpus_of_this_thread() {
  cpu_set_t mask;
  sched_getaffinity(0, sizeof(mask), &mask);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return cpus;
}

void bind_this_thread(int cpu) {
  cpu_set_t mask{};
  CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof(mask), &mask);
}

bool workers_run_on(const std::vector<int>& cpus) {
  set_num_threads(3);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int> right = 0;
  test::on_every_thread(
      [&] { right += std::this_thread::get_id() != caller && cpus_of_this_thread() == cpus ? 1 : 0; });
  return right == 2;
}

std::vector<int> bound_places;

}  // namespace

// A stand-in for the OpenMP library of a user's program, with one CPU to a place.
extern "C" {
int omp_get_proc_bind() { return bound_places.empty() ? 0 : 1; }
int omp_get_num_places() { return static_cast<int>(bound_places.size()); }
int omp_get_place_num_procs(int /*place*/) { return 1; }
void omp_get_place_proc_ids(int place, int* cpus) { *cpus = bound_places[place]; }
}

TEST_CASE("a forked child has workers of its own, and so has its child") {
  const test::Threads threads(3);
  const auto works = [] { return test::on_every_thread([] {}) && computes(); };
  REQUIRE(works());
  CHECK(holds_in_child([&] { return works() && holds_in_child(works); }));
  CHECK(works());
}

TEST_CASE("ops run on the caller's thread when no worker can start") {
  CHECK(holds_in_child([] {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, std::size_t{1} << 60);
    pthread_setattr_default_np(&attributes);
    set_num_threads(4);
    return computes() && status_figure("Threads:") == 1;
  }));
}

TEST_CASE("the default number of threads follows OMP_NUM_THREADS, and else the affinity mask") {
  const std::vector<int> cpus = cpus_of_this_thread();
  const int allowed = std::min({static_cast<int>(cpus.size()), detail::cpu_quota().value_or(100), 100});
  const std::map<std::string, int> expected{{"5", 5},      {"3,2", 3},      {"5000", 100},    {"0", allowed},
                                            {"", allowed}, {"-2", allowed}, {"many", allowed}};
  for (const auto& entry : expected) {
    CAPTURE(entry.first);
    CHECK(holds_in_child([&] {
      setenv("OMP_NUM_THREADS", entry.first.c_str(), 1);
      return detail::default_threads(100) == entry.second;
    }));
  }
  CHECK(holds_in_child([&] {
    unsetenv("OMP_NUM_THREADS");
    bind_this_thread(cpus.back());
    return detail::default_threads(100) == 1 && workers_run_on({cpus.back()});
  }));
}

TEST_CASE("workers are not bound to the CPU of the thread that starts them") {
  const std::vector<int> cpus = cpus_of_this_thread();
  CHECK(holds_in_child([&] {
    bool are_free = false;
    std::thread([&] {
      bind_this_thread(cpus.front());
      are_free = workers_run_on(cpus);
    }).join();
    return are_free;
  }));
  // OMP_PROC_BIND binds the main thread itself.
  CHECK(holds_in_child([&] {
    bound_places = cpus;
    bind_this_thread(cpus.front());
    return workers_run_on(cpus);
  }));
}

#ifdef HEM_ADDRESS_SANITIZER

#include <sanitizer/asan_interface.h>

TEST_CASE("AddressSanitizer sees where a tensor ends, and when it is freed") {
  Tensor x = zeros({1000});
  const float* values = x.data<float>();
  CHECK(__asan_address_is_poisoned(values + 999) == 0);
  CHECK(__asan_address_is_poisoned(values + 1100) != 0);
  x = {};
  CHECK(__asan_address_is_poisoned(values) != 0);
}

// AddressSanitizer has its own malloc, which is not safe across a fork, reserves terabytes, and holds freed memory
// back.
#else

TEST_CASE("a child may be forked while other threads compute") {
  const test::Threads threads(3);
  REQUIRE(computes());
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      computes();
      empty_cache();
    }
  });
  for (int i = 0; i < 20; ++i) REQUIRE(holds_in_child(computes));
}

TEST_CASE("workers' stacks leave room for the work where address space is short") {
  CHECK(holds_in_child([] {
    empty_cache();
    const rlim_t bytes = (status_figure("VmSize:") << 10) + (150 << 20);
    const rlimit cap{bytes, bytes};
    setrlimit(RLIMIT_AS, &cap);
    set_num_threads(1024);
    return computes() && computes();
  }));
}

TEST_CASE("resident memory stays within twice the peak in use as sizes vary, and empty_cache returns it") {
  const test::Threads threads(2);
  nn::Sequential model(nn::Conv2d(3, 16, 3), nn::BatchNorm2d(16), nn::ReLU(), nn::Conv2d(16, 16, 1), nn::ReLU());
  const auto resident = [] { return status_figure("RssAnon:") << 10; };
  empty_cache();
  reset_peak_memory_stats();
  const int64_t start = resident();
  std::mt19937 random;
  std::uniform_int_distribution<int64_t> side(32, 192);
  int64_t most = 0;
  for (int step = 0; step < 60; ++step) {
    model(ones({side(random) / 32, 3, side(random), side(random)})).mean().backward();
    most = std::max(most, resident() - start);
  }
  const int64_t peak = memory_stats().peak_bytes - memory_stats().live_bytes;
  CHECK(most <= 2 * peak);
  empty_cache();
  CHECK(memory_stats().cached_bytes == 0);
  CHECK(resident() - start <= peak / 8);
}

#endif
