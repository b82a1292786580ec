// Takes the place of mpi.cpp in a build without MPI.

#include "framework/src/check.hpp"
#include "training/src/launcher.hpp"
#include "training/src/parallel/communicator.hpp"

namespace hem::detail {

std::unique_ptr<Communicator> connect_ranks() {
  const Launch launch = find_launch();
  require(launch.is_surely_alone(), "DataParallel: the launcher started ", launch,
          ", but hem was built without MPI; install it (on Debian: apt install libopenmpi-dev) and build again");
  return nullptr;
}

}  // namespace hem::detail
