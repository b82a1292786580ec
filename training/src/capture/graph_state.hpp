#pragma once

#include <map>
#include <set>
#include <vector>

#include "framework/src/step_observer.hpp"

namespace hem::detail {

// What a step read from each HostState, and what it left there. A value that the step read before writing it chose the
// kernels, so a replay needs the same value. A value that the step wrote is written again after each replay.
class GraphState {
 public:
  // While the step runs.
  void add_read(StateSnapshot state, std::string subject);
  void add_write(StateSnapshot state);
  // An object that the step has made. A plain call would make it anew, so what happens to it later does not matter.
  void add_new_owner(std::weak_ptr<const void> owner) { new_owners_.insert(std::move(owner)); }

  // Once, after the step.
  void finish();

  // Whether the step read a gradient and then put another in its place, so that no replay could find the first.
  bool replaces_read_gradient() const;
  void require_unchanged() const;
  void repeat_writes() const;

 private:
  struct Read {
    StateSnapshot state;
    std::string subject;
    bool in_grad_mode = false;  // at least once
  };

  std::vector<Read> reads_;                        // in order, so that an error names the first
  std::map<const void*, std::size_t> read_index_;  // by address
  std::map<const void*, StateSnapshot> writes_;    // the last at each address
  std::set<std::weak_ptr<const void>, std::owner_less<>> new_owners_;
};

}  // namespace hem::detail
