#include <hem/data/loader.hpp>
#include <hem/ops/creation.hpp>

#include "framework/src/check.hpp"

namespace hem::data {

using detail::require;

DataLoader::DataLoader(const Tensor& inputs, const Tensor& targets, const LoaderOptions& options) : options_(options) {
  require(inputs.dim() > 0 && targets.dim() > 0 && inputs.size(0) == targets.size(0), "DataLoader: the inputs ",
          inputs.shape(), " and the targets ", targets.shape(),
          " must have the same number of samples on their first axis");
  require(options.batch_size > 0, "DataLoader: batch_size must be positive, got ", options.batch_size);
  inputs_ = inputs.detach().contiguous();
  targets_ = targets.detach().contiguous();
  if (options.shuffle) seed_ = options.seed ? *options.seed : randint(0, INT64_MAX, {}).item<std::uint64_t>();
}

int64_t DataLoader::size() const {
  const int64_t samples = inputs_.size(0);
  return samples / options_.batch_size + (!options_.drop_last && samples % options_.batch_size != 0 ? 1 : 0);
}

void DataLoader::set_epoch(int64_t epoch) {
  require(epoch >= 0, "DataLoader: the epoch must not be negative, got ", epoch);
  epoch_ = epoch;
}

DataLoader::Iterator DataLoader::begin() {
  const int64_t samples = inputs_.size(0);
  const TensorOptions place{.device = inputs_.device()};
  // Far along the stream, away from the draws of a default generator with the same seed.
  constexpr std::uint64_t first_offset = std::uint64_t{1} << 63;
  Generator generator(seed_, first_offset + static_cast<std::uint64_t>(epoch_++) * samples);
  return {*this, options_.shuffle ? randperm(samples, place, generator) : arange(samples, place), 0};
}

Batch DataLoader::batch(const Tensor& order, int64_t index) const {
  const Tensor picks = order.slice(0, index * options_.batch_size).slice(0, 0, options_.batch_size);
  return {inputs_.index_select(0, picks), targets_.index_select(0, picks.to(targets_.device()))};
}

}  // namespace hem::data
