#pragma once

// The seam to MPI. A build has either mpi.cpp or no_mpi.cpp.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "framework/src/array.hpp"

namespace hem::detail {

using Words = std::vector<std::uint64_t>;

// All ranks make the same calls. To notice when they do not, each exchange starts with a roll call, in which every rank
// sends one number to all others. A rank answers one last roll call as it leaves, and the others then throw instead of
// waiting for it.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // Gives every rank's `topic`, which is a hash of the call that it is in.
  virtual std::vector<std::uint32_t> roll_call(std::uint32_t topic) = 0;
  // Every rank's words, which are equally many. It takes no roll call, so it must directly follow one.
  virtual std::vector<Words> gather(const Words& words) = 0;
  // The bytes of `root`.
  virtual std::string broadcast(std::string bytes, int root) = 0;
  // Replaces a contiguous Float32 or Float64 array on the CPU with its sum over the ranks.
  virtual void sum(const Array& values) = 0;

  int rank = 0;
  int size = 1;
  int local_rank = 0;
  int local_size = 1;
  int cpu_share = 1;  // the CPUs that this rank may use, over the ranks that may use any of them
};

// Empty if this is the only rank.
std::unique_ptr<Communicator> connect_ranks();

}  // namespace hem::detail
