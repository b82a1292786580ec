// A crew is a few threads and a queue of jobs, which they take in order.
//
// A child of fork() inherits the crew's memory but none of its threads, and the mutex, the queue and the unfinished
// jobs may be in any state. So the child never touches that crew again, not even to destroy it. It makes the batches of
// the inherited jobs itself, and starts a crew of its own for the later ones.

#include "data/src/workers.hpp"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "framework/src/threads.hpp"

namespace hem::detail {

struct Workers::Crew {
  explicit Crew(int64_t count) {
    threads.reserve(count);
    try {
      while (std::ssize(threads) < count) threads.emplace_back([this] { work(); });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads, or none, give the same batches
    }
  }

  ~Crew() {
    {
      const std::lock_guard lock(mutex);
      is_ending = true;
    }
    job_queued.notify_all();
    for (std::thread& thread : threads) thread.join();
  }

  bool is_inherited() const { return process != getpid(); }
  bool can_work() const { return !threads.empty() && !is_inherited(); }

  void work() {
    stay_on_this_thread();
    std::unique_lock lock(mutex);
    while (true) {
      job_queued.wait(lock, [this] { return is_ending || !queue.empty(); });
      if (is_ending) return;
      Job& job = *queue.front();
      queue.pop_front();
      lock.unlock();
      job.run();
      lock.lock();
      job.is_done_ = true;
      job_done.notify_all();
    }
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable job_queued;
  std::condition_variable job_done;
  std::deque<Job*> queue;
  bool is_ending = false;
  std::vector<std::thread> threads;
};

std::shared_ptr<Workers::Crew> Workers::crew() {
  if (crew_ == nullptr || crew_->is_inherited()) {
    crew_.reset(new Crew(count_), [](const Crew* crew) {
      if (!crew->is_inherited()) delete crew;
    });
  }
  return crew_;
}

Workers::Job::Job(Workers& workers, std::function<data::Batch()> make) : crew_(workers.crew()), make_(std::move(make)) {
  if (!crew_->can_work()) return;
  {
    const std::lock_guard lock(crew_->mutex);
    crew_->queue.push_back(this);
  }
  crew_->job_queued.notify_one();
}

data::Batch Workers::Job::take() {
  if (!crew_->can_work()) return make_();
  wait();
  if (failure_) std::rethrow_exception(failure_);
  return batch_;
}

void Workers::Job::run() {
  try {
    batch_ = make_();
  } catch (...) {
    failure_ = std::current_exception();
  }
}

void Workers::Job::wait() {
  if (!crew_->can_work()) return;
  std::unique_lock lock(crew_->mutex);
  crew_->job_done.wait(lock, [this] { return is_done_; });
}

}  // namespace hem::detail
