#include "framework/src/thread_pool.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "framework/src/affinity.hpp"

namespace hem::detail {
namespace {

void pause_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Lets one thread wait for a change that another makes to an atomic. Most waits are over in microseconds, far sooner
// than a sleeping thread could wake, so the waiter spins at first. Then it offers its core to any other thread that
// is ready to run, which costs nothing on an idle machine and wastes little on a busy one. At last it sleeps.
class Waiter {
 public:
  template <class Condition>
  void wait_until(const Condition& holds) {
    using Clock = std::chrono::steady_clock;
    constexpr std::chrono::microseconds yield_after{10};
    constexpr std::chrono::microseconds sleep_after{1000};
    if (holds()) return;
    const Clock::time_point start = Clock::now();
    for (Clock::duration waited{}; waited < sleep_after; waited = Clock::now() - start) {
      if (waited > yield_after) std::this_thread::yield();
      for (int spin = 0; spin < 32; ++spin) {
        if (holds()) return;
        pause_core();
      }
    }
    std::unique_lock lock(mutex_);
    is_asleep_ = true;
    changed_.wait(lock, holds);
    is_asleep_ = false;
  }

  // To be called after the change.
  void wake() {
    if (!is_asleep_) return;
    // Under the lock, the waiter cannot be between its last look and its sleep.
    mutex_.lock();
    mutex_.unlock();
    changed_.notify_one();
  }

 private:
  std::atomic<bool> is_asleep_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// A new thread inherits the blocked signals, which leaves them to the program's own threads. Faults are not blocked,
// since only the thread that causes one can handle it.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

// One thread of the pool. A team hires it, and has it until that team dismisses it.
class Worker {
 public:
  Worker(int index, const std::optional<cpu_set_t>& cpus) : thread_([this, index] { serve(index); }) {
    pthread_setname_np(thread_.native_handle(), "hem worker");
    if (cpus) pthread_setaffinity_np(thread_.native_handle(), sizeof(*cpus), &*cpus);
  }

  // Fails if any team has the worker already.
  bool hire(const Team& team) {
    const Team* nobody = nullptr;
    if (employer_ != nobody || !employer_.compare_exchange_strong(nobody, &team)) return false;
    team_ = &team;
    state_ = State::Invited;
    for_invitation_.wake();
    return true;
  }

  // Does nothing unless this team has the worker.
  void dismiss(const Team& team) {
    if (employer_ != &team) return;
    if (!change_state(State::Invited, State::Idle)) for_finish_.wait_until([&] { return state_ == State::Idle; });
    employer_.store(nullptr, std::memory_order_release);
  }

  // Teams may still hire the worker afterwards, but it never comes.
  void stop() {
    is_stopping_ = true;
    for_invitation_.wake();
    if (thread_.get_id() != std::this_thread::get_id()) thread_.join();
  }

 private:
  enum class State : std::uint8_t { Idle, Invited, Working };

  bool change_state(State from, State to) { return state_ == from && state_.compare_exchange_strong(from, to); }

  void serve(int index) {
    while (!is_stopping_) {
      for_invitation_.wait_until([&] { return state_ == State::Invited || is_stopping_; });
      if (!change_state(State::Invited, State::Working)) continue;
      fesetmode(&team_->float_mode_);
      team_->work_(index);
      state_ = State::Idle;
      for_finish_.wake();
    }
  }

  // The worker spins on one cache line, and callers compete for another.
  alignas(64) std::atomic<State> state_ = State::Idle;
  std::atomic<bool> is_stopping_ = false;
  const Team* team_ = nullptr;
  alignas(64) std::atomic<const Team*> employer_ = nullptr;
  alignas(64) Waiter for_invitation_;
  Waiter for_finish_;
  std::thread thread_;
};

namespace {

// The workers start when they are first wanted. None is ever freed, so a team is safe even while the process exits.
class Pool {
 public:
  // Gives how many of the wanted workers there are.
  int grow_to(int wanted) {
    if (wanted > most_wanted_) start_workers(wanted);
    return std::min<int>(wanted, size_);
  }

  Worker& operator[](int index) { return *workers_[index]; }

  void stop() {
    const std::lock_guard lock(mutex_);
    most_wanted_ = most_threads;
    for (int index = size_.exchange(0); index-- > 0;) workers_[index]->stop();
  }

 private:
  void start_workers(int wanted);

  std::atomic<int> most_wanted_ = 0;  // above `size_` once a thread has failed to start, so that no loop tries again
  std::atomic<int> size_ = 0;
  std::array<Worker*, most_threads> workers_{};
  std::mutex mutex_;
};

constinit Pool pool;

// A forked child has none of its parent's threads, so it starts afresh. And no worker may outlive the library's code,
// which can be unloaded. Ops that run later still, as in a static object's destructor, have the caller's thread only.
struct PoolLifetime {
  PoolLifetime() {
    pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });
  }
  ~PoolLifetime() { pool.stop(); }
};

void Pool::start_workers(int wanted) {
  static const PoolLifetime lifetime;
  const std::lock_guard lock(mutex_);
  if (wanted <= most_wanted_) return;
  most_wanted_ = wanted;
  // Where address space is limited, the stacks must leave some for the work itself.
  constexpr std::size_t spare_bytes = 32 << 20;
  void* spare = mmap(nullptr, spare_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (spare == MAP_FAILED) return;
  try {
    const std::optional<cpu_set_t> cpus = allowed_cpus();
    const SignalsBlocked blocked;
    for (; size_ < wanted; ++size_) workers_[size_] = new Worker(size_ + 1, cpus);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the loops go on with fewer threads
  }
  munmap(spare, spare_bytes);
}

}  // namespace

Team::Team(int size, FunctionRef<int> work) : work_(work), workers_(pool.grow_to(size - 1)) {
  fegetmode(&float_mode_);
  recruit();
}

void Team::recruit() {
  for (int index = 0; index < workers_ && recruited_ < workers_; ++index) recruited_ += pool[index].hire(*this) ? 1 : 0;
}

Team::~Team() {
  for (int index = 0; index < workers_; ++index) pool[index].dismiss(*this);
}

}  // namespace hem::detail
