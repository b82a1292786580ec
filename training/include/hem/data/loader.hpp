#pragma once

#include <hem/tensor.hpp>
#include <optional>

namespace hem::data {

struct Batch {
  Tensor inputs;
  Tensor targets;
};

struct LoaderOptions {
  int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;                            ///< leaves out a short last batch
  std::optional<std::uint64_t> seed = std::nullopt;  ///< drawn from the default generator if absent
};

/// Cuts two tensors into batches along their first axis, on the device that they are on. Each loop over the loader
/// is one epoch, whose order depends only on the seed and the epoch's number.
class DataLoader {
 public:
  class Iterator {
   public:
    Batch operator*() const { return loader_->batch(order_, index_); }
    Iterator& operator++() {
      ++index_;
      return *this;
    }
    bool operator==(const Iterator& other) const { return index_ == other.index_; }

   private:
    friend class DataLoader;
    Iterator(const DataLoader& loader, Tensor order, int64_t index)
        : loader_(&loader), order_(std::move(order)), index_(index) {}

    const DataLoader* loader_;
    Tensor order_;
    int64_t index_;
  };

  DataLoader(const Tensor& inputs, const Tensor& targets, const LoaderOptions& options = {});

  /// Batches in an epoch.
  int64_t size() const;
  /// The number of the next epoch, counted from 0.
  int64_t epoch() const { return epoch_; }
  void set_epoch(int64_t epoch);

  /// Starts the next epoch.
  Iterator begin();
  Iterator end() const { return {*this, {}, size()}; }

 private:
  Batch batch(const Tensor& order, int64_t index) const;

  Tensor inputs_;
  Tensor targets_;
  LoaderOptions options_;
  std::uint64_t seed_ = 0;
  int64_t epoch_ = 0;
};

}  // namespace hem::data
