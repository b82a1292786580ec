#pragma once

#include <hem/data/dataset.hpp>
#include <hem/data/transforms.hpp>
#include <hem/state_dict.hpp>
#include <optional>

namespace hem::detail {
struct LoaderLoad;
}

namespace hem::data {

/// One of `count` shares of every batch, for data-parallel training.
struct Shard {
  int index = 0;
  int count = 1;
};

/// Joins samples into a batch.
using Collate = std::function<Batch(const std::vector<Sample>& samples)>;

/// By default one sample at a time, in order, on the calling thread.
struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;                            ///< leaves out a short last batch
  std::optional<std::uint64_t> seed = std::nullopt;  ///< drawn from the default generator if absent
  int64_t num_workers = 0;                           ///< threads that prepare batches ahead; results stay the same
  std::vector<Transform> transforms = {};            ///< applied in turn to each sample
  /// Gives only this share of each batch, which may be empty. `batch_size` counts all shares together. Inside the
  /// loop, the default generator draws other numbers for each share.
  Shard shard = {};
  Collate collate = {};  ///< gets the transformed samples, at least one; by default they are stacked
  std::vector<BatchTransform> batch_transforms = {};  ///< applied in turn to each batch, or to a shard's share
};

/// Cuts a data set into batches. Each loop over the loader is one epoch, whose order and random transforms depend
/// only on the seed and the epoch's number. A worker's exception comes out of the loop, at its batch.
class DataLoader {
  class Epoch;
  struct State;

 public:
  /// For a range-for loop, which gives each Batch by value.
  class Iterator {
   public:
    Batch operator*() const;
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    bool operator==(const Iterator& other) const { return index_ == other.index_; }

   private:
    friend class DataLoader;
    Iterator(std::shared_ptr<Epoch> epoch, int64_t index) : epoch_(std::move(epoch)), index_(index) {}

    std::shared_ptr<Epoch> epoch_;
    int64_t index_;
  };

  /// Takes the data set over; pass a `std::shared_ptr` to share it.
  explicit DataLoader(AnyDataset dataset, LoaderOptions options = {});
  /// On a TensorDataset of the two.
  DataLoader(const Tensor& inputs, const Tensor& targets, LoaderOptions options = {});
  /// A copy shares the data set, and has its own position and workers.
  DataLoader(const DataLoader& other);
  DataLoader& operator=(const DataLoader& other);
  DataLoader(DataLoader&&) noexcept = default;
  DataLoader& operator=(DataLoader&&) noexcept = default;

  /// Batches in an epoch.
  int64_t size() const;
  /// The number of the epoch that the next loop runs, counted from 0.
  int64_t epoch() const;
  /// Makes the next loop run that epoch from its start.
  void set_epoch(int64_t epoch);

  /// Starts the next epoch. The loader may be moved while the loop runs.
  Iterator begin();
  /// Unlike `begin`, it does not change the loader.
  Iterator end() const { return {nullptr, size()}; }

  /// The seed and the position: just after the last batch handed out, even if that loop was left early.
  StateDict state_dict() const;
  /// The next loop goes on from that position. Refuses another number of samples, batch size or `shuffle`.
  void load_state_dict(const StateDict& state);

 private:
  friend struct detail::LoaderLoad;

  State& state() const;

  std::shared_ptr<State> state_;  // shared with the loops that are running
};

}  // namespace hem::data
