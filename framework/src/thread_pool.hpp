#pragma once

#include <cfenv>

#include "framework/src/threads.hpp"

namespace hem::detail {

constexpr int most_threads = 1024;

// The calling thread, and the workers that it borrows from the process's pool for one loop.
//
// Worker `i`, from 1 to `size - 1`, is invited to call `work(i)`, in the caller's floating-point mode. It may never
// come: another team may have it, another program may have its core, or its thread may have failed to start. So the
// caller must be ready to do all the work itself. The destructor withdraws the invitations that are still open, and
// waits only for the workers that have begun.
class Team {
 public:
  // `work` must not throw.
  Team(int size, FunctionRef<int> work);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  // Invites the workers that other teams have given back since the last call.
  void recruit();

 private:
  friend class Worker;

  FunctionRef<int> work_;
  femode_t float_mode_{};    // the direction of rounding, and flush-to-zero
  alignas(64) int workers_;  // from here on, only the caller reads and writes
  int recruited_ = 0;
};

}  // namespace hem::detail
