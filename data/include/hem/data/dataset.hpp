#pragma once

#include <concepts>
#include <hem/state_dict.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace hem::data {

/// To make a batch, every tensor must be defined, and samples must agree in their extras' names, in shape and in dtype.
struct Sample {
  Tensor input;
  Tensor target;          ///< a label of rank 0, a mask, or anything else
  StateDict extras = {};  ///< any further tensors, by name
};

/// Samples stacked along a new first axis.
struct Batch {
  Tensor inputs;
  Tensor targets;
  StateDict extras = {};
};

/// What a structured binding calls: `auto [images, labels] = batch` names the first two tensors of a Batch or a Sample.
template <std::size_t Index, class Pair>
  requires(Index < 2) && std::same_as<std::remove_cvref_t<Pair>, Sample>
auto&& get(Pair&& sample) {
  return std::forward<Pair>(sample).*(Index == 0 ? &Sample::input : &Sample::target);
}
template <std::size_t Index, class Pair>
  requires(Index < 2) && std::same_as<std::remove_cvref_t<Pair>, Batch>
auto&& get(Pair&& batch) {
  return std::forward<Pair>(batch).*(Index == 0 ? &Batch::inputs : &Batch::targets);
}

/// Stacks the inputs, the targets and each of the extras, as a loader does by default.
Batch default_collate(const std::vector<Sample>& samples);

/// Numbered samples. Override `size` and `get`; a loader with workers calls `get` from several threads at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  /// A loader asks once, when it is made.
  virtual int64_t size() const = 0;
  /// `index` is from 0 to `size() - 1`. Leave random draws to a transform.
  virtual Sample get(int64_t index) const = 0;
  /// Stacks what `get` gives for Int64 indices; a loader's are on `device()`. Override it where there is a faster way.
  virtual Batch get_batch(const Tensor& indices) const;
  /// Where a loader keeps each epoch's order, so that making a batch copies nothing from the host.
  virtual Device device() const { return Device::cpu(); }
};

/// An argument that takes over a data set of any class, or shares one.
class AnyDataset {
 public:
  template <std::derived_from<Dataset> Set>
  AnyDataset(Set dataset) : dataset_(std::make_shared<Set>(std::move(dataset))) {}
  template <std::derived_from<Dataset> Set>
  AnyDataset(std::shared_ptr<Set> dataset) : dataset_(std::move(dataset)) {}

  /// Throws if it was made from a null pointer.
  const Dataset* operator->() const;

 private:
  std::shared_ptr<const Dataset> dataset_;
};

/// The entries of tensors along their first axis, on the device that they are on.
class TensorDataset : public Dataset {
 public:
  /// The first axes must have one size.
  TensorDataset(const Tensor& inputs, const Tensor& targets, const StateDict& extras = {});

  int64_t size() const override { return inputs_.size(0); }
  Sample get(int64_t index) const override;
  Batch get_batch(const Tensor& indices) const override;
  Device device() const override { return inputs_.device(); }

 private:
  Tensor inputs_;
  Tensor targets_;
  StateDict extras_;
};

/// Some samples of another data set.
class Subset : public Dataset {
 public:
  /// Indices may repeat; one out of range throws.
  Subset(AnyDataset whole, std::vector<int64_t> indices);

  int64_t size() const override { return std::ssize(indices_); }
  Sample get(int64_t index) const override;
  Batch get_batch(const Tensor& indices) const override;
  Device device() const override { return picks_.device(); }
  /// The samples' numbers in the whole.
  const std::vector<int64_t>& indices() const& { return indices_; }
  std::vector<int64_t> indices() const&& { return indices_; }

 private:
  AnyDataset whole_;
  std::vector<int64_t> indices_;
  Tensor picks_;  // indices_ as a tensor on the device of whole_
};

/// Deals the samples into parts, in an order that depends on the seed alone. The fractions add up to 1; what their
/// rounding leaves over goes to the first parts.
std::vector<Subset> random_split(const AnyDataset& dataset, const std::vector<double>& fractions,
                                 std::uint64_t seed = 0);

}  // namespace hem::data

template <>
struct std::tuple_size<hem::data::Sample> : std::integral_constant<std::size_t, 2> {};
template <>
struct std::tuple_size<hem::data::Batch> : std::integral_constant<std::size_t, 2> {};
template <std::size_t Index>
struct std::tuple_element<Index, hem::data::Sample> : std::type_identity<hem::Tensor> {};
template <std::size_t Index>
struct std::tuple_element<Index, hem::data::Batch> : std::type_identity<hem::Tensor> {};
