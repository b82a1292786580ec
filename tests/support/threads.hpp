#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <hem/cpu.hpp>
#include <thread>

#include "framework/src/threads.hpp"

namespace test {

inline constexpr std::int64_t cost_worth_a_thread = 1 << 20;

// Sets the number of threads while it lives.
class Threads {
 public:
  explicit Threads(int count) { hem::set_num_threads(count); }
  ~Threads() { hem::set_num_threads(usual_); }

 private:
  int usual_ = hem::get_num_threads();
};

// Waits for the condition. It gives up after a minute, so that a test fails and does not hang.
inline bool eventually(const std::function<bool()>& holds) {
  using namespace std::chrono;
  for (const auto end = steady_clock::now() + 1min; steady_clock::now() < end; std::this_thread::sleep_for(100us)) {
    if (holds()) return true;
  }
  return false;
}

// Calls `work` on the caller and on every worker, by a loop whose tasks wait for each other. Gives whether all came.
inline bool on_every_thread(const std::function<void()>& work) {
  const int threads = hem::get_num_threads();
  std::atomic<int> arrived = 0;
  std::atomic<bool> all_came = true;
  hem::detail::parallel_for(threads, cost_worth_a_thread, [&](std::int64_t /*first*/, std::int64_t /*last*/) {
    ++arrived;
    if (!eventually([&] { return arrived == threads; })) all_came = false;
    work();
  });
  return all_came;
}

}  // namespace test
