#pragma once

#include <exception>
#include <functional>
#include <hem/data/dataset.hpp>

namespace hem::detail {

// A loader's threads. They start with the first job, sleep between jobs, and end when this and all jobs have gone.
class Workers {
  struct Crew;

 public:
  // A batch that is made on a worker, or by `take` if this process has none.
  class Job {
   public:
    Job(Workers& workers, std::function<data::Batch()> make);
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job() { wait(); }

    // Waits for the batch, and throws what making it threw.
    data::Batch take();

   private:
    friend Crew;
    void run();
    void wait();

    std::shared_ptr<Crew> crew_;
    std::function<data::Batch()> make_;
    data::Batch batch_;
    std::exception_ptr failure_;
    bool is_done_ = false;  // under the crew's mutex
  };

  explicit Workers(int64_t count) : count_(count) {}
  // A copy starts threads of its own.
  Workers(const Workers& other) : Workers(other.count_) {}
  Workers& operator=(const Workers&) = delete;

 private:
  std::shared_ptr<Crew> crew();

  int64_t count_;
  std::shared_ptr<Crew> crew_;
};

}  // namespace hem::detail
