// Uses MPI itself, before, beside and after a DataParallel. Rank 0 prints what it finds.
// With the argument "during" or "between", rank 1 calls MPI_Finalize while the others go on.

#include <mpi.h>

#include <hem/nn/linear.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <hem/parallel.hpp>
#include <iostream>
#include <string_view>

int main(int argc, char** argv) try {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const auto stops_at = [&](std::string_view place) { return rank == 1 && argc > 1 && argv[1] == place; };
  hem::nn::Linear model(1, 1);
  {
    const hem::DataParallel earlier(model);
  }
  if (stops_at("between")) return MPI_Finalize();
  hem::DataParallel parallel(model);
  if (stops_at("during")) return MPI_Finalize();
  const hem::Tensor loss = model(hem::ones({1, 1}) * (parallel.rank() + 1)).mean();
  loss.backward();
  parallel.average_gradients(model, loss, 1);
  int ranks = 1;
  MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Finalize();
  if (parallel.rank() != 0) return 0;

  std::cout << ranks << " ranks, gradient " << model.weight().grad().item<double>() << '\n';
  try {
    parallel.broadcast(model);
  } catch (const hem::Error& error) {
    std::cout << error.what() << '\n';
  }
} catch (const hem::Error& error) {
  std::cerr << std::string(error.what()) + '\n';
  MPI_Finalize();
  return 1;
}
