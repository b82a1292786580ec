#pragma once

#include <concepts>
#include <hem/tensor.hpp>
#include <memory>
#include <vector>

namespace hem::data {

struct Sample {
  Tensor input;
  Tensor target;  ///< a label of rank 0, a mask, or anything else
};

/// Samples stacked along a new first axis.
struct Batch {
  Tensor inputs;
  Tensor targets;
};

/// Numbered samples. Override `size` and `get`; a loader with workers calls `get` from several threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;
  virtual Sample get(int64_t index) const = 0;
  /// Stacks what `get` gives. Override it where there is a faster way.
  virtual Batch get_batch(const std::vector<int64_t>& indices) const;
};

/// An argument that takes over a data set of any class, or shares one.
class AnyDataset {
 public:
  template <std::derived_from<Dataset> Set>
  AnyDataset(Set dataset) : dataset_(std::make_shared<Set>(std::move(dataset))) {}
  template <std::derived_from<Dataset> Set>
  AnyDataset(std::shared_ptr<Set> dataset) : dataset_(std::move(dataset)) {}

  const Dataset* operator->() const;

 private:
  std::shared_ptr<const Dataset> dataset_;
};

/// The entries of two tensors along their first axis, on the device that they are on.
class TensorDataset : public Dataset {
 public:
  TensorDataset(const Tensor& inputs, const Tensor& targets);

  int64_t size() const override { return inputs_.size(0); }
  Sample get(int64_t index) const override;
  Batch get_batch(const std::vector<int64_t>& indices) const override;

 private:
  Tensor inputs_;
  Tensor targets_;
};

/// Some samples of another data set.
class Subset : public Dataset {
 public:
  Subset(AnyDataset whole, std::vector<int64_t> indices);

  int64_t size() const override { return std::ssize(indices_); }
  Sample get(int64_t index) const override;
  Batch get_batch(const std::vector<int64_t>& indices) const override;
  const std::vector<int64_t>& indices() const { return indices_; }

 private:
  AnyDataset whole_;
  std::vector<int64_t> indices_;
};

/// Deals the samples into parts, in an order that depends on the seed alone. The fractions add up to 1; what their
/// rounding leaves over goes to the first parts.
std::vector<Subset> random_split(const AnyDataset& dataset, const std::vector<double>& fractions,
                                 std::uint64_t seed = 0);

}  // namespace hem::data
