#include "tests/support/threads.hpp"

#include <unistd.h>

#include <cfenv>
#include <csignal>
#include <fstream>

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#include "tests/support/support.hpp"

using namespace hem;
using detail::parallel_for;
using test::cost_worth_a_thread;

namespace {

bool runs_each_task_once(int64_t tasks, int64_t cost) {
  std::vector<int> runs(tasks);
  parallel_for(tasks, cost, [&](int64_t first, int64_t last) {
    for (; first < last; ++first) ++runs[first];
  });
  return std::ranges::count(runs, 1) == tasks;
}

bool stays_on_this_thread() {
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int64_t> done_here = 0;
  parallel_for(100, cost_worth_a_thread, [&](int64_t first, int64_t last) {
    if (std::this_thread::get_id() == caller) done_here += last - first;
  });
  return done_here == 100;
}

}  // namespace

TEST_CASE("a loop runs each task once", "[threads]") {
  for (const int count : {1, 2, 3, 7}) {
    const test::Threads threads(count);
    for (const int64_t tasks : {0, 1, 2, 5, 113, 10'007}) {
      for (const int64_t cost : {int64_t{0}, int64_t{1}, int64_t{3000}, std::numeric_limits<int64_t>::max()}) {
        CAPTURE(count, tasks, cost);
        CHECK(runs_each_task_once(tasks, cost));
      }
    }
  }
}

TEST_CASE("idle workers go to sleep, and wake for the next loop", "[threads]") {
  const test::Threads threads(3);
  std::array<pid_t, 3> ids{};
  std::atomic<int> next = 0;
  REQUIRE(test::on_every_thread([&] { ids[next++] = gettid(); }));
  for (const pid_t id : ids) {
    const auto sleeps = [&] {
      std::string status;
      std::getline(std::ifstream("/proc/self/task/" + std::to_string(id) + "/stat"), status);
      return status.find("(hem worker) S") != std::string::npos;
    };
    if (id != gettid()) CHECK(test::eventually(sleeps));
  }
  CHECK(test::on_every_thread([] {}));
}

TEST_CASE("a loop does not wait for workers that are busy elsewhere", "[threads]") {
  const test::Threads threads(3);
  std::atomic<int> held = 0;
  std::atomic<bool> released = false;
  std::thread holder([&] {
    test::on_every_thread([&] {
      ++held;
      test::eventually([&] { return released.load(); });
    });
  });
  CHECK(test::eventually([&] { return held == 3; }));
  CHECK(stays_on_this_thread());
  released = true;
  holder.join();
}

TEST_CASE("a loop inside another stays on its thread", "[threads]") {
  const test::Threads threads(3);
  std::atomic<int> stayed = 0;
  CHECK(test::on_every_thread([&] { stayed += stays_on_this_thread() ? 1 : 0; }));
  CHECK(stayed == 3);
}

TEST_CASE("several threads run loops at once", "[threads]") {
  const test::Threads threads(3);
  std::atomic<int> right = 0;
  {
    std::array<std::jthread, 4> callers;
    for (std::jthread& caller : callers) {
      caller = std::jthread([&] {
        for (int tasks = 0; tasks < 500; ++tasks) right += runs_each_task_once(tasks, cost_worth_a_thread) ? 1 : 0;
      });
    }
  }
  CHECK(right == 4 * 500);
}

TEST_CASE("a worker's exception reaches the caller, and the pool works on", "[threads]") {
  const test::Threads threads(3);
  const std::thread::id caller = std::this_thread::get_id();
  const auto fail_on_workers = [&] {
    if (std::this_thread::get_id() != caller) throw Error("from a worker");
  };
  CHECK_REFUSES(test::on_every_thread(fail_on_workers), "from a worker");
  CHECK(test::on_every_thread([] {}));
}

TEST_CASE("workers follow the caller's floating-point mode", "[threads]") {
  const test::Threads threads(3);
  const auto threads_that_get = [](float product, float a, float b) {
    std::atomic<int> count = 0;
    test::on_every_thread([&] {
      const volatile float factor = a;
      count += factor * b == product ? 1 : 0;
    });
    return count.load();
  };
  // (1 + e)^2 = 1 + 2e + e^2, where e is the spacing of floats.
  constexpr float e = 0x1p-23F;
  CHECK(threads_that_get(1 + 2 * e, 1 + e, 1 + e) == 3);
  std::fesetround(FE_UPWARD);
  const int rounded_up = threads_that_get(1 + 3 * e, 1 + e, 1 + e);
  std::fesetround(FE_TONEAREST);
  CHECK(rounded_up == 3);
  CHECK(threads_that_get(1 + 2 * e, 1 + e, 1 + e) == 3);
#ifdef __SSE2__
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  CHECK(threads_that_get(0, 0x1p-100F, 0x1p-30F) == 3);
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
  CHECK(threads_that_get(0, 0x1p-100F, 0x1p-30F) == 0);
#endif
}

TEST_CASE("workers leave signals to the program's own threads", "[threads]") {
  const test::Threads threads(3);
  std::atomic<int> blocking = 0;
  CHECK(test::on_every_thread([&] {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    blocking += sigismember(&blocked, SIGTERM) == 1 && sigismember(&blocked, SIGSEGV) == 0 ? 1 : 0;
  }));
  CHECK(blocking == 2);
}

TEST_CASE("another thread may set the number of threads during a convolution", "[threads]") {
  const test::Threads threads(1);
  const Tensor x = randn({2, 16, 10, 10});
  const Tensor weight = randn({80, 16, 1, 2});
  const Tensor expected = conv2d(x, weight);
  const std::jthread changer([](const std::stop_token& stop) {
    for (int count = 1; !stop.stop_requested(); count = 9 - count) set_num_threads(count);
  });
  for (int i = 0; i < 20; ++i) REQUIRE(test::identical(conv2d(x, weight), expected));
}
