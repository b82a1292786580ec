// Uses MPI itself, before, beside and after a DataParallel. Rank 0 prints what it finds.

#include <mpi.h>

#include <hem/nn/linear.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <hem/parallel.hpp>
#include <iostream>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  hem::nn::Linear model(1, 1);
  {
    const hem::DataParallel earlier(model);
  }
  hem::DataParallel parallel(model);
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
}
