#include "framework/src/threads.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <exception>
#include <hem/cpu.hpp>

#include "framework/src/affinity.hpp"
#include "framework/src/check.hpp"
#include "framework/src/thread_pool.hpp"

namespace hem {
namespace detail {
namespace {

std::atomic<int> chosen_threads = 0;
constinit thread_local bool is_serial_thread = false;

// The tasks are cut into ranges, and each thread's share is a run of ranges. A thread starts on its own share, which
// its cache may still hold from the op before, and then helps with the others. That evens out tasks and cores of
// unequal speed, and covers for a thread that does not come.
class Loop {
 public:
  Loop(int64_t tasks, int ranges, int threads, FunctionRef<int64_t, int64_t> body)
      : body_(body), tasks_(tasks), ranges_(ranges), threads_(threads), shares_(std::min(threads, most_shares)) {
    for (int share = 0; share < shares_; ++share) cursors_[share].next_range = first_range(share);
  }

  void run() {
    {
      const auto help = [this](int thread) { take_ranges(thread, nullptr); };
      Team team(threads_, help);
      take_ranges(0, &team);
    }
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  // The cursors lie on the caller's stack, so beyond this many threads, neighbours have a share in common.
  static constexpr int most_shares = 128;

  struct alignas(64) Cursor {
    int next_range;
  };

  int first_range(int share) const { return ranges_ * share / shares_; }
  // tasks * range / ranges, without the overflow.
  int64_t first_task(int range) const { return tasks_ / ranges_ * range + range * (tasks_ % ranges_) / ranges_; }

  // Only the caller passes its team.
  void take_ranges(int thread, Team* team) noexcept {
    is_serial_thread = true;  // for the loops inside this one
    try {
      for (int turn = 0; turn < shares_; ++turn) {
        const int share = (thread * shares_ / threads_ + turn) % shares_;
        const int end = first_range(share + 1);
        // A look comes before each claim, so that threads do not fight over the cache line of a finished share.
        for (const std::atomic_ref next(cursors_[share].next_range); next < end;) {
          if (const int range = next++; range < end) body_(first_task(range), first_task(range + 1));
          if (team != nullptr) team->recruit();
        }
      }
    } catch (...) {
      if (!has_failed_.exchange(true)) failure_ = std::current_exception();
    }
    is_serial_thread = false;
  }

  FunctionRef<int64_t, int64_t> body_;
  int64_t tasks_;
  int ranges_;
  int threads_;
  int shares_;
  std::atomic<bool> has_failed_ = false;
  std::exception_ptr failure_;
  Cursor cursors_[most_shares];
};

}  // namespace

void stay_on_this_thread() { is_serial_thread = true; }

void parallel_for(int64_t tasks, int64_t cost, FunctionRef<int64_t, int64_t> body) {
  if (tasks <= 0) return;
  // Little work is enough to give a thread a share, since the data is often in its cache already. It takes more to cut
  // a share into several ranges.
  constexpr double least_share_cost = 1 << 12;
  constexpr double least_range_cost = 1 << 14;
  constexpr double most_ranges_per_thread = 16;
  const double total = static_cast<double>(tasks) * static_cast<double>(cost);
  const int threads = tasks < 2 || total < 2 * least_share_cost || is_serial_thread ? 1 : get_num_threads();
  if (threads == 1) return body(0, tasks);

  const double per_thread = std::clamp(std::floor(total / least_range_cost / threads), 1.0, most_ranges_per_thread);
  const int ranges =
      static_cast<int>(std::min({static_cast<double>(tasks), per_thread * threads, total / least_share_cost}));
  Loop(tasks, ranges, std::min(threads, ranges), body).run();
}

}  // namespace detail

void parallel_for(int64_t begin, int64_t end, int64_t grain_size, const std::function<void(int64_t, int64_t)>& body) {
  int64_t count = 0;
  detail::require(grain_size >= 0 && body && !__builtin_sub_overflow(end, begin, &count),
                  "parallel_for: needs a function, a grain size of 0 or more and a range that Int64 can count");
  if (count <= 0) return;
  const int64_t grain = std::max<int64_t>(grain_size, 1);
  const int64_t grains = std::max<int64_t>(count / grain, 1);
  constexpr int64_t worth_a_range = 1 << 14;  // the caller has judged that a grain is
  detail::parallel_for(grains, worth_a_range, [&](int64_t first, int64_t last) {
    body(begin + first * grain, last == grains ? end : begin + last * grain);
  });
}

void set_num_threads(int count) {
  detail::require(count >= 1 && count <= detail::most_threads, "the number of threads must be from 1 to ",
                  detail::most_threads, ", got ", count);
  detail::chosen_threads = count;
}

int get_num_threads() {
  if (const int chosen = detail::chosen_threads; chosen > 0) return chosen;
  static const int by_default = detail::default_threads(detail::most_threads);
  return by_default;
}

}  // namespace hem
