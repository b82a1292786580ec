// Takes the place of mpi.cpp in a build without MPI.

#include <hem/parallel.hpp>

#include "framework/src/check.hpp"
#include "training/src/parallel/communicator.hpp"

namespace hem::detail {

std::unique_ptr<Communicator> connect_ranks() {
  require(launched_ranks() == 1, "DataParallel: the launcher started ", launched_ranks(),
          " ranks, but hem was built without MPI; install it (on Debian: apt install libopenmpi-dev) and build again");
  return nullptr;
}

}  // namespace hem::detail
