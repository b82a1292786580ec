#pragma once

#include <hem/data/loader.hpp>
#include <hem/nn/module.hpp>
#include <memory>

namespace hem {

namespace detail {
class Communicator;
}

/// How many processes a launcher such as mpirun has started, this one among them; 1 without one. It needs no MPI.
/// Under a launcher that tells the number only to MPI, as prterun does, it is the least that there can be.
int launched_ranks();

/// A loss over a whole batch, of which each rank had a share.
struct BatchLoss {
  Tensor loss;          ///< the mean over the samples, off the tape
  int64_t samples = 0;  ///< on all ranks together
};

/// Trains one model in all the processes, or ranks, that mpirun starts. Without a launcher there is one rank, and
/// nothing happens. All ranks make the same calls in the same order; once one has destroyed its object, the others'
/// next call throws. While several ranks train, `Progress` prints on rank 0 alone, and `StopSignal` reports a signal
/// on all of them after the same step.
class DataParallel {
 public:
  /// Starts MPI unless the program has, gives every rank the default generator of rank 0, and shares a machine's CPUs
  /// among its ranks. One at a time.
  DataParallel();
  /// The same, and then `broadcast(model)`.
  explicit DataParallel(nn::Module& model);
  DataParallel(const DataParallel&) = delete;
  DataParallel& operator=(const DataParallel&) = delete;
  /// Waits until every other rank makes its next call, or ends too.
  ~DataParallel();

  /// This process's number, from 0.
  int rank() const;
  /// The number of ranks.
  int world_size() const;
  /// This process's number among those on its machine.
  int local_rank() const;
  /// For a loader's options: this rank's share of each batch.
  data::Shard shard() const { return {.index = rank(), .count = world_size()}; }
  /// This rank's GPU. The ranks of a machine take its GPUs in turn.
  Device gpu() const;

  /// Copies rank 0's parameters and buffers to the others. Refuses models that differ in a name, shape or dtype.
  void broadcast(nn::Module& model);
  /// Call it between `backward` and the optimizer's step, with this rank's mean loss and its number of samples, which
  /// may be 0. Every rank gets the gradients of the whole batch, and the mean of the ranks' running statistics.
  BatchLoss average_gradients(nn::Module& model, const Tensor& loss, int64_t samples);

 private:
  std::unique_ptr<detail::Communicator> ranks_;  // empty for one rank
};

}  // namespace hem
