#pragma once

// While a Rehearsal lives, this thread's ops check their arguments and shape their results, but no kernel runs and no
// memory is allocated. That makes shapes cheap to find. Given an address for each array that the ops make, it also
// keeps their calls of the back end, which can then be run any number of times with no op around them.

#include <map>

#include "framework/src/backend.hpp"

namespace hem::detail::graph {

// For observers that care about memory alone.
class MemoryObserver : public StepObserver {
 public:
  void on_storage(const std::shared_ptr<Storage>& /*storage*/) override {}
  void on_handle(const std::shared_ptr<const Array>& /*handle*/, bool /*is_new*/) override {}
  void on_lasting_array(const Array& /*array*/) override {}
  void on_state_read(StateSnapshot /*state*/, std::string /*subject*/) override {}
  void on_state_write(StateSnapshot /*state*/) override {}
  void on_host_work(std::string_view /*doing*/) override {}
  void on_draw(Sequence& /*sequence*/, const Generator& /*generator*/, const Array& /*out*/) override {}

 protected:
  ~MemoryObserver() = default;
};

// The memory of one array. Time is counted in the arrays that were made before.
struct Lifetime {
  int64_t bytes;
  std::size_t end = SIZE_MAX;
};

using Steps = std::vector<std::function<void()>>;
using FixedWeights = std::map<std::pair<const std::byte*, std::vector<int64_t>>, FixedWeight>;  // by place and shape

// Where the arrays go, and where the calls are kept.
struct Stage {
  Array arena;
  std::vector<int64_t> offsets;
  Steps& steps;
  FixedWeights& weights;
};

class Rehearsal {
 public:
  explicit Rehearsal(const Stage* stage = nullptr);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal();

  // Of each array that has been made, in order.
  const std::vector<Lifetime>& lifetimes() const;

 private:
  class Memory;
  class Notes;

  std::unique_ptr<Memory> memory_;
  std::unique_ptr<Notes> notes_;
  Installed<StepObserver> observer_;
  Installed<Backend> backend_;
};

}  // namespace hem::detail::graph
